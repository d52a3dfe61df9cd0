"""Reads the values of command-line flags."""

import math
import re
from argparse import ArgumentTypeError
from pathlib import Path

Size = int | range

MOST_THREADS = 1024
MOST_SECONDS = 86_400


def path(text: str) -> Path:
    if not text:
        raise ArgumentTypeError("the path is empty")
    try:
        return Path(text).expanduser()  # a shell leaves the ~ in --inputs=~/x.npz alone
    except RuntimeError:  # the name only looks like a user's home
        return Path(text)


def shape(text: str) -> tuple[str, tuple[Size, ...]]:
    """Read NAME=1x3x8..256, or the same with no name.

    Commas, brackets and spaces work too, and [] is a scalar.
    """
    name, equals, written = text.rpartition("=")
    listed = written.strip().strip("[]()").strip().removesuffix(",")
    listed = re.sub(r"\s*(\.{2,3}|\N{HORIZONTAL ELLIPSIS})\s*", "..", listed)
    sizes = re.split(r"\s*[,xX\N{MULTIPLICATION SIGN}]\s*|\s+", listed) if listed else []
    are_sizes = all(re.fullmatch(r"\d{1,18}(\.\.\d{1,18})?", size) for size in sizes)
    if (equals and not name.strip()) or not written.strip() or not are_sizes:
        raise ArgumentTypeError(f"expected NAME=1x3x224x224, batch=4 or 1x8..256, not {text!r}")
    return name.strip(), tuple(map(_size, sizes))


def _size(text: str) -> Size:
    first, _, last = text.partition("..")
    if not last or int(first) == int(last):
        return int(first)
    if int(first) > int(last):
        raise ArgumentTypeError(f"the range {text} is empty: put the smaller size first")
    return range(int(first), int(last) + 1)


def option(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ArgumentTypeError(f"expected KEY=VALUE, not {text!r}")
    return key.strip().lower(), value.strip()


def tolerance(text: str) -> float:
    value = _number(text)
    if not 0 <= value < math.inf:
        raise ArgumentTypeError(f"expected a number such as 0.001 or 1e-3, not {text!r}")
    return value


def seconds(text: str) -> float:
    value = _number(text)
    if not 0 < value <= MOST_SECONDS:
        raise ArgumentTypeError(f"expected seconds, above 0 and up to {MOST_SECONDS}, not {text!r}")
    return value


def count(text: str) -> int:
    if not text.strip().isdecimal() or int(text) == 0:
        raise ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def threads(text: str) -> int:
    if not text.strip().isdecimal() or int(text) > MOST_THREADS:
        raise ArgumentTypeError(f"expected a whole number from 0 to {MOST_THREADS}, not {text!r}")
    return int(text)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
