"""A node, or a partition's nodes, as a Program."""

from __future__ import annotations

from collections.abc import Container, Iterable

from ..builder import Unsupported
from ..graph import Graph, Node
from ..program import Instruction, Origin, Program, Value
from .registry import NEWEST_OPSET, OLDEST_OPSET, REGISTRY, NodeBuilder

HEAVY_KINDS = frozenset({"matmul", "matmul_codes", "conv", "conv_transpose", "recurrent"}) | {
    "cached_attention",
    "padded_attention",
    "windowed_attention",
}


def lower_node(graph: Graph, node: Node) -> Program:
    """A Program with no outputs. Raises Unsupported with the reason, if there is one."""
    b = NodeBuilder(graph)
    _lower(b, node)
    return Program([value for value in b.arguments.values() if value.data is None], b.instructions)


def is_heavy(instructions: Iterable[Instruction]) -> bool:
    return any(instruction.kind in HEAVY_KINDS for instruction in instructions)


def lower(graph: Graph, saturating: Container[Node] = ()) -> Program:
    """The nodes must be in topological order. Those `saturating` need no exact sums."""
    b = NodeBuilder(graph)
    producers = {}
    for node in graph.nodes:
        first = len(b.instructions)
        _lower(b, node)
        if node in saturating:  # after its first product, only a recurrence has weights
            product, *later = (one for one in b.instructions[first:] if one.kind in HEAVY_KINDS)
            for one in (product, *(one for one in later if one.kind == "recurrent")):
                one.attributes["exact"] = 0
        producers.update(dict.fromkeys(node.outputs, b.origins))
    results = []
    for name in graph.outputs:
        b.origins = producers[name]
        results.append(b.cast(b.values[name], b.type_of(name)))
    for index, (name, result) in enumerate(zip(graph.outputs, results, strict=True)):
        b.origins = producers[name]
        b.emit_many("output", [result], [], index=index)
    inputs = [b.arguments.get(name) or Value(b.type_of(name)) for name in graph.inputs]
    return Program(inputs, b.instructions)


def _lower(b: NodeBuilder, node: Node) -> None:
    entry = REGISTRY.get((node.domain, node.op_type))
    if node.domain == "com.microsoft.nchwc":
        raise Unsupported(
            "it is an NCHWc op, which ONNX Runtime wrote when it saved an optimised model:"
            " use the original model"
        )
    if entry is None:
        raise Unsupported(f"{node.domain}.{node.op_type} is not supported".lstrip("."))
    if not node.domain and (node.version > NEWEST_OPSET or b.graph.opsets[""] < OLDEST_OPSET):
        raise Unsupported(f"opset {b.graph.opsets['']} is not supported")
    if unreadable := [name for name, value in node.attributes.items() if value is None]:
        raise Unsupported(f"the type of attribute {unreadable[0]} is not supported")
    b.origins = (Origin(node.name, node.op_type),)
    for name in filter(None, (*node.inputs, *node.outputs)):
        b.type_of(name)
    if (first := b.value(next(filter(None, node.inputs))).type) not in entry.types:
        raise Unsupported(f"{node.op_type} on {first!s} is not supported")

    made = entry.lower(b, node)
    if unknown := node.attributes.keys() - node.attributes_read:
        raise Unsupported(f"attribute {min(unknown)} is not supported")
    results = [made] if isinstance(made, Value) else made
    for index, name in enumerate(node.outputs):
        if not name:
            continue
        result = results[index] if index < len(results) else None
        if result is None:
            raise Unsupported(f"output {index} is not supported")
        result.name = result.name or name
        b.values[name] = result
