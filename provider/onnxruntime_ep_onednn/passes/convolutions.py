"""Turns a transposed convolution with unit strides into a plain one, whose taps are reversed."""

from __future__ import annotations

import numpy as np

from ..graph import Array
from ..program import Instruction, Program, Value, constant
from .rewrite import Rewriter, Settings, Uses, rewrite

# Fewer filters in a group leave a plain convolution's vectors partly empty.
LEAST_FILTERS = 16
NOT_CARRIED_OVER = ("auto_pad", "output_shape")


def untranspose_convolutions(program: Program, settings: Settings) -> Program:
    if not any(one.kind == "conv_transpose" for one in program.instructions):
        return program
    return rewrite(program, _as_plain)


def _as_plain(b: Rewriter, uses: Uses, instruction: Instruction) -> Value | None:
    if instruction.kind != "conv_transpose":
        return None
    (x, weights), attributes = instruction.operands, dict(instruction.attributes)
    filters, groups = weights.data, attributes.get("group", 1)
    if filters is None or filters.ndim < 3 or filters.shape[1] < LEAST_FILTERS:
        return None
    if groups < 1 or len(filters) % groups or any(name in attributes for name in NOT_CARRIED_OVER):
        return None
    if set(attributes.get("strides", [1])) != {1} or any(attributes.pop("output_padding", ())):
        return None
    pads = _plain_pads(instruction, filters.shape[2:])
    # The pads are multiplied too, and zero times infinity is NaN.
    if pads is None or not np.isfinite(filters).all():
        return None
    attributes["pads"] = pads
    plain = constant(_reversed(filters, groups))
    return b.emit("conv", x, plain, rank=instruction.outputs[0].rank, **attributes)


def _plain_pads(instruction: Instruction, kernel: tuple[int, ...]) -> tuple[int, ...] | None:
    dilations = instruction.attributes.get("dilations", [1] * len(kernel))
    cuts = instruction.attributes.get("pads", [0] * 2 * len(kernel))
    if len(dilations) != len(kernel) or len(cuts) != 2 * len(kernel):
        return None
    reaches = [(size - 1) * step for size, step in zip(kernel, dilations, strict=True)] * 2
    pads = tuple(reach - cut for reach, cut in zip(reaches, cuts, strict=True))
    return pads if min(*pads, *cuts) >= 0 and max(pads) < 2**31 else None


def _reversed(filters: Array, groups: int) -> Array:
    """[inputs, outputs of a group, taps...] as [outputs, inputs of a group, reversed taps...]."""
    inputs, outputs, *kernel = filters.shape
    grouped = filters.reshape(groups, inputs // groups, outputs, int(np.prod(kernel)))
    turned = np.ascontiguousarray(grouped[..., ::-1].swapaxes(1, 2))
    return turned.reshape(groups * outputs, inputs // groups, *kernel)
