"""Ops that work along axes: reductions, softmax and running sums."""

from __future__ import annotations

import functools
import math

import numpy as np

from ..builder import Builder
from ..graph import Node
from ..program import Type, Value
from .registry import BOOLS, FLOATS, NUMBERS, NodeBuilder, op

WIDE_NUMBERS = FLOATS | {Type.I32, Type.I64}
PLAIN = {"Max": "max", "Mean": "mean", "Min": "min", "Prod": "product", "Sum": "sum"}


def _magnitude(b: Builder, x: Value) -> Value:
    """Integers saturate, as their reductions do."""
    return b.apply("abs", b.apply("max", x, -np.iinfo(x.type.numpy).max))


def _square(b: Builder, x: Value) -> Value:
    largest = np.iinfo(x.type.numpy).max
    return b.where(b.apply("less", math.isqrt(largest), _magnitude(b, x)), largest, b.mul(x, x))


@op("ReduceMax", "ReduceMin", types=NUMBERS | BOOLS)
@op("ReduceL1", "ReduceMean", "ReduceProd", "ReduceSum", "ReduceSumSquare", types=WIDE_NUMBERS)
@op("ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
def reduce(b: NodeBuilder, node: Node) -> Value:
    (x,), name = b.inputs(node, 1), node.op_type.removeprefix("Reduce")
    over = functools.partial(
        b.reduce,
        axes=b.input_or_attribute(node, 1, "axes"),
        keepdims=node.attribute("keepdims", 1),
        noop_with_empty_axes=node.attribute("noop_with_empty_axes") or None,
    )
    if name in PLAIN:
        return over(PLAIN[name], x)
    if name == "L1":
        return over("abs_sum", x) if x.type is Type.F32 else over("sum", _magnitude(b, x))
    if name == "LogSum":
        return b.apply("log", over("sum", x))
    if name == "LogSumExp":
        peak = over("max", x, keepdims=1)
        shift = b.where(b.apply("less", b.apply("abs", peak), math.inf), peak, 0)
        total = over("sum", b.apply("exp", b.sub(x, shift)))
        return b.add(b.apply("log", total), over("max", shift))
    squares = over("square_sum", x) if x.type is Type.F32 else over("sum", _square(b, x))
    return b.apply("sqrt", squares) if name == "L2" else squares


@op("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: NodeBuilder, node: Node) -> Value:
    name = "max" if node.op_type == "GlobalMaxPool" else "mean"
    return b.reduce(name, b.inputs(node)[0], from_axis=2)


@op("ArgMax", "ArgMin", types=NUMBERS)
def arg_extreme(b: NodeBuilder, node: Node) -> Value:
    return b.emit(
        "arg_extreme",
        *b.inputs(node),
        type=Type.I64,
        op=node.op_type.removeprefix("Arg").lower(),
        axis=node.attribute("axis", 0),
        keepdims=node.attribute("keepdims", 1),
        select_last_index=node.attribute("select_last_index", 0),
    )


@op("Softmax", "LogSoftmax")
def softmax(b: NodeBuilder, node: Node) -> Value:
    (x,), flattens = b.inputs(node), node.version < 13
    axis = node.attribute("axis", 1 if flattens else -1)
    return b.emit(
        "softmax",
        x,
        rank=x.rank,
        has_axes=True,
        axis=axis,
        to_end=flattens or None,
        logarithm=node.op_type == "LogSoftmax" or None,
    )


@op("CumSum", types=WIDE_NUMBERS)
def cumsum(b: NodeBuilder, node: Node) -> Value:
    exclusive, reverse = node.attribute("exclusive", 0), node.attribute("reverse", 0)
    return b.emit("cumsum", *b.inputs(node), exclusive=exclusive, reverse=reverse)
