"""Products of 8-bit tensors with zero points, on kernels that multiply only uint8 by int8."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..builder import Builder
from ..program import Type, Value, constant

# Without VNNI two products are summed in 16 bits, which cannot overflow with weights up to this.
SAFE_WEIGHT = 64
# A depthwise sum of so many products is exact in f32.
MOST_FLOAT_TAPS = 2**24 // 255**2


@dataclass(frozen=True, slots=True)
class Sums:
    """The true result is `total - offset`, and the offset is small: one for each output channel."""

    total: Value
    offset: Value


def with_type(b: Builder, x: Value, type: Type) -> Value:
    """Shift int8 to uint8 or back. A tensor and its zero point shifted alike keep their meaning."""
    if x.type is type:
        return x
    return b.cast(b.add(b.cast(x, Type.U8), 128), type)


def _sums(
    b: Builder,
    operands: tuple[Value, Value | None, Value, Value | None],
    multiply: Callable[[Value, Value, Value], Value],
    add_up: Callable[[Value], Value],
    ones_like: Callable[[Value], Value],
    may_saturate: bool,
) -> Sums:
    x, x_zero, w, w_zero = operands
    may_saturate &= w.type is Type.I8 and not b.target.exact
    is_safe = w.type is Type.I8 and w.data is not None and w.data.size > 0
    is_safe = (
        is_safe
        and w.data is not None
        and -SAFE_WEIGHT <= w.data.min() <= w.data.max() <= SAFE_WEIGHT
    )
    w_zero = w_zero or constant(0, w.type)
    is_centred = w_zero.data is not None and bool((w_zero.data == (w.type is Type.U8) * 128).all())
    x_zero = with_type(b, b.reshape(x_zero or constant(0, x.type), []), Type.U8)
    x, w = with_type(b, x, Type.U8), with_type(b, w, Type.I8)

    if b.target.saturates and not (may_saturate or is_safe):
        half = b.div(w, 2)
        total = b.add(multiply(x, x_zero, half), multiply(x, x_zero, b.sub(w, half)))
    else:
        total = multiply(x, x_zero, w)
    zero = b.cast(x_zero, Type.I32)
    if not is_centred:
        ones = ones_like(w)
        x_sums = b.sub(multiply(x, x_zero, ones), b.mul(zero, add_up(ones)))
        total = b.sub(total, b.mul(x_sums, b.cast(with_type(b, w_zero, Type.I8), Type.I32)))
    return Sums(total, b.mul(zero, add_up(w)))


def integer_matmul(
    b: Builder,
    x: Value,
    x_zero: Value | None,
    w: Value,
    w_zero: Value | None,
    may_saturate: bool,
    **attributes: Any,
) -> Sums:
    """`w` is a matrix, or both are stacks of them. `w_zero` broadcasts along the columns."""
    return _sums(
        b,
        (x, x_zero, w, w_zero),
        lambda left, _, right: b.matmul(left, right, **attributes),
        lambda right: b.reduce("sum", right, [-2], keepdims=int(w.rank != 2), type=Type.I32),
        lambda right: b.expand(constant(1, Type.I8), b.join(b.size(right, -2), 1)),
        may_saturate,
    )


def is_depthwise(attributes: dict[str, Any], filters: tuple[int, ...]) -> bool:
    """Such a convolution has only an f32 kernel."""
    return bool(attributes.get("group", 1) > 1) and filters[1:2] == (1,)


def integer_conv(
    b: Builder,
    x: Value,
    x_zero: Value | None,
    w: Value,
    w_zero: Value | None,
    may_saturate: bool,
    rank: int,
    **attributes: Any,
) -> Sums:
    """`w_zero` is one number, or one for each filter."""
    grouped = attributes.get("group", 1) > 1
    per_channel = [-1] + [1] * (rank - 2)
    shape = () if w.data is None else w.data.shape
    if is_depthwise(attributes, shape) and math.prod(shape[2:]) <= MOST_FLOAT_TAPS:
        zeros = x_zero and b.reshape(x_zero, []), w_zero and b.reshape(w_zero, [*per_channel, 1])
        centred = [
            b.sub(b.cast(value, Type.F32), 0 if zero is None else b.cast(zero, Type.F32))
            for value, zero in zip((x, w), zeros, strict=True)
        ]
        total = b.cast(b.emit("conv", *centred, rank=rank, **attributes), Type.I32)
        return Sums(total, constant(0, Type.I32))

    if w_zero is not None:
        w_zero = (
            b.reshape(w_zero, per_channel)
            if w_zero.data is None
            else constant(w_zero.data.reshape(per_channel))
        )
    return _sums(
        b,
        (x, x_zero, w, w_zero),
        lambda image, padding, filters: b.emit(
            "conv", image, filters, padding, type=Type.I32, rank=rank, **attributes
        ),
        lambda filters: b.reshape(
            b.reduce("sum", filters, type=Type.I32, from_axis=1), per_channel
        ),
        lambda filters: b.expand(
            constant(1, Type.I8), b.shape(filters) if grouped else b.join(1, b.shape(filters, 1))
        ),
        may_saturate,
    )
