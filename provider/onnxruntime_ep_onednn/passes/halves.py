"""Moves 16-bit floats as they are, where a partition would widen them only to narrow them again."""

from __future__ import annotations

from ..builder import HALVES
from ..program import Instruction, Program, Type, Value
from .rewrite import Rewriter, Settings, Uses, rewrite

# Each of these only moves the elements of its first operand, and concat those of all.
MOVES = (
    "concat",
    "expand",
    "reshape",
    "slice",
    "split_heads",
    "squeeze",
    "tile",
    "transpose",
    "unsqueeze",
)
MOST_MOVES = 8  # in a row, which bounds the recursion


def move_halves(program: Program, settings: Settings) -> Program:
    return rewrite(program, _move_narrow)


def _move_narrow(b: Rewriter, uses: Uses, cast: Instruction) -> Value | None:
    if cast.kind != "cast" or cast.outputs[0].type not in HALVES:
        return None
    return _narrow(b, uses, cast.operands[0], cast.outputs[0].type, 0)


def _narrow(b: Rewriter, uses: Uses, wide: Value, type: Type, depth: int) -> Value | None:
    """The same value in `type`, if it is only moved from tensors of that type."""
    if widening := uses.made_by(wide, "cast"):
        return widening.operands[0] if widening.operands[0].type is type else None
    if depth == MOST_MOVES or (move := uses.made_once(wide, *MOVES)) is None:
        return None
    if move.kind == "split_heads" and len(move.operands) > 1:  # it adds a bias
        return None
    moved = move.operands if move.kind == "concat" else move.operands[:1]
    first, *others = (_narrow(b, uses, part, type, depth + 1) for part in moved)
    if first is None or not all(others):
        return None
    b.absorb(move)
    rest = move.inputs[len(moved) :]
    return b.emit(move.kind, first, *others, *rest, rank=wide.rank, **move.attributes)
