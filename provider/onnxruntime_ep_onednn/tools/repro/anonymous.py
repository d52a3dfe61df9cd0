"""Builds a copy of a case that gives nothing away.

The copy starts empty and takes only the fields that are needed to run, so that doc strings,
metadata, paths and any field that ONNX adds later stay behind.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxruntime_ep_onednn.tools.cases import graphs
from onnxruntime_ep_onednn.tools.cases.arrays import Array, Feed
from onnxruntime_ep_onednn.tools.cases.case import Case
from onnxruntime_ep_onednn.tools.cases.sessions import Options
from onnxruntime_ep_onednn.tools.errors import ToolError
from onnxruntime_ep_onednn.tools.repro import random_data

# A model's own weights may have been drawn with a small seed, and must not be drawn again here.
OWN_STREAM = 0x6F6E65444E4E
NODE_OPTIONS = {"exclude_nodes", "f32_nodes"}
DROPPED_OPTIONS = {"debug_log", "dump_subgraphs", "dump_dir", "report_dir", "exclude_models"}
# These hold words in their attributes, as the ops of ai.onnx.ml hold all that they have learnt.
TEXT_OPS = {"RegexFullMatch", "StringNormalizer", "StringSplit", "TfIdfVectorizer", "Tokenizer"}


@dataclass(frozen=True)
class Repro:
    model: onnx.ModelProto
    feed: Feed
    options: Options
    unchanged: Feed  # the tensors whose values are still the real ones


def anonymise(case: Case, seed: int | None) -> Repro:
    """Replace every name, and with a seed every weight and input too."""
    source = onnx.load(case.model, load_external_data=False)
    copier = _Copier(case, source.graph, seed)
    graph = copier.graph(source.graph)
    domains = {"", *(node.domain for node in graphs.all_nodes(graph))}
    model = helper.make_model(
        graph,
        ir_version=source.ir_version,
        opset_imports=[opset for opset in source.opset_import if opset.domain in domains],
    )
    feed = {copier.rename(name): copier.values(name, value) for name, value in case.feed.items()}
    return Repro(model, feed, copier.options(case.options), copier.unchanged)


class _Copier:
    def __init__(self, case: Case, graph: onnx.GraphProto, seed: int | None) -> None:
        self.unchanged: Feed = {}
        self._folder = str(case.model.parent)
        self._random = None if seed is None else np.random.default_rng([OWN_STREAM, seed])
        self._structural = random_data.structural_values(graph)
        self._counts: Counter[str] = Counter()
        self._names = {"": ""}
        self._node_names: dict[str, str] = {}

    def graph(self, graph: onnx.GraphProto) -> onnx.GraphProto:
        if graph.sparse_initializer:
            raise ToolError("a repro cannot hold the sparse weights that these nodes read")
        weights = [self._tensor(tensor) for tensor in graph.initializer]
        inputs = [self._declaration(value, "input") for value in graph.input]
        outputs = [self._declaration(value, "output") for value in graph.output]
        nodes = [self._node(node) for node in graph.node]
        return helper.make_graph(nodes, self._fresh("graph"), inputs, outputs, weights)

    def rename(self, name: str, role: str = "value") -> str:
        if name not in self._names:
            self._names[name] = self._fresh(role)
        return self._names[name]

    def values(self, name: str, value: Array) -> Array:
        if self._random is None:
            return value
        is_shape = name in self._structural and random_data.could_be_a_shape(value)
        replaced = value if is_shape else random_data.random_like(value, self._random)
        if value.size and np.array_equal(replaced, value):
            self.unchanged[self.rename(name) or self._fresh("attribute")] = value
        return replaced

    def options(self, options: Options) -> Options:
        kept = {key: value for key, value in options.items() if key not in DROPPED_OPTIONS}
        for key in NODE_OPTIONS & kept.keys():
            names = [self._node_names.get(name.strip()) for name in kept[key].split(",")]
            kept[key] = ",".join(filter(None, names))
        return {key: value for key, value in kept.items() if value}

    def _fresh(self, role: str) -> str:
        self._counts[role] += 1
        return f"{role}_{self._counts[role]}"

    def _node(self, node: onnx.NodeProto) -> onnx.NodeProto:
        if self._random is not None and (node.domain == "ai.onnx.ml" or node.op_type in TEXT_OPS):
            raise ToolError(
                f"the repro needs a {node.op_type} node, whose attributes hold data that cannot"
                " be replaced: pass --keep-data to write it"
            )
        name = self._node_names[graphs.node_name(node)] = self._fresh(node.op_type)
        inputs, outputs = [*map(self.rename, node.input)], [*map(self.rename, node.output)]
        copy = helper.make_node(node.op_type, inputs, outputs, name, domain=node.domain)
        copy.attribute.extend(map(self._attribute, node.attribute))
        return copy

    def _attribute(self, attribute: onnx.AttributeProto) -> onnx.AttributeProto:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            value = self.graph(value)
        elif isinstance(value, onnx.TensorProto):
            value = self._tensor(value)
        elif isinstance(value, onnx.TypeProto):
            value = _unlabelled(value)
        return helper.make_attribute(attribute.name, value, attr_type=attribute.type)

    def _tensor(self, tensor: onnx.TensorProto) -> onnx.TensorProto:
        name = self.rename(tensor.name, "weight")
        value = numpy_helper.to_array(tensor, self._folder)
        return numpy_helper.from_array(self.values(tensor.name, value), name)

    def _declaration(self, value: onnx.ValueInfoProto, role: str) -> onnx.ValueInfoProto:
        name = self.rename(value.name, role)
        if not value.HasField("type"):
            return onnx.ValueInfoProto(name=name)
        return helper.make_value_info(name, _unlabelled(value.type))


def _unlabelled(declared: onnx.TypeProto) -> onnx.TypeProto:
    """A type without the names of its sizes."""
    if declared.HasField("sequence_type"):
        return helper.make_sequence_type_proto(_unlabelled(declared.sequence_type.elem_type))
    if declared.HasField("optional_type"):
        return helper.make_optional_type_proto(_unlabelled(declared.optional_type.elem_type))
    tensor = declared.tensor_type
    sizes = [size.dim_value if size.HasField("dim_value") else None for size in tensor.shape.dim]
    return helper.make_tensor_type_proto(
        tensor.elem_type, sizes if tensor.HasField("shape") else None
    )
