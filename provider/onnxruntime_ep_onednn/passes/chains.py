"""Groups elementwise instructions into one pass over memory, as a kernel's epilogue if it can."""

from __future__ import annotations

from dataclasses import dataclass

from ..program import WITH_EPILOGUE, Instruction, Program, Value, origins_of
from .rewrite import Settings, Uses

# With four operands each, so many ops still fit the kernel's table of 128 slots.
LONGEST_CHAIN = 24


@dataclass(slots=True, eq=False)
class Group:
    ops: list[Instruction]  # the last one first: only its result is read from outside
    anchor: Instruction | None = None  # the kernel that they follow


def fuse_chains(program: Program, settings: Settings) -> Program:
    grouping = Grouping(Uses.of(program))
    for instruction in reversed(program.instructions):
        if instruction.is_elementwise:
            grouping.add_op(instruction)
        elif instruction.kind in WITH_EPILOGUE:
            grouping.add_kernel(instruction)

    result = []
    for instruction in program.instructions:
        if (group := grouping.groups.get(instruction)) is None:
            result.append(instruction)
        elif instruction is group.ops[0]:  # by then, all that the group reads has been made
            result.append(_fused(group))
    return Program(program.inputs, result)


class Grouping:
    """Takes a Program's instructions from the last to the first, so readers come before makers."""

    def __init__(self, uses: Uses) -> None:
        self.uses = uses
        self.groups: dict[Instruction, Group] = {}

    def add_op(self, op: Instruction) -> None:
        group = self._sole_reading_group(op)
        if group is None or len(group.ops) == LONGEST_CHAIN:
            group = Group([])
        group.ops.append(op)
        self.groups[op] = group

    def add_kernel(self, kernel: Instruction) -> None:
        group = self._sole_reading_group(kernel)
        if group and group.anchor:
            group = self._split_off(group, kernel)
        if group:
            group.anchor = kernel
            self.groups[kernel] = group

    def _sole_reading_group(self, instruction: Instruction) -> Group | None:
        """The group whose ops, and nothing else, read the instruction's result."""
        readers = self.uses.readers[instruction.outputs[0]]
        reading = {self.groups[one] if one.is_elementwise else None for one in readers}
        return reading.pop() if len(reading) == 1 else None

    def _split_off(self, group: Group, kernel: Instruction) -> Group | None:
        """Where two kernels meet, the ops that the earlier shares with constants alone."""
        ops: list[Instruction] = []
        value = kernel.outputs[0]
        while (op := self.uses.only_reader(value)) and op is not group.ops[0]:
            if not all(other is value or other.data is not None for other in op.operands):
                break
            ops.append(op)
            value = op.outputs[0]
        if not ops:
            return None
        group.ops = [op for op in group.ops if op not in ops]
        own = Group(ops[::-1])
        self.groups.update(dict.fromkeys(ops, own))
        return own


def _fused(group: Group) -> Instruction:
    ops = group.ops[::-1]
    if group.anchor:
        group.anchor.epilogue = _following_first(ops, group.anchor.outputs[0])
        return group.anchor
    if len(ops) == 1:
        return ops[0]
    return Instruction("chain", [], list(ops[-1].outputs), {}, origins_of(ops), body=ops)


def _following_first(ops: list[Instruction], source: Value) -> list[Instruction]:
    """With the ops that need only the kernel's result first, where it finds its bias and clip."""
    unmade = {op.outputs[0] for op in ops}
    front = []
    for op in ops:
        if source in op.inputs and unmade.isdisjoint(op.operands):
            front.append(op)
            source = op.outputs[0]
            unmade.remove(source)
    return front + [op for op in ops if op not in front]
