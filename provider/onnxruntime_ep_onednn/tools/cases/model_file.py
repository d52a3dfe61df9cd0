"""Reads what the commands need to know of a model file, and says what is wrong with a bad one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxruntime_ep_onednn.tools.cases import graphs
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as

LFS_POINTER = b"version https://git-lfs"
QUANTISED_OPS = {"DequantizeLinear", "DynamicQuantizeLinear", "MatMulInteger", "ConvInteger"}
# Token ids pass through these unchanged on their way to an embedding table.
PASSING_OPS = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any] | None  # None for a sequence, a map or an optional
    shape: tuple[int | str, ...] | None  # a free size is its name, or "?"; None for any rank
    has_default: bool
    table_rows: int | None  # of the smallest table in which its values are looked up

    def accepts(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            isinstance(declared, str) or declared == size
            for declared, size in zip(self.shape, shape, strict=True)
        )


@dataclass(frozen=True)
class ModelFile:
    path: Path
    inputs: dict[str, Input]
    quantised: bool
    is_compiled: bool
    files: set[Path]  # its own, and those of its external data

    @property
    def required_inputs(self) -> list[Input]:
        return [item for item in self.inputs.values() if not item.has_default]


def read_model(path: Path) -> ModelFile:
    graph = _parse(path).graph
    with explained_as(f"{path} is not a valid ONNX model"):
        files = {path, *(_external_file(path, one) for one in graphs.external_tensors(graph))}
        defaults = {tensor.name for tensor in graph.initializer}
        rows = _table_rows(graph)
        inputs = {
            value.name: _input(value, value.name in defaults, rows.get(value.name))
            for value in graph.input
        }
        ops = {node.op_type for node in graphs.all_nodes(graph)}
        quantised = any(op in QUANTISED_OPS or op.startswith("QLinear") for op in ops)
    return ModelFile(path, inputs, quantised, is_compiled="EPContext" in ops, files=files)


def check_readable(path: Path) -> None:
    """Refuse a file that is missing or empty, or that only stands for one in Git LFS."""
    with explained_as(f"cannot read {path}"), path.open("rb") as file:
        start = file.read(len(LFS_POINTER))
    if not start:
        raise ToolError(f"{path} is empty")
    if start == LFS_POINTER:
        raise ToolError(f"{path} is a Git LFS pointer: fetch the real file with `git lfs pull`")


def _parse(path: Path) -> onnx.ModelProto:
    check_readable(path)
    damaged = f"{path} is truncated, or is not an ONNX model"
    with explained_as(damaged):
        model = onnx.load_model_from_string(path.read_bytes())
    if not model.HasField("graph") or not model.opset_import:
        raise ToolError(damaged)
    return model


def _external_file(model: Path, tensor: onnx.TensorProto) -> Path:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    data = model.parent / entries.get("location", "")
    if not data.is_file():
        raise ToolError(f"{model} keeps its weights as external data in {data}, which is missing")
    end = int(entries.get("offset", 0)) + int(entries.get("length", 0))
    if data.stat().st_size < end:
        check_readable(data)
        raise ToolError(f"{data}, the external data of {model}, is truncated")
    return data


def _input(value: onnx.ValueInfoProto, has_default: bool, table_rows: int | None) -> Input:
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type) if tensor.elem_type else None
    shape = tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Input(value.name, dtype, shape, has_default, table_rows)


def _size(dimension: onnx.TensorShapeProto.Dimension) -> int | str:
    if dimension.HasField("dim_value") and dimension.dim_value >= 0:
        return int(dimension.dim_value)
    return dimension.dim_param or "?"


def _table_rows(graph: onnx.GraphProto) -> dict[str, int]:
    """For each value that indexes a constant table, the number of rows that it may pick from."""
    tables = {tensor.name: tensor.dims for tensor in graph.initializer if tensor.dims}
    rows: dict[str, int] = {}
    for node in reversed(graph.node):
        if node.op_type == "Gather" and node.input[0] in tables:
            axis = next((item.i for item in node.attribute if item.name == "axis"), 0)
            name, limit = node.input[1], tables[node.input[0]][axis]
        elif node.op_type in PASSING_OPS and node.output[0] in rows:
            name, limit = node.input[0], rows[node.output[0]]
        else:
            continue
        rows[name] = min(limit, rows.get(name, limit))
    return rows
