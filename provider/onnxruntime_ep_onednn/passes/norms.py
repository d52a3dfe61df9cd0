"""Finds LayerNormalization and RMSNormalization spelt out, and the residual before a norm."""

from __future__ import annotations

import dataclasses

from ..program import Instruction, Program, Type, Value, scalar_for
from .rewrite import Rewriter, Settings, Uses, either_way, rewrite


def fuse_norms(program: Program, settings: Settings) -> Program:
    return rewrite(program, _fuse_norm)


def fuse_residuals(program: Program, settings: Settings) -> Program:
    """For the adds that no product has taken into its epilogue."""
    return rewrite(program, _fuse_residual)


def _axes(mean: Instruction | None) -> tuple[int, ...]:
    """The constant axes of a mean that keeps them, or none if it is anything else."""
    if not mean or mean.attributes["op"] != "mean" or not mean.attributes["keepdims"]:
        return ()
    x, listed = mean.inputs
    if x is None or listed is None or listed.data is None:
        return ()
    axes = listed.data.ravel().tolist()
    rank = x.rank or 0
    return tuple(sorted(axis - rank if 0 <= axis < rank else axis for axis in axes))


def _divisions(uses: Uses, last: Instruction) -> list[tuple[Value, Value, list[Instruction]]]:
    """The ways to read an instruction as numerator / denominator, with what else that takes."""
    if last.kind == "div":
        return [(last.operands[0], last.operands[1], [])]
    found = []
    for numerator, factor in either_way(last) if last.kind == "mul" else ():
        inverse = uses.made_once(factor, "div")
        if inverse and scalar_for(inverse.operands[0], inverse.operands[1]) == 1:
            found.append((numerator, inverse.operands[1], [inverse]))
    return found


def _fuse_norm(b: Rewriter, uses: Uses, last: Instruction) -> Value | None:
    for deviation, denominator, members in _divisions(uses, last):
        root = uses.made_once(denominator, "sqrt")
        total = root and uses.made_once(root.operands[0], "add")
        for variance, small in either_way(total) if total else ():
            mean, epsilon = uses.made_once(variance, "reduce"), scalar_for(small, variance)
            square = mean and uses.made_once(mean.operands[0], "mul")
            axes = _axes(mean)
            if not (root and total and mean and square and axes) or epsilon is None:
                continue
            if square.operands != [deviation] * 2 or deviation.type is not Type.F32:
                continue
            members += [mean, square, total, root]
            centring = uses.made_by(deviation, "sub")
            centre = centring and uses.made_by(centring.operands[1], "reduce")
            if (
                centring
                and centre
                and centre.operands[0] is centring.operands[0]
                and _axes(centre) == axes
            ):
                b.absorb(centre, centring, *members)
                return b.norm(centring.operands[0], axes, epsilon)
            b.absorb(*members)
            return b.norm(deviation, axes, epsilon, centre=False)
    return None


def _fuse_residual(b: Rewriter, uses: Uses, norm: Instruction) -> Value | None:
    add = uses.made_once(norm.inputs[0], "add") if norm.kind == "norm" else None
    if add is None or any(add.outputs[0] in op.inputs for op in norm.epilogue):
        return None
    plain = dataclasses.replace(norm, epilogue=[])
    result = b.fuse("add_norm", add.operands, [add, plain], **norm.attributes)
    b.instructions[0].epilogue = norm.epilogue
    return result
