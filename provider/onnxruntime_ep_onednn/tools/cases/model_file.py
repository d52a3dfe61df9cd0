"""Reads what the commands need to know of a model file, and says what is wrong with a bad one."""

import re
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from onnxruntime_ep_onednn.tools.cases import graphs, sessions
from onnxruntime_ep_onednn.tools.cases.arrays import bracketed
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as
from onnxruntime_ep_onednn.tools.files import scratch_folder
from onnxruntime_ep_onednn.tools.terminal import quoted

LFS_POINTER = b"version https://git-lfs"
QUANTISED_OP = "[Qq]uantize|Integer|NBits|^Q[A-Z]"
HALVES = {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}
# Token ids pass through these unchanged on their way to an embedding table.
PASSING_OPS = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
# Exporters give these names to sizes that have nothing to do with each other.
PLACEHOLDERS = {"?", "None", "-1"}


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any] | None  # None for a sequence, a map or an optional
    shape: tuple[int | str, ...] | None  # a free size is its name, or "?"; None for any rank
    has_default: bool
    table_rows: int | None  # of the smallest table in which its values are looked up

    @property
    def symbols(self) -> dict[int, str]:
        """By axis, the names of the sizes that it may share with other inputs."""
        sizes = enumerate(self.shape or ())
        return {
            at: size for at, size in sizes if isinstance(size, str) and size not in PLACEHOLDERS
        }

    def check_shape(self, shape: Sequence[int], source: str) -> None:
        if self.shape is None:
            return
        sizes = zip(self.shape, shape, strict=False)
        fits = all(isinstance(declared, str) or declared == size for declared, size in sizes)
        if len(shape) != len(self.shape) or not fits:
            raise ToolError(
                f"{source}: input '{self.name}' has the shape {bracketed(shape)},"
                f" but the model takes {bracketed(self.shape)}"
            )


@dataclass(frozen=True)
class ModelFile:
    path: Path
    inputs: dict[str, Input]
    implied_sizes: dict[str, int]  # symbolic ones that can have just one value
    quantised: bool
    has_halves: bool  # float16 or bfloat16
    is_compiled: bool
    files: set[Path]  # its own, and those of its external data

    @property
    def required_inputs(self) -> list[Input]:
        return [item for item in self.inputs.values() if not item.has_default]

    @property
    def symbols(self) -> list[str]:
        names = (name for item in self.inputs.values() for name in item.symbols.values())
        return list(dict.fromkeys(names))

    def find_input(self, name: str) -> Input | None:
        return self.inputs.get(spelt_as_in(self.inputs, name))

    def input_named(self, name: str, source: str) -> Input:
        if found := self.find_input(name):
            return found
        known = quoted(item.name for item in self.required_inputs)
        raise ToolError(f"{source}: the model has no input '{name}'; it takes {known}")

    def only_input(self, cause: str, hint: str, besides: Container[str] = ()) -> Input:
        wanted = [item for item in self.required_inputs if item.name not in besides]
        if len(wanted) != 1:
            names = quoted(item.name for item in wanted)
            raise ToolError(f"{cause}, but the model still takes {names}: {hint}")
        return wanted[0]


def spelt_as_in(names: Collection[str], name: str) -> str:
    """In another letter case, if that makes it just one of the names."""
    alike = [known for known in names if known.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else name


def read_model(path: Path) -> ModelFile:
    check_readable(path)
    model = _convert(path) if sessions.is_ort_format(path) else _parse(path)
    graph = model.graph
    with explained_as(f"{path} is not a valid ONNX model"):
        files = {path, *(_external_file(path, one) for one in graphs.external_tensors(graph))}
        defaults = {tensor.name for tensor in graph.initializer}
        rows = _table_rows(graph)
        inputs = {
            value.name: _input(value, value.name in defaults, rows.get(value.name))
            for value in graph.input
        }
        nodes = [*graphs.all_nodes(graph), *(n for body in model.functions for n in body.node)]
        ops = {node.op_type for node in nodes}
        types = {tensor.data_type for tensor in graphs.all_tensors(graph)}
        types |= {value.type.tensor_type.elem_type for value in graph.input}
        types |= {item.i for node in nodes for item in node.attribute if item.name == "to"}
        implied = _head_sizes(graph, inputs)
    quantised = any(re.search(QUANTISED_OP, op) for op in ops)
    return ModelFile(
        path, inputs, implied, quantised, bool(types & HALVES), "EPContext" in ops, files
    )


def check_readable(path: Path) -> bytes:
    """Its first bytes. Refuse a file that is missing or empty, or stands for one in Git LFS."""
    with explained_as(f"cannot read {path}"), path.open("rb") as file:
        start = file.read(len(LFS_POINTER))
    if not start:
        raise ToolError(f"{path} is empty")
    if start == LFS_POINTER:
        raise ToolError(f"{path} is a Git LFS pointer: fetch the real file with `git lfs pull`")
    return start


def _convert(path: Path) -> onnx.ModelProto:
    settings = sessions.session_options(threads=1)
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    with scratch_folder() as folder:
        settings.optimized_model_filepath = str(folder / "model.onnx")
        with explained_as(f"{path} is in ONNX Runtime's .ort format, but cannot be opened"):
            sessions.open_cpu(path, settings)
        return _parse(folder / "model.onnx")


def _parse(path: Path) -> onnx.ModelProto:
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


def _head_sizes(graph: onnx.GraphProto, inputs: dict[str, Input]) -> dict[str, int]:
    """onnxruntime-genai's builder leaves the last size of a cache symbolic."""
    shapes = {value.name: value.type.tensor_type.shape.dim for value in graph.value_info}
    sizes = {}
    for node in graph.node:
        if node.op_type != "GroupQueryAttention" or not (result := shapes.get(node.output[0])):
            continue
        size = result[-1].dim_value // onnx.helper.get_node_attr_value(node, "num_heads")
        for cache in filter(None, map(inputs.get, node.input[3:5])):
            if size and (symbol := cache.symbols.get(3)):
                sizes[symbol] = size
    return sizes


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
