"""Fuses matmul, any elementwise ops on the scores, softmax and matmul into one instruction."""

from __future__ import annotations

from ..program import Instruction, Program, Type, Value, scalar_for
from .chains import LONGEST_CHAIN
from .rewrite import Rewriter, Settings, Uses, rewrite, scaling


def fuse_attention(program: Program, settings: Settings) -> Program:
    return rewrite(program, _fuse)


def _nan_guard(uses: Uses, weights: Value) -> list[Instruction]:
    """The two instructions of where(is_nan(p), 0, p), if they make `weights`."""
    where = uses.made_once(weights, "where")
    test = where and uses.made_once(where.operands[0], "is_nan")
    if (
        where
        and test
        and test.operands[0] is where.operands[2]
        and scalar_for(where.operands[1], where.operands[2]) == 0
    ):
        return [test, where]
    return []


def _multiplies_activations(instruction: Instruction) -> bool:
    right = instruction.operands[1] if instruction.kind == "matmul" else None
    return right is not None and right.type is Type.F32 and right.data is None


def _path_from_product(uses: Uses, scores: Value, room: int) -> list[Instruction] | None:
    """A product of two activations, then the elementwise instructions that lead to `scores`."""
    pending: list[tuple[Value, list[Instruction]]] = [(scores, [])]
    for value, after in pending:
        producer = uses.producers.get(value)
        if producer is None or len(uses.readers[value]) > 1 or value.type is not Type.F32:
            continue
        if _multiplies_activations(producer):
            return [producer, *after]
        if producer.is_elementwise and len(after) < room:
            pending += [
                (operand, [producer, *after]) for operand in dict.fromkeys(producer.operands)
            ]
    return None


def _fuse(b: Rewriter, uses: Uses, second: Instruction) -> Value | None:
    if not _multiplies_activations(second) or "matrices_only" in second.attributes:
        return None
    weights, values = second.operands
    guard = _nan_guard(uses, weights)
    softmax = uses.made_by(guard[0].operands[0] if guard else weights, "softmax")
    if softmax is None or "logarithm" in softmax.attributes or values is weights:
        return None
    axis, rank = softmax.attributes["axis"], softmax.outputs[0].rank
    path = _path_from_product(uses, softmax.operands[0], LONGEST_CHAIN)
    if path is None or (axis != -1 and rank is not None and axis != rank - 1):
        return None
    first, *inner = path
    plain = [*path, softmax, *guard, second]
    if (
        not uses.is_closed(plain, second)
        or first.attributes != second.attributes
        or "exact" in first.attributes
        or any(values in one.outputs for one in plain)
    ):
        return None

    scale, (q, k), scores = _gather_scale(b, uses, first, inner)
    b.absorb(first)
    scaled = b.scale(q, scale)
    b.emit_many("matmul", [scaled, k], [scores], **first.attributes)
    attributes = {"scale": scale, "axis": axis, "zeroes_nan": bool(guard) or None}
    return b.fuse(
        "attention",
        [q, k, values],
        [*inner, softmax, *guard, second],
        **attributes,
        **first.attributes,
    )


def _gather_scale(
    b: Rewriter, uses: Uses, product: Instruction, score_ops: list[Instruction]
) -> tuple[float, list[Value], Value]:
    """Every constant factor on Q, on K or on the scores, as one; Q and K without it; and the scores
    with it. The ops that scaled the scores are taken out of `score_ops`."""
    scale, operands, scores = 1.0, [], product.outputs[0]
    for operand in product.operands:
        scaler = uses.made_once(operand, "mul", "div")
        if scaler and (scaled := scaling(scaler)) and product.operands.count(operand) == 1:
            operand, scale = scaled[0], scale * scaled[1]
            b.absorb(scaler)
        operands.append(operand)
    while score_ops and (scaled := scaling(score_ops[0])) and scaled[0] is scores:
        b.absorb(score_ops[0])
        scale, scores = scale * scaled[1], score_ops.pop(0).outputs[0]
    return scale, operands, scores
