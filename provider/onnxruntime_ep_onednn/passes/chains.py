"""Groups elementwise instructions into one pass over memory, as a kernel's epilogue if it can."""

from __future__ import annotations

from dataclasses import dataclass

from ..program import Instruction, Program, Type, Value, origins_of
from .rewrite import Rewriter, Settings, Uses, rewrite
from .verify import WITH_EPILOGUE

# With four operands each, so many ops still fit the kernel's table of 128 slots.
LONGEST_CHAIN = 24


@dataclass(slots=True, eq=False)
class Group:
    ops: list[Instruction]  # the last one first: only its result is read from outside
    anchor: Instruction | None = None  # the kernel that they follow


def fuse_chains(program: Program, settings: Settings) -> Program:
    program = rewrite(program, settings, _add_and_clip)
    uses = Uses(program)
    groups: dict[Instruction, Group] = {}
    for instruction in reversed(program.instructions):
        if instruction.kind != "elementwise" and instruction.kind not in WITH_EPILOGUE:
            continue
        reading = {
            groups.get(r) if r.kind == "elementwise" else None
            for r in uses.readers[instruction.outputs[0]]
        }
        group = reading.pop() if len(reading) == 1 else None
        if instruction.kind != "elementwise":
            if group and not group.anchor:
                group.anchor, groups[instruction] = instruction, group
            elif group and (own := _split_off(group, uses, instruction)):
                groups.update(dict.fromkeys([instruction, *own.ops], own))
        elif group and len(group.ops) < LONGEST_CHAIN:
            group.ops.append(instruction)
            groups[instruction] = group
        else:
            groups[instruction] = Group([instruction])

    result = []
    for instruction in program.instructions:
        if (own := groups.get(instruction)) is None:
            result.append(instruction)
        elif instruction is own.ops[0]:
            result.append(_fused(own))
    return Program(program.inputs, result)


def _split_off(group: Group, uses: Uses, anchor: Instruction) -> Group | None:
    """Where two kernels meet, give the earlier the ops that it shares with constants alone."""
    ops: list[Instruction] = []
    value = anchor.outputs[0]
    while (op := uses.only_reader(value)) and op is not group.ops[0]:
        if not all(other is value or other.data is not None for other in op.operands):
            break
        ops.append(op)
        value = op.outputs[0]
    group.ops = [op for op in group.ops if op not in ops]
    return Group(ops[::-1], anchor) if ops else None


def _fused(group: Group) -> Instruction:
    ops = group.ops[::-1]
    if group.anchor:
        group.anchor.epilogue = _following_first(ops, group.anchor.outputs[0])
        return group.anchor
    if len(ops) == 1:
        return ops[0]
    return Instruction("chain", [], list(ops[-1].outputs), {}, origins_of(ops), inner=ops)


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


def _add_and_clip(b: Rewriter, uses: Uses, clip: Instruction) -> Value | None:
    """A residual and its Relu as one op. An add of a constant may be a bias, and stays apart."""
    add = uses.made_once(clip.inputs[0], "add") if clip.op == "clip" else None
    if (
        add is None
        or "keeps_shape" in add.attributes
        or any(v.data is not None for v in add.operands)
    ):
        return None
    b.absorb(add)
    return b.elementwise(
        "add_clip",
        Type.F32,
        *add.operands,
        alpha=clip.attributes["alpha"],
        beta=clip.attributes["beta"],
    )
