"""Which products by quantised weights round their activations to int8 on the CPU provider.

Ours round the same ones, and no others.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from ..graph import Graph, Node
from ..program import Type
from .registry import PACKED

LEVEL = "session.qdq_matmulnbits_accuracy_level"
BLOCK = "session.qdq_matmulnbits_block_size"
BLOCKS = (16, 32, 64, 128, 256)


def can_round(bits: int, block: int) -> bool:
    """Whether accuracy level 4 has an effect."""
    return block.bit_count() == 1 and (32 <= block <= 128 if bits == 2 else block >= 16)


def rounding_products(graph: Graph, configuration: Mapping[str, str]) -> dict[str, int]:
    """The nodes that it would fuse with a DequantizeLinear into MatMulNBits, and their blocks."""
    weights = {node.outputs[0]: node for node in graph.nodes if node.op_type == "DequantizeLinear"}
    if not weights or configuration.get(LEVEL, "4").strip() != "4":
        return {}
    readings = Counter(
        name for node in graph.nodes for name in (*node.inputs, *node.implicit_inputs)
    )
    readings.update(graph.outputs)
    found = {}
    for node in graph.nodes:
        source = weights.get(node.inputs[1]) if _is_plain_product(graph, node) else None
        if source is None or node.inputs[0] in weights:
            continue
        if any(readings[name] != 1 for name in (source.outputs[0], *source.inputs[:2])):
            continue
        if block := _rounded_block(graph, source, configuration.get(BLOCK, "0").strip()):
            found[node.name] = block
    return found


def _is_plain_product(graph: Graph, node: Node) -> bool:
    if node.op_type != "Gemm":
        return node.op_type == "MatMul"
    defaults = {"transA": 0, "transB": 0, "alpha": 1}
    if any(node.inputs[2:]):
        defaults["beta"] = 1
        bias, weights = (graph.tensors[node.inputs[at]].shape for at in (2, 1))
        if not bias or not weights or bias != weights[1:]:
            return False
    return all(node.attributes.get(name, value) == value for name, value in defaults.items())


def _rounded_block(graph: Graph, source: Node, asked: str) -> int:
    codes, scale, *zero = (graph.tensors[name] for name in source.inputs if name)
    if any(one.data is None for one in (codes, scale, *zero)) or len(codes.shape or ()) != 2:
        return 0
    if codes.type not in (*PACKED, Type.U8, Type.I8):
        return 0
    bits, axis = PACKED.get(codes.type, [8])[0], source.attributes.get("axis", 1)
    if block := source.attributes.get("block_size", 0):
        fits = axis == 0
    else:
        block, fits = _block_for((codes.shape or [0])[0], asked), not scale.shape or axis == 1
    return block if fits and can_round(bits, block) else 0


def _block_for(depth: int, asked: str) -> int:
    """Of weights that have none. With -1, the largest of those that pad the least."""
    if asked == "-1":
        return min(BLOCKS, key=lambda block: (-depth % block, -block))
    return int(asked) or 32 if asked.isdecimal() else 0
