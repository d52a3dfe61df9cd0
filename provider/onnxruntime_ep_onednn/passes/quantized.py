"""Turns dequantize, a float op and quantize into arithmetic on 8-bit tensors."""

from __future__ import annotations

from ..graph import Array
from ..ops.registry import BYTES
from ..program import Instruction, Program, Type, Value, constant
from .rewrite import Rewriter, Rule, Settings, Uses, either_way, rewrite
from .simplify import simplify

# These move or pick elements of their first input, so they commute with quantisation.
MOVES = ("flatten", "pool", "reshape", "slice", "squeeze", "transpose", "unsqueeze", "concat")


def _apply(program: Program, settings: Settings, *rules: Rule) -> Program:
    if not any(value.type in BYTES for one in program.instructions for value in one.operands):
        return program
    for rule in rules:
        if (rewritten := rewrite(program, rule)) is not program:
            program = simplify(rewritten, settings)
    return program


def keep_tensors_quantized(program: Program, settings: Settings) -> Program:
    return _apply(program, settings, _unsigned, _move_bytes, _cancel)


def multiply_integers(program: Program, settings: Settings) -> Program:
    return _apply(program, settings, _integer_product, _scaled_sums, _float_filters)


def add_integers(program: Program, settings: Settings) -> Program:
    return _apply(program, settings, _add_quantized)


def _per_tensor(instruction: Instruction | None) -> tuple[float, int] | None:
    """The scale and zero point of a quantize or dequantize, if each is one constant number."""
    if instruction is None:
        return None
    _, scale, zero = instruction.operands
    if (
        scale.scalar is None
        or zero.scalar is None
        or scale.rank
        or zero.rank
        or not scale.scalar > 0
    ):
        return None
    return scale.scalar, int(zero.scalar)


def _unsigned(b: Rewriter, uses: Uses, last: Instruction) -> Value | None:
    """An int8 tensor between a quantize and a dequantize becomes uint8, which products take."""
    first = uses.made_by(last.inputs[0], "quantize") if last.kind == "dequantize" else None
    if first is None or first.outputs[0].type is not Type.I8:
        return None
    own, b.origins = b.origins, first.origins
    x, scale, zero = first.operands
    shifted = b.elementwise("quantize", Type.U8, x, scale, b.add(zero, 128), keeps_shape=1)
    b.origins = own
    _, scale, zero = last.operands
    return b.elementwise("dequantize", Type.F32, shifted, scale, b.add(zero, 128), keeps_shape=1)


def _move_bytes(b: Rewriter, uses: Uses, last: Instruction) -> Value | None:
    """quantize(move(dequantize(x))) becomes move(quantize(dequantize(x)))."""
    move = uses.made_once(last.inputs[0], *MOVES) if last.kind == "quantize" else None
    if move is None or not _per_tensor(last) or move.attributes.get("op") == "average":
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
        first.operands[0]
        if _per_tensor(first) and _per_tensor(first) == _per_tensor(last)
        else None
    )


def _weights(uses: Uses, value: Value) -> tuple[list[Instruction], list[Array]] | None:
    """What makes a constant 8-bit weight; and it, its scale and its zero point, all of one rank."""
    transpose = uses.made_by(value, "transpose")
    source = uses.made_by(transpose.operands[0] if transpose else value, "dequantize")
    arrays = [v.data for v in source.operands if v.data is not None] if source else []
    if source is None or len(arrays) < 3 or source.operands[0].type not in BYTES:
        return None
    rank = arrays[0].ndim
    perm = transpose.attributes.get("perm", ()) if transpose else tuple(range(rank))
    if sorted(perm) != [*range(rank)] or max(array.ndim for array in arrays) > rank:
        return None
    aligned = [array.reshape((1,) * (rank - array.ndim) + array.shape) for array in arrays]
    return [source, *filter(None, [transpose])], [array.transpose(perm) for array in aligned]


def _integer_product(b: Rewriter, uses: Uses, product: Instruction) -> Value | None:
    if product.kind not in ("conv", "matmul"):
        return None
    left = uses.made_by(product.inputs[0], "dequantize")
    found = _weights(uses, product.operands[1])
    if not (left and found and _per_tensor(left)) or left.operands[0].type not in BYTES:
        return None
    (x, x_scale, x_zero), (makers, (w, scale, zero)) = left.operands, found
    is_conv, rank = product.kind == "conv", product.outputs[0].rank
    if w.ndim != (rank if is_conv else 2):
        return None
    channel_axis = 0 if is_conv else 1
    for array in (scale, zero):  # each must be one number, or one for each output channel
        if array.size != 1 and not array.size == array.shape[channel_axis] == w.shape[channel_axis]:
            return None

    b.absorb(product, left, *makers)
    return b.product(
        product.kind,
        x,
        constant(w),
        left_zero=b.cast(x_zero, x.type),
        right_zero=constant(zero.ravel().astype(w.dtype)) if zero.any() else None,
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


def _add_quantized(b: Rewriter, uses: Uses, last: Instruction) -> Value | None:
    """A residual add of two uint8 tensors into a third."""
    add = uses.made_once(last.inputs[0], "add") if last.kind == "quantize" else None
    sides = [side for v in add.operands if (side := uses.made_by(v, "dequantize"))] if add else []
    scalings = [found for one in (*sides, last) if (found := _per_tensor(one))] if add else []
    if not add or len(scalings) < 3 or "keeps_shape" in add.attributes:
        return None
    operands = [side.operands[0] for side in sides]
    if any(value.type is not Type.U8 for value in (*operands, *last.outputs)):
        return None
    (left, left_zero), (right, right_zero), (step, zero) = scalings
    shift = constant(zero - (left * left_zero + right * right_zero) / step, Type.F32)
    b.absorb(add, *sides)
    return b.elementwise(
        "add_quantized", Type.U8, *operands, shift, alpha=left / step, beta=right / step
    )
