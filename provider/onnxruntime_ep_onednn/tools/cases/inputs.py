"""Reads a model's inputs from an .npz file or a test_data_set folder, and checks that they fit."""

import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from onnxruntime_ep_onednn.tools.cases.model_file import Input, ModelFile, check_readable
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as

Array = NDArray[Any]
Feed = dict[str, Array]


def read_inputs(path: Path, model: ModelFile) -> Feed:
    with explained_as(f"cannot read {path}"):
        feed = _read_data_set(path, model) if path.is_dir() else _read_npz(path)
    if missing := [item.name for item in model.required_inputs if item.name not in feed]:
        raise ToolError(f"{path} lacks the input {quoted(missing)}; it holds {quoted(feed)}")
    check_names(feed, model, str(path))
    for name, value in feed.items():
        _check_type(model.inputs[name], value, path)
        check_shape(model.inputs[name], value.shape, str(path))
    return feed


def check_names(names: Iterable[str], model: ModelFile, source: str) -> None:
    if unknown := [name for name in names if name not in model.inputs]:
        known = quoted(item.name for item in model.required_inputs)
        raise ToolError(f"{source}: the model has no input {quoted(unknown)}; it takes {known}")


def check_shape(wanted: Input, shape: tuple[int, ...], source: str) -> None:
    if not wanted.accepts(shape):
        raise ToolError(
            f"{source}: input '{wanted.name}' has the shape {bracketed(shape)},"
            f" but the model takes {bracketed(wanted.shape or ())}"
        )


def describe(value: Array) -> str:
    return f"{type_name(value.dtype)}{bracketed(value.shape)}"


def type_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind in "OU" else str(dtype)


def bracketed(shape: Iterable[int | str]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in names) or "nothing"


def storable(value: Array) -> Array:
    """Strings as NumPy's own text type, which an .npz file holds without pickling."""
    return value.astype(str) if value.dtype.kind == "O" else value


def _check_type(wanted: Input, value: Array, source: Path) -> None:
    expected = "no tensor" if wanted.dtype is None else type_name(wanted.dtype)
    if type_name(value.dtype) != expected:
        raise ToolError(
            f"{source}: input '{wanted.name}' has the type {type_name(value.dtype)},"
            f" but the model takes {expected}"
        )


def _read_npz(path: Path) -> Feed:
    check_readable(path)
    if not zipfile.is_zipfile(path):
        raise ToolError(f"{path} is truncated, or is not an .npz file as numpy.savez writes it")
    with np.load(path, allow_pickle=False) as archive:
        feed = dict(archive)
    if others := [name for name, value in feed.items() if not isinstance(value, np.ndarray)]:
        raise ToolError(f"{path} is not an .npz file: {quoted(others[:1])} in it is not an array")
    return feed


def _read_data_set(folder: Path, model: ModelFile) -> Feed:
    if (folder / "test_data_set_0").is_dir():
        folder /= "test_data_set_0"
    tensors: list[tuple[str, Array]] = []
    while (file := folder / f"input_{len(tensors)}.pb").exists():
        check_readable(file)
        with explained_as(f"{file} is truncated, or is not an ONNX tensor"):
            tensor = onnx.load_tensor(file)
            tensors.append((tensor.name, storable(onnx.numpy_helper.to_array(tensor, str(folder)))))
    if not tensors:
        raise ToolError(f"{folder} holds no input_0.pb, so it is not a test_data_set folder")
    in_order = [item.name for item in model.required_inputs]
    # Published data sets often leave their tensors unnamed, or misname them, and go by position.
    if len(tensors) == len(in_order) and not any(name in model.inputs for name, _ in tensors):
        return {name: value for name, (_, value) in zip(in_order, tensors, strict=True)}
    return dict(tensors)
