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


def _first_axis(mean: Instruction | None) -> int | None:
    """The negative axis from which a mean that keeps its axes runs to the end."""
    if not mean or mean.attributes["op"] != "mean" or not mean.attributes["keepdims"]:
        return None
    x, listed = mean.inputs
    if x is None or listed is None or listed.data is None or not listed.data.size:
        return None
    axes = sorted(
        axis - x.rank if axis >= 0 and x.rank else axis for axis in listed.data.ravel().tolist()
    )
    return axes[0] if axes == list(range(-len(axes), 0)) else None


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
            axis = _first_axis(mean)
            if not (root and total and mean and square and axis) or epsilon is None:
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
                and _first_axis(centre) == axis
            ):
                b.absorb(centre, centring, *members)
                return b.norm(centring.operands[0], axis, epsilon)
            b.absorb(*members)
            return b.norm(deviation, axis, epsilon, centre=False)
    return None


def _fuse_residual(b: Rewriter, uses: Uses, norm: Instruction) -> Value | None:
    add = uses.made_once(norm.inputs[0], "add") if norm.kind == "norm" else None
    if add is None or any(add.outputs[0] in op.inputs for op in norm.epilogue):
        return None
    plain = dataclasses.replace(norm, epilogue=[])
    result = b.fuse("add_norm", add.operands, [add, plain], **norm.attributes)
    b.instructions[0].epilogue = norm.epilogue
    return result
