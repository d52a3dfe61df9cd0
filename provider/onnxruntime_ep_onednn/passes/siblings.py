"""Makes Q, K and V in one product: merges matmuls that read the same rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from ..builder import Builder
from ..graph import Array
from ..program import Instruction, Program, Type, Value, constant, origins_of
from .rewrite import Settings, Uses, either_way

# Merging all the layers that read an encoder's output would keep all their results alive at once.
MOST_MERGED = 3


@dataclass(slots=True)
class Projection:
    instructions: list[Instruction]  # the matmul, then perhaps the add of its bias
    weights: Array
    bias: Array


def _projection(uses: Uses, product: Instruction) -> Projection | None:
    """A product with weights of its own, whose heads are split next, so it has no epilogue."""
    if product.kind != "matmul":
        return None
    right = product.operands[1]
    if (
        right.data is None
        or right.rank != 2
        or right.type is not Type.F32
        or len(uses.readers[right]) > 1
    ):
        return None
    found = Projection([product], right.data, np.zeros(right.data.shape[1], np.float32))
    add = uses.only_reader(product.outputs[0])
    for _, bias in either_way(add) if add and add.kind == "add" else ():
        if add and bias.data is not None and bias.data.shape == found.bias.shape:
            found.instructions.append(add)
            found.bias = bias.data
    readers = {reader.kind for reader in uses.readers[found.instructions[-1].outputs[0]]}
    return found if "reshape" in readers and readers <= {"reshape", "shape"} else None


def _merge(b: Builder, group: list[Projection]) -> None:
    first = group[0].instructions[0]
    b.origins = origins_of(one for member in group for one in member.instructions)
    weights = Value(Type.F32, 2, parts=tuple(member.weights for member in group))
    merged = b.matmul(first.operands[0], weights, **first.attributes)
    if any(len(member.instructions) > 1 for member in group):
        merged = b.add(merged, constant(np.concatenate([member.bias for member in group])))
    sizes = b.integers([member.bias.size for member in group])
    results: list[Value] = [member.instructions[-1].outputs[0] for member in group]
    b.emit_many("split", [merged, sizes], results, axis=-1)


def merge_siblings(program: Program, settings: Settings) -> Program:
    uses = Uses.of(program)
    alike: defaultdict[Hashable, list[Projection]] = defaultdict(list)
    for instruction in program.instructions:
        if found := _projection(uses, instruction):
            alike[instruction.inputs[0], len(found.weights), str(instruction.attributes)].append(
                found
            )

    replacements: dict[Instruction, list[Instruction]] = {}
    for members in alike.values():
        for start in range(0, len(members) - 1, MOST_MERGED):
            group, b = members[start : start + MOST_MERGED], Builder()
            _merge(b, group)
            replacements.update((one, []) for member in group for one in member.instructions)
            replacements[group[0].instructions[0]] = b.instructions
    if not replacements:
        return program
    merged = [new for one in program.instructions for new in replacements.get(one, [one])]
    return Program(program.inputs, merged)
