"""Which nodes the CPU provider runs on its kernels for uint8 by int8.

Without VNNI those sum each pair of products in 16 bits, and may saturate. Ours may do the same for
these nodes, at twice the speed of exact sums, and for no others.
"""

from __future__ import annotations

from collections import defaultdict

from ..graph import Graph, Node
from ..program import Type

# The input that is the weights. The first is the activations.
WEIGHTS = {
    "DynamicQuantizeLSTM": 1,
    "DynamicQuantizeMatMul": 1,
    "MatMulInteger": 1,
    "MatMulIntegerToFloat": 1,
    "QAttention": 1,
    "QGemm": 3,
    "QLinearConv": 3,
    "QLinearMatMul": 3,
}


def saturating_nodes(graph: Graph, fuses_groups: bool) -> set[Node]:
    """With `fuses_groups`, the CPU provider would also run QDQ groups on those kernels."""
    found = {
        node
        for node in graph.nodes
        if node.op_type in WEIGHTS
        and graph.tensors[node.inputs[0]].type != Type.I8
        and graph.tensors[node.inputs[WEIGHTS[node.op_type]]].type == Type.I8
    }
    if fuses_groups:
        found.update(filter(_Groups(graph).is_fused, graph.nodes))
    return found


class _Groups:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.dequantized_from = {
            node.outputs[0]: graph.tensors[node.inputs[0]].type
            for node in graph.nodes
            if node.op_type == "DequantizeLinear"
        }
        self.readers: defaultdict[str, list[Node]] = defaultdict(list)
        for node in graph.nodes if self.dequantized_from else ():
            for name in node.inputs:
                self.readers[name].append(node)

    def is_fused(self, node: Node) -> bool:
        if node.op_type not in ("Conv", "Gemm", "MatMul"):
            return False
        sources = [self.dequantized_from.get(name) for name in node.inputs if name]
        if sources not in ([Type.U8, Type.I8], [Type.U8, Type.I8, Type.I32]):
            return False
        if len(sources) == 3 and node.attributes.get("beta", 1) != 1:
            return False
        # A matrix product may also give floats, but a convolution never does.
        gives_floats = all(one.op_type != "QuantizeLinear" for one in self.readers[node.outputs[0]])
        return self._gives_uint8(node) or (gives_floats and node.op_type != "Conv")

    def _only_reader(self, node: Node) -> Node | None:
        readers = self.readers[node.outputs[0]]
        return (
            readers[0] if len(readers) == 1 and node.outputs[0] not in self.graph.outputs else None
        )

    def _gives_uint8(self, node: Node) -> bool:
        reader = self._only_reader(node)
        rectified = reader is not None and reader.op_type == "Relu"
        if reader and rectified:
            reader = self._only_reader(reader)
        if reader is None or reader.op_type != "QuantizeLinear":
            return False
        zero = self.graph.tensors[reader.inputs[2]].data if any(reader.inputs[2:]) else None
        # A Relu is dropped where quantising does the same.
        keeps_relu = rectified and (zero is None or bool(zero.any()))
        return self.graph.tensors[reader.outputs[0]].type == Type.U8 and not keeps_relu
