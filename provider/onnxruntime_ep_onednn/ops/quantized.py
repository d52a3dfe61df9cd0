"""Quantised ops. Those with scales lower to dequantize, a float op and quantize, which a pass then
turns into integer arithmetic, as it does for a model in QDQ form."""

from __future__ import annotations

from ..builder import Builder, Unsupported
from ..graph import Graph, Node
from ..program import Type, Value, constant
from .matmul import matrix_product
from .registry import BYTES, MICROSOFT, NodeBuilder, op, require_default
from .window import LIMITS, convolve, image_rank, window_attributes

PRODUCT_LIMITS = "a zero point for each row"


def _parameters(
    b: Builder, x: Value, scale: Value, zero: Value | None, axis: int | None
) -> list[Value]:
    """The scale and the zero point, for each index along `axis`, or broadcasting as they are."""
    if scale.type is not Type.F32:
        raise Unsupported(f"a scale of {scale.type!s} is not supported")
    values = [scale, b.cast(zero or constant(0, Type.I32), Type.I32)]
    return values if axis is None else [b.align(value, x, axis) for value in values]


def dequantize(
    b: Builder, x: Value, scale: Value, zero: Value | None, axis: int | None = 1
) -> Value:
    y = b.elementwise(
        "dequantize", Type.F32, x, *_parameters(b, x, scale, zero, axis), keeps_shape=1
    )
    y.rank = x.rank
    return y


def quantize(
    b: Builder, x: Value, scale: Value, zero: Value | None, type: Type, axis: int = 1
) -> Value:
    if type not in BYTES:
        raise Unsupported(f"quantising to {type!s} is not supported")
    y = b.elementwise("quantize", type, x, *_parameters(b, x, scale, zero, axis), keeps_shape=1)
    y.rank = x.rank
    return y


def _operand(b: NodeBuilder, node: Node, start: int, axis: int | None = 1) -> Value:
    """Three inputs in a row: a tensor, its scale and its zero point."""
    x, scale, zero = b.optional(node, start, 3)
    assert x and scale
    return dequantize(b, x, scale, zero, axis)


def _result(b: NodeBuilder, node: Node, y: Value, start: int) -> Value:
    scale, zero = b.optional(node, start, 2)
    return y if scale is None else quantize(b, y, scale, zero, b.type_of(node.outputs[0]))


def _require_one_number(b: NodeBuilder, node: Node, index: int) -> None:
    if index < len(node.inputs) and node.inputs[index]:
        shape = b.static_shape(node.inputs[index])
        if any(size > 1 for size in shape or ()):
            raise Unsupported("the first operand must have one scale and one zero point")


@op("QuantizeLinear", limits="blocks; results other than int8 and uint8")
def quantize_linear(b: NodeBuilder, node: Node) -> Value:
    (x, scale), (zero,) = b.inputs(node, 2), b.optional(node, 2, 1)
    require_default(node, block_size=0)
    for name in ("saturate", "output_dtype", "precision"):
        node.attribute(name)
    return quantize(b, x, scale, zero, b.type_of(node.outputs[0]), node.attribute("axis", 1))


@op("DequantizeLinear", types=BYTES | {Type.I32}, limits="blocks")
def dequantize_linear(b: NodeBuilder, node: Node) -> Value:
    require_default(node, block_size=0)
    node.attribute("output_dtype")
    return _operand(b, node, 0, node.attribute("axis", 1))


def _dynamic_quantize(b: Builder, x: Value) -> list[Value]:
    results = [Value(Type.U8, x.rank), Value(Type.F32, 0), Value(Type.U8, 0)]
    return b.emit_many("dynamic_quantize", [x], results)


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(b: NodeBuilder, node: Node) -> list[Value]:
    return _dynamic_quantize(b, b.inputs(node)[0])


@op("MatMulInteger", types=BYTES, limits=PRODUCT_LIMITS)
def matmul_integer(b: NodeBuilder, node: Node) -> Value:
    (x, w), (x_zero, w_zero) = b.inputs(node, 2), b.optional(node, 2, 2)
    _require_one_number(b, node, 2)
    return b.matmul(x, w, left_zero=x_zero, right_zero=w_zero)


@op("ConvInteger", types=BYTES, limits=LIMITS)
def conv_integer(b: NodeBuilder, node: Node) -> Value:
    (x, w), (x_zero, w_zero) = b.inputs(node, 2), b.optional(node, 2, 2)
    attributes = window_attributes(node, "group")
    rank = image_rank(b, node, w, x)
    return b.product("conv", x, w, left_zero=x_zero, right_zero=w_zero, rank=rank, **attributes)


def dequantized_product(
    b: Builder,
    x: Value,
    x_scale: Value,
    x_zero: Value | None,
    w: Value,
    w_scale: Value,
    w_zero: Value | None,
) -> Value:
    sums = b.matmul(x, w, left_zero=x_zero, right_zero=w_zero)
    return b.onto("mul", b.cast(sums, Type.F32), b.mul(x_scale, w_scale))


@op("DynamicQuantizeMatMul", domain=MICROSOFT, limits=PRODUCT_LIMITS)
def dynamic_quantize_matmul(b: NodeBuilder, node: Node) -> Value:
    (x, w, w_scale), (w_zero, bias) = b.inputs(node, 3), b.optional(node, 3, 2)
    quantized, x_scale, x_zero = _dynamic_quantize(b, x)
    return b.onto(
        "add", dequantized_product(b, quantized, x_scale, x_zero, w, w_scale, w_zero), bias
    )


@op("MatMulIntegerToFloat", domain=MICROSOFT, types=BYTES, limits=PRODUCT_LIMITS)
def matmul_integer_to_float(b: NodeBuilder, node: Node) -> Value:
    (x, w, x_scale, w_scale), (x_zero, w_zero, bias) = b.inputs(node, 4), b.optional(node, 4, 3)
    _require_one_number(b, node, 4)
    return b.onto("add", dequantized_product(b, x, x_scale, x_zero, w, w_scale, w_zero), bias)


@op("QLinearMatMul", types=BYTES, limits="a scale for each row")
def qlinear_matmul(b: NodeBuilder, node: Node) -> Value:
    _require_one_number(b, node, 1)
    return _result(b, node, b.matmul(_operand(b, node, 0), _operand(b, node, 3, axis=None)), 6)


def _bias(b: NodeBuilder, node: Node, index: int) -> Value | None:
    """An int32 bias has the product of the two operands' scales."""
    (bias,) = b.optional(node, index, 1)
    scale = b.mul(b.value(node.inputs[1]), b.value(node.inputs[4]))
    return bias and b.mul(b.cast(bias, Type.F32), scale)


@op("QLinearConv", types=BYTES, limits=LIMITS)
def qlinear_conv(b: NodeBuilder, node: Node) -> Value:
    y = convolve(b, node, _operand(b, node, 0), _operand(b, node, 3, axis=0), _bias(b, node, 8))
    return _result(b, node, y, 6)


@op("QGemm", domain=MICROSOFT, types=BYTES)
def qgemm(b: NodeBuilder, node: Node) -> Value:
    right = _operand(b, node, 3, axis=0 if node.attribute("transB", 0) else 1)
    y = b.onto("add", matrix_product(b, node, _operand(b, node, 0), right), _bias(b, node, 6))
    return _result(b, node, b.scale(y, node.attribute("alpha", 1.0)), 7)


@op("QLinearAdd", "QLinearMul", domain=MICROSOFT, types=BYTES)
def qlinear_binary(b: NodeBuilder, node: Node) -> Value:
    name = node.op_type.removeprefix("QLinear").lower()
    return _result(b, node, b.apply(name, _operand(b, node, 0), _operand(b, node, 3)), 6)


@op("QLinearGlobalAveragePool", domain=MICROSOFT, types=BYTES)
def qlinear_global_average_pool(b: NodeBuilder, node: Node) -> Value:
    x, moved = _operand(b, node, 0), node.attribute("channels_last", 0)
    y = b.reduce("mean", b.move_axes(x, [-1], [1]) if moved else x, from_axis=2)
    return _result(b, node, b.move_axes(y, [1], [-1]) if moved else y, 3)


def leave_weight_only_products(graph: Graph, reasons: list[str | None], eager: bool) -> None:
    """Decline the products of floats with quantised weights, and what dequantises those.

    The CPU provider fuses such a pair into MatMulNBits, but only if it has both nodes. If `eager`,
    a pair stays with us as long as we can run both.
    """
    dequantizers = {
        node.outputs[0]: at
        for at, node in enumerate(graph.nodes)
        if node.op_type == "DequantizeLinear"
    }
    pairs = [
        (at, source)
        for at, node in enumerate(graph.nodes)
        if node.op_type in ("Gemm", "MatMul") and node.inputs[0] not in dequantizers
        if (source := dequantizers.get(node.inputs[1])) is not None
    ]
    for pair in pairs:
        is_constant = graph.tensors[graph.nodes[pair[1]].inputs[0]].data is not None
        if reasons[pair[1]] or (is_constant and not eager):
            for at in pair:
                reasons[at] = (
                    reasons[at] or "the CPU provider fuses a product with quantised weights"
                )
