"""Ops that pick or place elements by index."""

from __future__ import annotations

from ..builder import Unsupported
from ..graph import Node
from ..program import Type, Value, constant
from .registry import ANY, NUMBERS, NodeBuilder, choice, op


@op("Gather", types=ANY)
def gather(b: NodeBuilder, node: Node) -> Value:
    x, indices = b.inputs(node)
    return b.gather(x, indices, node.attribute("axis", 0))


@op("GatherElements", types=ANY)
def gather_elements(b: NodeBuilder, node: Node) -> Value:
    x, indices = b.inputs(node)
    return b.emit("gather_elements", x, indices, axis=node.attribute("axis", 0))


@op("GatherND", types=ANY)
def gather_nd(b: NodeBuilder, node: Node) -> Value:
    x, indices = b.inputs(node)
    batch_dims = node.attribute("batch_dims", 0)
    return b.emit("gather_nd", x, b.cast(indices, Type.I64), batch_dims=batch_dims)


@op("ScatterND", types=ANY, limits="a reduction on types other than f32, int32, int64 and 8-bit")
def scatter_nd(b: NodeBuilder, node: Node) -> Value:
    x, indices, updates = b.inputs(node)
    reduction = choice(node, "reduction", "none", "add", "mul", "max", "min")
    if reduction != "none" and x.type not in NUMBERS:
        raise Unsupported(f"a reduction on {x.type!s} is not supported")
    combine = None if reduction == "none" else reduction
    return b.emit("scatter_nd", x, b.cast(indices, Type.I64), updates, rank=x.rank, op=combine)


@op("TensorScatter", types=ANY)
def tensor_scatter(b: NodeBuilder, node: Node) -> Value:
    (past, rows), (starts,) = b.inputs(node, 2), b.optional(node, 2, 1)
    is_circular = choice(node, "mode", "linear", "circular") == "circular"
    cache = b.type_of(node.inputs[0])  # in which alone it can be written in place
    past, rows = b.cast(past, cache), b.cast(rows, cache)
    axis = node.attribute("axis", -2)
    return b.widen(b.emit("cache_write", past, rows, starts, axis=axis, circular=int(is_circular)))


@op("Trilu", types=ANY)
def trilu(b: NodeBuilder, node: Node) -> Value:
    (x,), (k,) = b.inputs(node, 1), b.optional(node, 1, 1)
    diagonal, upper = k or constant(0, Type.I64), node.attribute("upper", 1)
    return b.emit("triangle", x, diagonal, rank=x.rank, has_axes=True, upper=upper)
