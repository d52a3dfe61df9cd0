"""Sums, differences, products and means of 8-bit tensors, each in one instruction."""

from __future__ import annotations

from ..ops.registry import BYTES
from ..program import Instruction, Type, Value
from .rewrite import Rewriter, Uses

Grid = tuple[float, int]  # a scale and a zero point

OPS = ("add", "sub", "mul")
# Between these, a ratio of scales keeps a byte's precision in f32.
LEAST_FACTOR, GREATEST_FACTOR = 1e-20, 1e3


def per_tensor(instruction: Instruction | None) -> Grid | None:
    """The scale and zero point of a quantize or dequantize, if each is one constant number."""
    if instruction is None:
        return None
    _, scale, zero = instruction.operands
    if scale.scalar is None or zero.scalar is None or scale.rank or zero.rank:
        return None
    return (scale.scalar, int(zero.scalar)) if scale.scalar > 0 else None


def _sides(uses: Uses, op: Instruction | None) -> list[tuple[Instruction, Grid]] | None:
    """What dequantises each operand, and from which grid."""
    if op is None or "keeps_shape" in op.attributes:
        return None
    sides = [
        (side, grid)
        for value in op.operands
        if (side := uses.made_by(value, "dequantize")) and side.operands[0].type in BYTES
        if (grid := per_tensor(side))
    ]
    return sides if len(sides) == 2 else None


def clip_after_rounding(b: Rewriter, uses: Uses, last: Instruction) -> Value | None:
    """Rounding keeps order, so a clip can follow it: as a table, which often changes nothing."""
    clip = uses.made_once(last.inputs[0], "clip") if last.kind == "quantize" else None
    if not (clip and per_tensor(last) and _sides(uses, uses.made_once(clip.inputs[0], *OPS))):
        return None
    b.absorb(clip)
    type, grid = last.outputs[0].type, last.operands[1:]
    rounded = b.elementwise("quantize", type, clip.operands[0], *grid)
    clipped = b.apply(
        "clip", b.elementwise("dequantize", Type.F32, rounded, *grid), **clip.attributes
    )
    return b.elementwise("quantize", type, clipped, *grid)


def _unsigned_zero(type: Type, zero: int) -> int:
    return zero + 128 if type is Type.I8 else zero


def _flipped_to(b: Rewriter, x: Value, type: Type) -> Value:
    return x if x.type is type else b.elementwise("flip_sign", type, x)


def on_two_tensors(b: Rewriter, uses: Uses, last: Instruction) -> Value | None:
    op = uses.made_once(last.inputs[0], *OPS) if last.kind == "quantize" else None
    if not (op and (sides := _sides(uses, op)) and (grid := per_tensor(last))):
        return None
    (left, left_zero), (right, right_zero) = (
        (scale, _unsigned_zero(side.operands[0].type, zero)) for side, (scale, zero) in sides
    )
    step, zero = grid[0], _unsigned_zero(last.outputs[0].type, grid[1])
    factors = [left * right / step] if op.kind == "mul" else [left / step, right / step]
    if not all(LEAST_FACTOR < factor < GREATEST_FACTOR for factor in factors):
        return None
    if op.kind == "mul":
        kind = "mul_quantized"
        reals = {"a_zero": left_zero, "b_zero": right_zero, "scale": factors[0], "shift": zero}
    else:
        kind, alpha, beta = (
            "add_quantized",
            factors[0],
            factors[1] * (-1 if op.kind == "sub" else 1),
        )
        reals = {
            "alpha": alpha,
            "beta": beta,
            "shift": zero - alpha * left_zero - beta * right_zero,
        }
    b.absorb(op, *(side for side, _ in sides))
    operands = [_flipped_to(b, side.operands[0], Type.U8) for side, _ in sides]
    y = b.elementwise(kind, Type.U8, *operands, **{name: float(x) for name, x in reals.items()})
    return _flipped_to(b, y, last.outputs[0].type)


def pool_globally(b: Rewriter, uses: Uses, mean: Instruction) -> Value | None:
    is_global = mean.attributes == {"op": "mean", "keepdims": 1, "from_axis": 2}
    source = uses.made_by(mean.inputs[0], "dequantize") if is_global else None
    if not (source and (grid := per_tensor(source))) or source.operands[0].type not in BYTES:
        return None
    b.absorb(mean, source)
    x = source.operands[0]
    return b.emit("mean_bytes", x, type=Type.F32, scale=grid[0], zero=grid[1])
