"""Reads a model's inputs from an .npz or .npy file or a test_data_set folder, and fits them."""

import zipfile
from pathlib import Path

import numpy as np
import onnx

from onnxruntime_ep_onednn.tools.cases.arrays import Array, Feed, storable, type_name
from onnxruntime_ep_onednn.tools.cases.model_file import Input, ModelFile, check_readable
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as
from onnxruntime_ep_onednn.tools.terminal import quoted

NUMBERS = "biuf"  # NumPy's kinds


def read_inputs(path: Path, model: ModelFile) -> Feed:
    with explained_as(f"cannot read {path}"):
        arrays = _read_data_set(path, model) if path.is_dir() else _read_file(path, model)
    if not arrays:
        raise ToolError(f"{path} holds no array")
    feed = {}
    for name, value in arrays.items():
        wanted = model.input_named(name, str(path))
        wanted.check_shape(value.shape, str(path))
        feed[wanted.name] = _converted(value, wanted, path)
    return feed


def _converted(value: Array, wanted: Input, source: Path) -> Array:
    """A float may be rounded to another float. Any other number must keep its value."""
    expected = "no tensor" if wanted.dtype is None else type_name(wanted.dtype)
    if type_name(value.dtype) == expected:
        return value
    mismatch = (
        f"{source}: input '{wanted.name}' has the type {type_name(value.dtype)},"
        f" but the model takes {expected}"
    )
    if wanted.dtype is None or not {value.dtype.kind, wanted.dtype.kind} <= set(NUMBERS):
        raise ToolError(mismatch)
    with np.errstate(all="ignore"):
        converted = value.astype(wanted.dtype)
    may_round = value.dtype.kind == wanted.dtype.kind == "f"
    lost = np.isinf(converted) & np.isfinite(value) if may_round else converted != value
    if lost.any():
        raise ToolError(f"{mismatch}, which cannot hold {value[lost][0]}")
    return converted


def _read_file(path: Path, model: ModelFile) -> Feed:
    if check_readable(path).startswith(np.lib.format.MAGIC_PREFIX):
        with explained_as(f"{path} is truncated, or holds no plain array"):
            value = np.load(path, allow_pickle=False)
        hint = "name the file after its input, or use an .npz file"
        item = model.find_input(path.stem) or model.only_input(f"{path} holds one array", hint)
        return {item.name: value}
    if not zipfile.is_zipfile(path):
        raise ToolError(f"{path} is truncated, or is not an .npz or .npy file as NumPy writes them")
    with np.load(path, allow_pickle=False) as archive:
        feed = dict(archive)
    if others := [name for name, value in feed.items() if not isinstance(value, np.ndarray)]:
        raise ToolError(f"{path} is not an .npz file: {quoted(others[:1])} in it is not an array")
    is_unnamed = list(feed) == [f"arr_{position}" for position in range(len(feed))]
    return _by_position(list(feed.items()), model) if is_unnamed else feed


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
    return _by_position(tensors, model)  # published ones often leave them unnamed, or misname them


def _by_position(arrays: list[tuple[str, Array]], model: ModelFile) -> Feed:
    """If there is one for each input, and none has an input's name."""
    in_order = [item.name for item in model.required_inputs]
    if len(arrays) == len(in_order) and not any(name in model.inputs for name, _ in arrays):
        return {name: value for name, (_, value) in zip(in_order, arrays, strict=True)}
    return dict(arrays)
