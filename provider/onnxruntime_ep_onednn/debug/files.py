"""Writes a file whole or not at all, and turns a failure into a warning."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .log import warn


def folder_from(option: str) -> Path:
    """Absolute, so that it stays the same if the program changes its working folder."""
    return Path(os.path.expanduser(option)).absolute()  # noqa: PTH111 - Path's raises for ~nobody


def save(path: Path, write: Callable[[Path], object]) -> bool:
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write(partial)
        partial.replace(path)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        warn(f"cannot write to {path.parent}: {error.strerror or error}")
        return False
    return True
