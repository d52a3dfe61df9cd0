"""Ops on 8-bit tensors with their scales. Each lowers to dequantize, a float op and quantize, which
passes then turn into integer arithmetic or a table, as they do for a model in QDQ form."""

from __future__ import annotations

from collections.abc import Callable

from ..builder import Unsupported
from ..graph import Node
from ..program import Type, Value
from .matmul import matrix_product
from .quantized import dequantize, quantize, quantized_input, require_one_number
from .registry import BOOLS, BYTES, MICROSOFT, NodeBuilder, op
from .window import LIMITS, convolve, image_rank, pool_attributes


def _result(b: NodeBuilder, node: Node, y: Value, start: int) -> Value:
    scale, zero = b.optional(node, start, 2)
    return y if scale is None else quantize(b, y, scale, zero, b.type_of(node.outputs[0]))


def _on_image(b: NodeBuilder, node: Node, function: Callable[[Value], Value], start: int) -> Value:
    """A function of the first input, whose channels may be its last axis."""
    x, scale, zero = b.optional(node, 0, 3)
    assert x and scale
    moved = node.attribute("channels_last", 0)
    image = dequantize(b, b.move_axes(x, [-1], [1]) if moved else x, scale, zero)
    y = _result(b, node, function(image), start)
    return b.move_axes(y, [1], [-1]) if moved else y


@op("QLinearMatMul", types=BYTES, limits="a scale for each row")
def matmul(b: NodeBuilder, node: Node) -> Value:
    require_one_number(b, node, 1)
    left, right = quantized_input(b, node, 0), quantized_input(b, node, 3, axis=None)
    return _result(b, node, b.matmul(left, right), 6)


def _bias(b: NodeBuilder, node: Node, index: int) -> Value | None:
    """An int32 bias has the product of the two operands' scales."""
    (bias,) = b.optional(node, index, 1)
    scale = b.mul(b.value(node.inputs[1]), b.value(node.inputs[4]))
    return bias and b.mul(b.cast(bias, Type.F32), scale)


@op("QLinearConv", types=BYTES, limits=LIMITS)
@op("QLinearConv", domain=MICROSOFT, types=BYTES, limits=LIMITS)
def conv(b: NodeBuilder, node: Node) -> Value:
    filters, bias = quantized_input(b, node, 3, axis=0), _bias(b, node, 8)
    return _on_image(b, node, lambda x: convolve(b, node, x, filters, bias), 6)


@op("QGemm", domain=MICROSOFT, types=BYTES)
def gemm(b: NodeBuilder, node: Node) -> Value:
    right = quantized_input(b, node, 3, axis=0 if node.attribute("transB", 0) else 1)
    product = matrix_product(b, node, quantized_input(b, node, 0), right)
    y = b.onto("add", product, _bias(b, node, 6))
    return _result(b, node, b.scale(y, node.attribute("alpha", 1.0)), 7)


@op("QLinearAdd", "QLinearMul", domain=MICROSOFT, types=BYTES)
def binary(b: NodeBuilder, node: Node) -> Value:
    name = node.op_type.removeprefix("QLinear").lower()
    y = b.apply(name, quantized_input(b, node, 0), quantized_input(b, node, 3))
    return _result(b, node, y, 6)


@op("QLinearSigmoid", domain=MICROSOFT, types=BYTES)
def sigmoid(b: NodeBuilder, node: Node) -> Value:
    return _result(b, node, b.apply("sigmoid", quantized_input(b, node, 0)), 3)


@op("QLinearLeakyRelu", domain=MICROSOFT, types=BYTES)
def leaky_relu(b: NodeBuilder, node: Node) -> Value:
    y = b.apply("leaky_relu", quantized_input(b, node, 0), alpha=node.attribute("alpha", 0.01))
    return _result(b, node, y, 3)


@op("QLinearWhere", domain=MICROSOFT, types=BOOLS)
def where(b: NodeBuilder, node: Node) -> Value:
    sides = quantized_input(b, node, 1), quantized_input(b, node, 4)
    return _result(b, node, b.where(b.value(node.inputs[0]), *sides), 7)


@op("QLinearConcat", domain=MICROSOFT)
def concat(b: NodeBuilder, node: Node) -> Value:
    if len(node.inputs) % 3 != 2 or not all(node.inputs):
        raise Unsupported("each part needs a scale and a zero point")
    parts = [quantized_input(b, node, start) for start in range(2, len(node.inputs), 3)]
    return _result(b, node, b.concat(parts, node.attribute("axis")), 0)


@op("QLinearSoftmax", domain=MICROSOFT, types=BYTES)
def softmax(b: NodeBuilder, node: Node) -> Value:
    x, (scale, zero) = quantized_input(b, node, 0), b.optional(node, 3, 2)
    assert scale
    flattens = node.attribute("opset") < 13
    axis = node.attribute("axis", 1 if flattens else -1)
    y = b.emit("softmax", x, rank=x.rank, axis=axis, to_end=flattens or None)
    # The CPU provider spans 0 to 1 with a whole number of steps.
    step = b.div(1, b.apply("floor", b.div(1, scale)))
    return quantize(b, y, step, zero, b.type_of(node.outputs[0]))


@op("QLinearAveragePool", domain=MICROSOFT, types=BYTES, limits=LIMITS)
def average_pool(b: NodeBuilder, node: Node) -> Value:
    attributes, rank = pool_attributes(node), image_rank(b, node)
    attributes.update(op="average", rank=rank, whole_window=attributes.get("count_include_pad"))
    return _on_image(b, node, lambda x: b.emit("pool", x, **attributes), 3)


@op("QLinearGlobalAveragePool", domain=MICROSOFT, types=BYTES)
def global_average_pool(b: NodeBuilder, node: Node) -> Value:
    return _on_image(b, node, lambda x: b.reduce("mean", x, from_axis=2), 3)


@op("QLinearReduceMean", domain=MICROSOFT, types=BYTES)
def reduce_mean(b: NodeBuilder, node: Node) -> Value:
    axes, keepdims = node.attribute("axes"), node.attribute("keepdims", 1)
    return _result(b, node, b.reduce("mean", quantized_input(b, node, 0), axes, keepdims), 3)


@op("NhwcMaxPool", domain=MICROSOFT, types=BYTES, limits=LIMITS)
def channels_last_max_pool(b: NodeBuilder, node: Node) -> Value:
    attributes, x = pool_attributes(node), b.move_axes(b.inputs(node)[0], [-1], [1])
    y = b.emit("pool", x, rank=image_rank(b, node), op="max", **attributes)
    return b.move_axes(y, [1], [-1])
