"""Arrays as the commands pass them round, and in words."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]


def describe(value: Array) -> str:
    return f"{type_name(value.dtype)}{bracketed(value.shape)}"


def type_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OU" else str(dtype)


def bracketed(shape: Iterable[int | str]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def storable(value: Array) -> Array:
    """Strings as NumPy's own text type, which an .npz file holds without pickling."""
    return value.astype(str) if value.dtype.kind == "O" else value


def save_arrays(path: Path, arrays: Feed) -> None:
    """Their names go in an array too, since not every name can be a file's in an archive."""
    np.savez(path, np.array(list(arrays), str), *arrays.values())


def load_arrays(path: Path) -> Feed:
    with np.load(path, allow_pickle=False) as archive:
        names, *values = archive.values()
    return dict(zip(names.tolist(), values, strict=True))
