"""Normalisations."""

from __future__ import annotations

import functools
import math

from ..builder import Unsupported
from ..graph import Node
from ..program import Type, Value, constant
from .registry import NodeBuilder, op, require_default


def _per_channel(b: NodeBuilder, x: Value, scale: Value, bias: Value) -> Value:
    return b.onto("add", b.onto("mul", x, b.align(scale, x, 1)), b.align(bias, x, 1))


@op("LayerNormalization")
def layer_normalization(b: NodeBuilder, node: Node) -> list[Value]:
    (x, scale), (bias,) = b.inputs(node, 2), b.optional(node, 2, 1)
    axis, epsilon = node.attribute("axis", -1), node.attribute("epsilon", 1e-5)
    node.attribute("stash_type")  # statistics are always f32
    y = b.onto("add", b.onto("mul", b.norm(x, axis, epsilon), scale), bias)
    if not (node.wants(1) or node.wants(2)):
        return [y]
    mean = b.reduce("mean", x, from_axis=axis)
    mean = b.add(mean, b.reduce("mean", b.sub(x, mean), from_axis=axis))  # exact for equal values
    deviation = b.sub(x, mean)
    variance = b.reduce("mean", b.mul(deviation, deviation), from_axis=axis)
    return [y, mean, b.div(1, b.apply("sqrt", b.add(variance, epsilon)))]


@op("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(b: NodeBuilder, node: Node) -> Value:
    x, scale = b.inputs(node)
    node.attribute("stash_type")
    normalised = b.norm(
        x, node.attribute("axis", -1), node.attribute("epsilon", 1e-5), centre=False
    )
    return b.onto("mul", normalised, b.cast(scale, Type.F32))


@op("InstanceNormalization")
def instance_normalization(b: NodeBuilder, node: Node) -> Value:
    x, scale, bias = b.inputs(node)
    return _per_channel(b, b.norm(x, 2, node.attribute("epsilon", 1e-5)), scale, bias)


@op("GroupNormalization")
def group_normalization(b: NodeBuilder, node: Node) -> Value:
    x, scale, bias = b.inputs(node)
    groups = node.attribute("num_groups")
    node.attribute("stash_type")
    grouped = b.reshape_to(x, b.size(x, 0), groups, b.div(b.size(x, 1), groups), b.shape(x, 2))
    y = b.norm(grouped, 2, node.attribute("epsilon", 1e-5))
    if node.version < 21:  # one scale for each group, not for each channel
        return b.reshape_to(_per_channel(b, y, scale, bias), b.shape(x))
    y = b.reshape_to(y, b.shape(x))
    y.rank = x.rank
    return _per_channel(b, y, scale, bias)


@op("BatchNormalization", limits="training mode; spatial=0")
def batch_normalization(b: NodeBuilder, node: Node) -> Value:
    x, *parameters = b.inputs(node)
    scale, bias, mean, variance = (b.cast(value, Type.F32) for value in parameters)
    require_default(node, training_mode=0, spatial=1)
    node.attribute("momentum")
    factor = b.div(scale, b.apply("sqrt", b.add(variance, node.attribute("epsilon", 1e-5))))
    return _per_channel(b, x, factor, b.sub(bias, b.mul(mean, factor)))


@op("LpNormalization")
def lp_normalization(b: NodeBuilder, node: Node) -> Value:
    (x,), axes, p = b.inputs(node), [node.attribute("axis", -1)], node.attribute("p", 2)
    if p not in (1, 2):
        raise Unsupported(f"p={p} is not supported")
    norm = b.reduce("abs_sum" if p == 1 else "square_sum", x, axes)
    norm = norm if p == 1 else b.apply("sqrt", norm)
    return b.div(x, b.where(b.apply("equal", norm, 0), math.inf, norm))


@op("LRN", limits="a size above 64")
def lrn(b: NodeBuilder, node: Node) -> Value:
    (x,), size = b.inputs(node), node.attribute("size")
    if not 0 < size <= 64:
        raise Unsupported(f"size={size} is not supported")
    pads = b.integers([(size - 1) // 2, size // 2])
    padded = b.emit(
        "pad", b.mul(x, x), pads, constant(0, Type.F32), b.integers([1]), mode="constant"
    )
    shifted = [b.slice(padded, 1, i, i + 1 - size or None) for i in range(size)]
    total = b.scale(functools.reduce(b.add, shifted), node.attribute("alpha", 1e-4) / size)
    logarithm = b.apply("log", b.add(total, node.attribute("bias", 1.0)))
    return b.mul(x, b.apply("exp", b.scale(logarithm, -node.attribute("beta", 0.75))))
