"""What the provider says on standard error."""

from __future__ import annotations

import sys
import warnings

from .._native import PROVIDER_NAME
from ..text import printable


def warn(message: str) -> None:
    show_warning(f"{PROVIDER_NAME}: {printable(message)}")


def show_warning(text: str) -> None:
    # One place in the source, so that Python's default filter shows each message once.
    warnings.warn(text, RuntimeWarning, stacklevel=1)


def write(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
