"""What each kind of instruction that does not last means, in those that do.

A file holds such an instruction with this body, for a later release that no longer knows its name.
Fused kinds have had theirs all along.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from .builder import Builder
from .program import Program, Type, Value, constant


def _swish(b: Builder, x: Value, alpha: float) -> Value:
    return b.mul(x, b.apply("sigmoid", b.scale(x, alpha)))


def _hard_swish(b: Builder, x: Value, **limits: float) -> Value:
    return b.mul(x, b.apply("hard_sigmoid", x, **limits))


def _gelu(b: Builder, x: Value) -> Value:
    return b.mul(b.mul(x, 0.5), b.add(b.apply("erf", b.mul(x, math.sqrt(0.5))), 1))


def _gelu_tanh(b: Builder, x: Value) -> Value:
    cubic = b.mul(x, b.add(b.mul(b.mul(x, x), 0.044715), 1))
    return b.mul(b.mul(x, 0.5), b.add(b.apply("tanh", b.mul(cubic, math.sqrt(2 / math.pi))), 1))


def _add_clip(b: Builder, x: Value, y: Value, alpha: float, beta: float, **shape: int) -> Value:
    return b.apply("clip", b.apply("add", x, y, **shape), alpha=alpha, beta=beta)


def _to_bytes(b: Builder, x: Value) -> Value:
    return b.elementwise("quantize", Type.U8, x, constant(1, Type.F32), constant(0, Type.I32))


def _add_quantized(
    b: Builder, x: Value, y: Value, alpha: float, beta: float, shift: float
) -> Value:
    left, right = b.mul(b.cast(x, Type.F32), alpha), b.mul(b.cast(y, Type.F32), beta)
    return _to_bytes(b, b.add(b.add(left, shift), right))


def _mul_quantized(
    b: Builder, x: Value, y: Value, a_zero: float, b_zero: float, scale: float, shift: float
) -> Value:
    left, right = b.sub(b.cast(x, Type.F32), a_zero), b.sub(b.cast(y, Type.F32), b_zero)
    return _to_bytes(b, b.add(b.mul(b.mul(left, right), scale), shift))


def _flip_sign(b: Builder, x: Value) -> Value:
    shift, type = (128, Type.U8) if x.type is Type.I8 else (-128, Type.I8)
    return b.cast(b.add(b.cast(x, Type.I32), shift), type)


def _mean_bytes(b: Builder, x: Value, scale: float, zero: int) -> Value:
    grid = constant(scale, Type.F32), constant(zero, Type.I32)
    return b.reduce("mean", b.elementwise("dequantize", Type.F32, x, *grid), from_axis=2)


def _repeat_heads(b: Builder, x: Value, times: int) -> Value:
    repeated = b.expand(b.unsqueeze(x, [2]), [1, 1, times, 1, 1])
    return b.reshape_to(repeated, b.size(x, 0), b.mul(b.size(x, 1), times), b.shape(x, 2))


def _crop_mask(b: Builder, mask: Value, keys: Value) -> Value:
    return b.slice(mask, 3, 0, b.size(keys, 2))


def _reshape_rows(b: Builder, x: Value, shape: Value, columns: int, allowzero: int = 0) -> Value:
    like = b.expand(constant(0, Type.U8), b.join(b.size(x, 0), columns))
    return b.reshape_to(x, b.shape(b.reshape(like, shape, allowzero), 0, -1), b.size(x, 1))


def _triangle(b: Builder, x: Value, diagonal: Value, upper: int) -> Value:
    rows = b.unsqueeze(b.positions(b.size(x, -2)), [1])
    pair = b.reshape(diagonal, []), b.sub(b.positions(b.size(x, -1)), rows)
    return b.where(b.apply("less_equal", *pair[:: 1 if upper else -1]), x, 0)


# Each takes the instruction's operands and attributes.
BODIES: dict[str, Callable[..., Value]] = {
    "swish": _swish,
    "hard_swish": _hard_swish,
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "add_clip": _add_clip,
    "add_quantized": _add_quantized,
    "mul_quantized": _mul_quantized,
    "flip_sign": _flip_sign,
    "mean_bytes": _mean_bytes,
    "repeat_heads": _repeat_heads,
    "crop_mask": _crop_mask,
    "reshape_rows": _reshape_rows,
    "triangle": _triangle,
}


def add_bodies(program: Program) -> None:
    for one in [member for outer in program.instructions for member in outer.walk()]:
        if one.kind in BODIES:
            b = Builder()
            b.origins = one.origins
            BODIES[one.kind](b, *one.operands, **one.attributes)
            b.instructions[-1].outputs = one.outputs
            one.body = b.instructions
