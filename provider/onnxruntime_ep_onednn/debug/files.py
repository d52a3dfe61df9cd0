"""Writes a file whole or not at all, and turns a failure into a warning."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from .stderr import warn


def save(path: Path, write: Callable[[Path], object]) -> bool:
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write(partial)
        partial.replace(path)
    except OSError as error:
        warn(f"cannot write to {path.parent}: {error.strerror or error}")
        return False
    finally:  # an interruption leaves no part of a file either
        with suppress(OSError):
            partial.unlink()
    return True
