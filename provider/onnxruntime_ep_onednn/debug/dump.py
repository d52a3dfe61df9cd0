"""Each partition as an ONNX model that runs by itself, and the inputs of a run of it."""

from __future__ import annotations

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ..graph import Array, Graph, Node
from ..text import printable
from .files import save

# Protobuf cannot hold 2 GB. The margin is for the graph itself.
MOST_INLINE_BYTES = 2**31 - 2**26
# Smaller constants stay inline even then, since shape inference reads them.
LEAST_EXTERNAL_BYTES = 1024


class Dumps:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save_model(self, name: str, graph: Graph) -> None:
        constants = {
            key: (tensor, tensor.data)
            for key, tensor in graph.tensors.items()
            if tensor.data is not None and key not in graph.inputs
        }
        model = _model_without_constants(name, graph)
        is_large = sum(data.nbytes for _, data in constants.values()) > MOST_INLINE_BYTES
        external: list[Array] = []
        offset = 0
        for key, (given, data) in constants.items():
            tensor = model.graph.initializer.add(name=key, data_type=given.type, dims=given.shape)
            if is_large and data.nbytes >= LEAST_EXTERNAL_BYTES:
                tensor.data_location = onnx.TensorProto.EXTERNAL
                place = {"location": f"{name}.data", "offset": offset, "length": data.nbytes}
                for field, value in place.items():
                    tensor.external_data.add(key=field, value=str(value))
                external.append(data)
                offset += data.nbytes
            else:
                tensor.raw_data = data.tobytes()
        if not external or save(self._folder / f"{name}.data", lambda p: _write_raw(p, external)):
            save(self._folder / f"{name}.onnx", lambda p: p.write_bytes(model.SerializeToString()))

    def save_inputs(self, name: str, stem: str, arrays: Mapping[str, Array]) -> str:
        path = self._folder / f"{stem}.inputs.npz"
        if not save(path, lambda partial: _write_npz(partial, arrays)):
            return printable(f"Its inputs could not be saved in {self._folder}")
        return printable(
            f"The partition is in {self._folder / name}.onnx, and its inputs in {path}"
        )


def _model_without_constants(name: str, graph: Graph) -> onnx.ModelProto:
    def describe(key: str) -> onnx.ValueInfoProto:
        tensor = graph.tensors[key]
        shape = None if tensor.shape is None else [n if n >= 0 else None for n in tensor.shape]
        return helper.make_tensor_value_info(key, tensor.type, shape)

    body = helper.make_graph(
        [_node(node) for node in graph.nodes],
        name,
        [describe(key) for key in graph.inputs],
        [describe(key) for key in graph.outputs],
    )
    domains = sorted({"", *(node.domain for node in graph.nodes)} & graph.opsets.keys())
    return helper.make_model(
        body,
        producer_name="onnxruntime-ep-onednn",
        opset_imports=[helper.make_opsetid(domain, graph.opsets[domain]) for domain in domains],
        ir_version=max(graph.ir_version, 4),  # before 4, every initializer had to be an input
    )


def _node(node: Node) -> onnx.NodeProto:
    proto = helper.make_node(
        node.op_type, node.inputs, node.outputs, node.given_name, domain=node.domain
    )
    for name, value in node.attributes.items():
        if isinstance(value, np.ndarray):
            proto.attribute.append(helper.make_attribute(name, numpy_helper.from_array(value)))
        elif value != []:
            proto.attribute.append(helper.make_attribute(name, value))
    return proto


def _write_raw(path: Path, arrays: Sequence[Array]) -> None:
    with path.open("wb") as file:
        for array in arrays:
            file.write(array.data)


def _write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """`numpy.savez` would take an input called "file" for its own argument."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
