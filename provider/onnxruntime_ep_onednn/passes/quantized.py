"""Turns dequantize, a float op and quantize into arithmetic on 8-bit tensors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..graph import Array
from ..ops.registry import BYTES
from ..program import Instruction, Program, Type, Value, constant
from .byte_arithmetic import clip_after_rounding, on_two_tensors, per_tensor, pool_globally
from .look_ups import compose, tabulate
from .rewrite import Rewriter, Rule, Settings, Uses, either_way, rewrite
from .simplify import simplify

# These move or pick elements of their first input, so they commute with quantisation.
MOVES = (
    "concat",
    "flatten",
    "move_axes",
    "pool",
    "reshape",
    "resize",
    "slice",
    "squeeze",
    "transpose",
    "unsqueeze",
)


def _apply(program: Program, settings: Settings, *rules: Rule) -> Program:
    if not any(value.type in BYTES for value in Uses.of(program).readers):
        return program
    rewritten = rewrite(program, *rules)
    return program if rewritten is program else simplify(rewritten, settings)


def keep_tensors_quantized(program: Program, settings: Settings) -> Program:
    # The others need these zero points folded.
    unsigned = _apply(program, settings, _unsigned, _signed_again)
    return _apply(unsigned, settings, _split_bytes, _move_bytes, _cancel, _shape_of_bytes)


def multiply_integers(program: Program, settings: Settings) -> Program:
    return _apply(program, settings, _integer_product, _scaled_sums, _float_filters)


def combine_bytes(program: Program, settings: Settings) -> Program:
    """Tables come first for the functions of one tensor, and again for the clips that moved."""
    rules = tabulate, clip_after_rounding, on_two_tensors, tabulate, compose, pool_globally
    return _apply(program, settings, *rules)


def _unsigned(b: Rewriter, uses: Uses, last: Instruction) -> Value | None:
    """An int8 tensor between a quantize and a dequantize becomes uint8, which products take."""
    first = uses.made_by(last.inputs[0], "quantize") if last.kind == "dequantize" else None
    if first is None or first.outputs[0].type is not Type.I8:
        return None
    own, b.origins = b.origins, first.origins
    shifted = _shifted(b, first)
    b.origins = own
    _, scale, zero = last.operands
    return b.elementwise("dequantize", Type.F32, shifted, scale, b.add(zero, 128), keeps_shape=1)


def _signed_again(b: Rewriter, uses: Uses, first: Instruction) -> Value | None:
    """What still reads it as int8 gets that from the uint8, so that the floats have one reader."""
    if first.kind != "quantize" or first.outputs[0].type is not Type.I8:
        return None
    readers = uses.readers[first.operands[0]]
    if not any(one.kind == "quantize" and one.outputs[0].type is Type.U8 for one in readers):
        return None
    return b.cast(b.add(_shifted(b, first), 128), Type.I8)  # both wrap


def _shifted(b: Rewriter, signed: Instruction) -> Value:
    x, scale, zero = signed.operands
    shifted = b.elementwise("quantize", Type.U8, x, scale, b.add(zero, 128), keeps_shape=1)
    shifted.name = signed.outputs[0].name
    return shifted


def _split_bytes(b: Rewriter, uses: Uses, split: Instruction) -> Value | None:
    """split(dequantize(x)) becomes a dequantize of each part, which its quantize can then meet."""
    source = uses.made_by(split.inputs[0], "dequantize") if split.kind == "split" else None
    if source is None or not per_tensor(source):
        return None
    x, *grid = source.operands
    parts = [Value(x.type, part.rank) for part in split.outputs]
    b.emit_many("split", [x, *split.inputs[1:]], parts, **split.attributes)
    b.origins = source.origins
    for part, result in reversed([*zip(parts, split.outputs, strict=True)]):
        b.emit_many("dequantize", [part, *grid], [result], **source.attributes)
    return split.outputs[0]


def _shape_of_bytes(b: Rewriter, uses: Uses, shape: Instruction) -> Value | None:
    source = uses.made_by(shape.inputs[0], "dequantize") if shape.kind == "shape" else None
    if source is None or not per_tensor(source):
        return None
    return b.shape(source.operands[0], **shape.attributes)


def _blends(move: Instruction) -> bool:
    attributes = move.attributes
    return attributes.get("op") == "average" or attributes.get("mode", "nearest") != "nearest"


def _move_bytes(b: Rewriter, uses: Uses, last: Instruction) -> Value | None:
    """quantize(move(dequantize(x))) becomes move(quantize(dequantize(x)))."""
    move = uses.made_once(last.inputs[0], *MOVES) if last.kind == "quantize" else None
    if move is None or not per_tensor(last) or _blends(move):
        return None
    moved = len(move.inputs) if move.kind == "concat" else 1
    if not all(uses.made_by(value, "dequantize") for value in move.inputs[:moved]):
        return None
    type = last.outputs[0].type
    parts = [b.elementwise("quantize", type, x, *last.operands[1:]) for x in move.operands[:moved]]
    b.absorb(move)
    return b.emit_many(move.kind, [*parts, *move.inputs[moved:]], [Value(type)], **move.attributes)[
        0
    ]


def _cancel(b: Rewriter, uses: Uses, last: Instruction) -> Value | None:
    first = uses.made_by(last.inputs[0], "dequantize") if last.kind == "quantize" else None
    if first is None or first.operands[0].type is not last.outputs[0].type:
        return None
    return (
        first.operands[0] if per_tensor(first) and per_tensor(first) == per_tensor(last) else None
    )


class _Weights(NamedTuple):
    """The right operand of a product, which may be a constant or another activation."""

    makers: list[Instruction]
    bytes: Value
    perm: tuple[int, ...]  # that they are yet to be transposed by
    scale: Array  # this and the zero point are transposed, and have the operand's rank
    zero: Array


def _weights(uses: Uses, value: Value) -> _Weights | None:
    transpose = uses.made_by(value, "transpose")
    source = uses.made_by(transpose.operands[0] if transpose else value, "dequantize")
    if source is None or source.operands[0].type not in BYTES:
        return None
    w, *grid = source.operands
    arrays = [one.data for one in grid if one.data is not None]
    perm = transpose.attributes.get("perm", ()) if transpose else tuple(range(w.rank or 0))
    if len(arrays) < len(grid) or sorted(perm) != [*range(len(perm))]:
        return None
    rank = len(perm)
    if w.rank not in (None, rank) or (transpose and not perm) or max(map(np.ndim, arrays)) > rank:
        return None
    scale, zero = (a.reshape((1,) * (rank - a.ndim) + a.shape).transpose(perm) for a in arrays)
    return _Weights([source, *filter(None, [transpose])], w, perm, scale, zero)


def _has_grid_for_each_output(product: Instruction, weights: _Weights) -> bool:
    """Whether the scale and the zero point are each one number, or one for each output channel."""
    w, perm = weights.bytes.data, weights.perm
    is_conv = product.kind == "conv"
    if w is not None and w.ndim != (product.outputs[0].rank if is_conv else 2):
        return False
    axis = 0 if is_conv else -1
    for array in (weights.scale, weights.zero):
        if array.size == 1:
            continue
        if len(perm) < 2 or array.size != array.shape[axis]:
            return False
        if w is not None and array.size != w.shape[perm[axis]]:
            return False
    return True


def _integer_product(b: Rewriter, uses: Uses, product: Instruction) -> Value | None:
    if product.kind not in ("conv", "matmul"):
        return None
    left = uses.made_by(product.inputs[0], "dequantize")
    weights = _weights(uses, product.operands[1])
    if not (left and weights and per_tensor(left)) or left.operands[0].type not in BYTES:
        return None
    if not _has_grid_for_each_output(product, weights):
        return None

    (x, x_scale, x_zero), (makers, w, perm, scale, zero) = left.operands, weights
    b.absorb(product, left, *makers)
    return b.product(
        product.kind,
        x,
        b.transpose(w, perm) if w.data is None else constant(w.data.transpose(perm)),
        left_zero=constant(x_zero.data, x.type),
        right_zero=constant(zero.ravel().astype(w.type.numpy)) if zero.any() else None,
        left_scale=x_scale,
        right_scale=constant(scale.ravel()),
        **{name: value for name, value in product.attributes.items() if name != "precision"},
    )


def _float_filters(b: Rewriter, uses: Uses, conv: Instruction) -> Value | None:
    """A convolution that stays in floats has its filters made once."""
    is_conv = conv.kind in ("conv", "conv_transpose")
    source = uses.made_by(conv.inputs[1], "dequantize") if is_conv else None
    if source is None or any(value.data is None for value in source.operands):
        return None
    b.absorb(conv, source)
    weights, scale, zero = source.operands
    filters = b.elementwise(
        "dequantize", Type.F32, b.cast(weights, Type.I32), scale, zero, keeps_shape=1
    )
    return b.emit(conv.kind, conv.operands[0], filters, **conv.attributes)


def _is_one_number(uses: Uses, value: Value) -> bool:
    quantizer = uses.made_by(value, "dynamic_quantize")
    return value is quantizer.outputs[1] if quantizer else value.data is not None and not value.rank


def _is_per_column(product: Instruction, value: Value) -> bool:
    """Whether it is a constant that has one number, or one for each of the weights' columns."""
    weights, data = product.operands[1].data, value.data
    if weights is None or data is None or weights.ndim < 2:
        return False
    if product.kind == "matmul":
        return data.shape in ((), (1,), weights.shape[-1:])
    per_filter = (len(weights), *[1] * (weights.ndim - 2))
    return data.shape in ((), (1,), per_filter, (1, *per_filter))


def _scaled_sums(b: Rewriter, uses: Uses, last: Instruction) -> Value | None:
    """cast(product) * scale, as dynamic quantisation writes it, is a product with scales."""
    for floats, scale in either_way(last) if last.kind == "mul" else ():
        cast = uses.made_once(floats, "cast") if floats.type is Type.F32 else None
        product = cast and uses.made_once(cast.operands[0], "matmul", "conv")
        if not (cast and product) or product.outputs[0].type is not Type.I32:
            continue
        factors = uses.made_by(scale, "mul")
        for left, right in either_way(factors) if factors else [(None, scale)]:
            if (left is None or _is_one_number(uses, left)) and _is_per_column(product, right):
                b.absorb(product, cast, *filter(None, [factors]))
                operands = [*product.inputs, None, None][:4]
                scales = left, b.reshape(right, [-1])
                return b.emit_many(
                    product.kind, [*operands, *scales], [Value(Type.F32)], **product.attributes
                )[0]
    return None
