"""Quantising, dequantising, and the products of integers that give int32 or floats."""

from __future__ import annotations

from ..builder import Builder, Unsupported
from ..graph import Node
from ..program import Type, Value, constant
from .registry import BYTES, MICROSOFT, NodeBuilder, op, require_default
from .window import LIMITS, image_rank, window_attributes

PRODUCT_LIMITS = "a zero point for each row"
NARROW_LIMITS = "tensors of 2 or 4 bits that are not constants"


def _parameters(
    b: Builder, x: Value, scale: Value, zero: Value | None, axis: int | None
) -> list[Value]:
    """The scale and the zero point, for each index along `axis`, or broadcasting as they are."""
    if scale.type is not Type.F32:
        raise Unsupported(f"a scale of {scale.type!s} is not supported")
    if zero is None or zero.data is not None:  # a model has hundreds, too many to fold one by one
        zero = constant(zero.data if zero else 0, Type.I32)
    values = [scale, b.cast(zero, Type.I32)]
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


def quantized_input(b: NodeBuilder, node: Node, start: int, axis: int | None = 1) -> Value:
    """Three inputs in a row: a tensor, its scale and its zero point."""
    x, scale, zero = b.optional(node, start, 3)
    assert x and scale
    return dequantize(b, x, scale, zero, axis)


def require_one_number(b: NodeBuilder, node: Node, index: int) -> None:
    if index < len(node.inputs) and node.inputs[index]:
        shape = b.static_shape(node.inputs[index])
        if any(size > 1 for size in shape or ()):
            raise Unsupported("the first operand must have one scale and one zero point")


@op("QuantizeLinear", domain=MICROSOFT, limits="results other than int8 and uint8")
@op("QuantizeLinear", limits="blocks; results other than int8 and uint8")
def quantize_linear(b: NodeBuilder, node: Node) -> Value:
    (x, scale), (zero,) = b.inputs(node, 2), b.optional(node, 2, 1)
    require_default(node, block_size=0)
    for name in ("saturate", "output_dtype", "precision"):
        node.attribute(name)
    return quantize(b, x, scale, zero, b.type_of(node.outputs[0]), node.attribute("axis", 1))


@op("DequantizeLinear", domain=MICROSOFT, types=BYTES | {Type.I32}, limits=NARROW_LIMITS)
@op("DequantizeLinear", types=BYTES | {Type.I32}, limits=NARROW_LIMITS)
def dequantize_linear(b: NodeBuilder, node: Node) -> Value:
    (x, scale), (zero,) = b.inputs(node, 2), b.optional(node, 2, 1)
    if zero and (codes := b.codes(node.inputs[2])):
        zero = constant(codes.unpacked())
    axis, block = node.attribute("axis", 1), node.attribute("block_size", 0)
    node.attribute("output_dtype")
    if block < 0:
        raise Unsupported(f"block_size={block} is not supported")
    if not block:
        return dequantize(b, x, scale, zero, axis)
    tensor = b.graph.tensors[node.inputs[0]]
    shape = b.shape(x) if tensor.data is None else b.integers(tensor.shape or ())
    scale, point = _parameters(b, x, scale, zero, None)
    scale = b.emit("spread", scale, shape, axis=axis, block=block)
    point = b.emit("spread", point, shape, axis=axis, block=block) if zero else point
    return dequantize(b, x, scale, point, None)


def dynamic_quantize(b: Builder, x: Value) -> list[Value]:
    results = [Value(Type.U8, x.rank), Value(Type.F32, 0), Value(Type.U8, 0)]
    return b.emit_many("dynamic_quantize", [x], results)


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(b: NodeBuilder, node: Node) -> list[Value]:
    return dynamic_quantize(b, b.inputs(node)[0])


@op("MatMulInteger", types=BYTES, limits=PRODUCT_LIMITS)
def matmul_integer(b: NodeBuilder, node: Node) -> Value:
    (x, w), (x_zero, w_zero) = b.inputs(node, 2), b.optional(node, 2, 2)
    require_one_number(b, node, 2)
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
    quantized, x_scale, x_zero = dynamic_quantize(b, x)
    return b.onto(
        "add", dequantized_product(b, quantized, x_scale, x_zero, w, w_scale, w_zero), bias
    )


@op("MatMulIntegerToFloat", domain=MICROSOFT, types=BYTES, limits=PRODUCT_LIMITS)
def matmul_integer_to_float(b: NodeBuilder, node: Node) -> Value:
    (x, w, x_scale, w_scale), (x_zero, w_zero, bias) = b.inputs(node, 4), b.optional(node, 4, 3)
    require_one_number(b, node, 4)
    return b.onto("add", dequantized_product(b, x, x_scale, x_zero, w, w_scale, w_zero), bias)
