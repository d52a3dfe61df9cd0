"""Writes the files that a user asked for, and never over others unless told to."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as


def check_writable(path: Path, force: bool) -> None:
    """Fail now, and not after minutes of work, if `write` would."""
    with explained_as(f"cannot write {path}"):
        if path.is_dir():
            raise ToolError(f"cannot write {path}: it is a folder")
        if os.path.lexists(path) and not force:
            raise ToolError(f"{path} exists: pass --force to overwrite it")
        folder = nearest_folder(path)
        if not folder.is_dir():
            raise ToolError(f"cannot write {path}: {folder} is not a folder")
        if not os.access(path if path.exists() else folder, os.W_OK):
            raise ToolError(f"cannot write {path}: permission denied")


def nearest_folder(path: Path) -> Path:
    """The innermost part of the path's folder that exists."""
    return next(parent for parent in path.absolute().parents if parent.exists())


def write(path: Path, content: bytes, force: bool) -> None:
    with explained_as(f"cannot write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb" if force else "xb") as file:
            file.write(content)


@contextmanager
def scratch_folder(inside: Path | None = None) -> Iterator[Path]:
    """A private folder that is removed afterwards, since it holds the user's weights."""
    with tempfile.TemporaryDirectory(prefix="onednn-ep-", dir=inside) as folder:
        yield Path(folder)
