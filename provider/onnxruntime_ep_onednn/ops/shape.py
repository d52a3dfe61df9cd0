"""Ops that read, change or fill a shape."""

from __future__ import annotations

import numpy as np

from ..builder import Unsupported
from ..graph import Node
from ..program import Type, Value, constant
from .registry import ANY, FLOATS, NodeBuilder, choice, op


@op("Shape", types=ANY)
def shape(b: NodeBuilder, node: Node) -> Value:
    return b.shape(b.inputs(node)[0], node.attribute("start") or None, node.attribute("end"))


@op("Size", types=ANY)
def size(b: NodeBuilder, node: Node) -> Value:
    return b.reduce("product", b.shape(b.inputs(node)[0]), keepdims=0)


@op("Reshape", types=ANY)
def reshape(b: NodeBuilder, node: Node) -> Value:
    x, sizes = b.inputs(node)
    return b.reshape(x, sizes, node.attribute("allowzero") or None)


@op("Flatten", types=ANY)
def flatten(b: NodeBuilder, node: Node) -> Value:
    return b.emit("flatten", *b.inputs(node), rank=2, axis=node.attribute("axis", 1))


@op("Squeeze", "Unsqueeze", types=ANY)
def change_rank(b: NodeBuilder, node: Node) -> Value:
    return b.emit(node.op_type.lower(), b.inputs(node, 1)[0], b.input_or_attribute(node, 1, "axes"))


@op("Transpose", types=ANY)
def transpose(b: NodeBuilder, node: Node) -> Value:
    (x,), perm = b.inputs(node), node.attribute("perm") or None
    return b.emit("transpose", x, rank=len(perm) if perm else x.rank, perm=perm)


@op("Expand", "Tile", types=ANY)
def repeat(b: NodeBuilder, node: Node) -> Value:
    return b.emit(node.op_type.lower(), *b.inputs(node))


@op("Slice", types=ANY)
def slice_(b: NodeBuilder, node: Node) -> Value:
    (x,) = b.inputs(node, 1)
    names = "starts", "ends", "axes", "steps"
    lists = [b.input_or_attribute(node, index, name) for index, name in enumerate(names, 1)]
    return b.emit("slice", x, *lists, rank=x.rank)


@op("Split", types=ANY)
def split(b: NodeBuilder, node: Node) -> list[Value]:
    (x,) = b.inputs(node, 1)
    if node.attribute("num_outputs", len(node.outputs)) != len(node.outputs):
        raise Unsupported("num_outputs differs from the number of outputs")
    return b.emit_many(
        "split",
        [x, b.input_or_attribute(node, 1, "split")],
        [Value(x.type, x.rank) for _ in node.outputs],
        axis=node.attribute("axis", 0),
        uneven=int(node.version >= 18),
    )


@op("Concat", types=ANY)
def concat(b: NodeBuilder, node: Node) -> Value:
    return b.concat(b.inputs(node), node.attribute("axis"))


@op("Pad", types=ANY)
def pad(b: NodeBuilder, node: Node) -> Value:
    (x,), (value, axes) = b.inputs(node, 1), b.optional(node, 2, 2)
    value = value or constant(node.attribute("value", 0), x.type)
    mode = choice(node, "mode", "constant", "reflect", "edge", "wrap")
    return b.emit(
        "pad", x, b.input_or_attribute(node, 1, "pads"), value, axes, rank=x.rank, mode=mode
    )


@op("ConstantOfShape", types=frozenset({Type.I64}))
def constant_of_shape(b: NodeBuilder, node: Node) -> Value:
    data = node.attribute("value", np.zeros(1, np.float32)).reshape(())
    return b.expand(b.widen(Value(b.type_of(node.outputs[0]), 0, data)), b.inputs(node)[0])


@op("Range", types=FLOATS | {Type.I32, Type.I64})
def range_(b: NodeBuilder, node: Node) -> Value:
    node.attribute("stash_type")
    return b.emit("range", *b.inputs(node), rank=1)


@op("DepthToSpace", "SpaceToDepth", types=ANY)
def move_blocks(b: NodeBuilder, node: Node) -> Value:
    (x,), side = b.inputs(node), node.attribute("blocksize")
    channels_inside = choice(node, "mode", "DCR", "CRD") == "DCR"
    n, c, h, w = (b.size(x, axis) for axis in range(4))
    if node.op_type == "SpaceToDepth":
        h, w = b.div(h, side), b.div(w, side)
        blocks = b.reshape_to(x, n, c, h, side, w, side)
        blocks = b.transpose(blocks, (0, 3, 5, 1, 2, 4) if channels_inside else (0, 1, 3, 5, 2, 4))
        return b.reshape_to(blocks, n, b.mul(c, side * side), h, w)
    c = b.div(c, side * side)
    blocks = b.reshape_to(x, n, *((side, side, c) if channels_inside else (c, side, side)), h, w)
    blocks = b.transpose(blocks, (0, 3, 4, 1, 5, 2) if channels_inside else (0, 1, 4, 2, 5, 3))
    return b.reshape_to(blocks, n, c, b.mul(h, side), b.mul(w, side))
