"""Folds constants, merges instructions that repeat one another, and drops dead ones."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress

from .. import _native
from ..graph import Array
from ..program import Instruction, Program, Value
from .rewrite import Settings, substitute, without_dead_code

# A result this small never counts as enlarged: shapes and lists of axes.
SMALL = 64


def simplify(program: Program, settings: Settings) -> Program:
    """The Program must have no dead code, or that would be folded too."""
    same: dict[Value, Value] = {}
    seen: dict[Hashable, Instruction] = {}
    small_constants: dict[Hashable, Value] = {}
    kept = []
    for instruction in program.instructions:
        for value in instruction.operands:
            if value.data is not None and value.data.size <= SMALL:
                key = value.type, value.data.shape, value.data.tobytes()
                if (equal := small_constants.setdefault(key, value)) is not value:
                    same[value] = equal
        substitute(instruction, same)
        if _fold(instruction):
            continue
        # The attributes go by their text, since 0.0 equals -0.0.
        signature = (
            instruction.kind,
            *instruction.inputs,
            str(instruction.attributes),
            *(v.type for v in instruction.outputs),
        )
        first = seen.setdefault(signature, instruction)
        if first is instruction or instruction.kind in ("matmul", "conv", "conv_transpose"):
            kept.append(instruction)  # products stay apart, since `f32_nodes` may name just one
        else:
            same.update(zip(instruction.outputs, first.outputs, strict=True))
    return without_dead_code(Program(program.inputs, kept))


def _fold(instruction: Instruction) -> bool:
    """Turn the results into constants, if the operands are. Invalid ones are left for the run."""
    arrays = []
    for value in instruction.operands:
        if value.data is None or instruction.kind == "output":
            return False
        arrays.append(value.data)
    # Weights stay quantised: a pass may multiply them as integers, and they are a quarter the size.
    kind = instruction.kind
    if kind in ("unpack", "spread") or (kind == "dequantize" and arrays[0].itemsize == 1):
        return False
    results = _as_view(instruction, *arrays)
    if results is None:
        outputs = [
            Instruction("output", [value], [], {"index": index})
            for index, value in enumerate(instruction.outputs)
        ]
        most = max(SMALL, sum(array.size for array in arrays))
        results = _native.evaluate(Program([], [instruction, *outputs]), most)
    if results is None:
        return False
    for value, data in zip(instruction.outputs, results, strict=True):
        value.data, value.rank = data, data.ndim
    return True


def _as_view(instruction: Instruction, data: Array, *others: Array) -> list[Array] | None:
    """A transposed or reshaped weight is packed straight from the original, with no copy."""
    perm = instruction.attributes.get("perm")
    if instruction.kind == "transpose" and perm and sorted(perm) == [*range(data.ndim)]:
        return [data.transpose(perm)]
    if instruction.kind == "reshape" and others[0].ndim == 1 and data.flags.c_contiguous:
        shape = others[0].tolist()
        if all(size > 0 or size == -1 for size in shape):  # which NumPy reads as ONNX does
            with suppress(ValueError):
                return [data.reshape(shape)]
    return None
