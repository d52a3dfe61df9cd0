"""What the passes share: who makes and reads each value, and the loop that applies a rule."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, cast

from ..builder import Builder
from ..program import Instruction, Program, Value, origins_of, scalar_for


class Settings(NamedTuple):
    fusion: bool = True
    precision: str = "f32"
    f32_nodes: Sequence[str] = ()
    # The products by quantised weights that round their activations, and in what blocks.
    rounding_nodes: Mapping[str, int] = MappingProxyType({})


class Uses:
    @staticmethod
    def of(program: Program) -> Uses:
        """Worked out once, since a pass that changes a Program returns another."""
        if program.uses is None:
            program.uses = Uses(program)
        return cast(Uses, program.uses)

    def __init__(self, program: Program) -> None:
        self.producers: dict[Value, Instruction] = {}
        self.readers: defaultdict[Value, list[Instruction]] = defaultdict(list)
        for instruction in program.instructions:
            for value in dict.fromkeys(instruction.reads()):
                self.readers[value].append(instruction)
            for value in instruction.results:
                self.producers[value] = instruction

    def made_by(self, value: Value | None, *kinds: str) -> Instruction | None:
        """The instruction that makes the value, if it is of one of these kinds."""
        producer = self.producers.get(value) if value else None
        return producer if producer and producer.kind in kinds else None

    def made_once(self, value: Value | None, *kinds: str) -> Instruction | None:
        """The same, if also only one instruction reads the value."""
        return self.made_by(value, *kinds) if value and len(self.readers[value]) == 1 else None

    def only_reader(self, value: Value) -> Instruction | None:
        readers = self.readers[value]
        return readers[0] if len(readers) == 1 else None

    def is_closed(self, members: Sequence[Instruction], last: Instruction) -> bool:
        """Whether nothing else reads what these make, apart from the last one's result."""
        inside = {*members, last}
        values = (value for one in members if one is not last for value in one.outputs)
        return all(inside.issuperset(self.readers[value]) for value in values)


def either_way(instruction: Instruction) -> list[tuple[Value, Value]]:
    """The operands of an op that commutes, in both orders."""
    a, b = instruction.operands
    return [(a, b), (b, a)]


def scaling(instruction: Instruction | None) -> tuple[Value, float] | None:
    """The value and the factor, if the instruction multiplies or divides by one finite number."""
    if instruction is None or instruction.kind not in ("mul", "div"):
        return None
    for x, other in either_way(instruction)[: 2 if instruction.kind == "mul" else 1]:
        number = scalar_for(other, x)
        if number and x.data is None and 1e-30 < abs(number) < 1e30:
            return x, number if instruction.kind == "mul" else 1 / number
    return None


class Rewriter(Builder):
    """Builds the replacement of one instruction, which stands for the same nodes."""

    def absorb(self, *instructions: Instruction) -> None:
        """Stand for the nodes of these too. The first is the one that errors name."""
        self.origins = tuple(dict.fromkeys((*origins_of(instructions), *self.origins)))

    def fuse(
        self, kind: str, inputs: Sequence[Value], rest: Sequence[Instruction], **attributes: Any
    ) -> Value:
        """A fused instruction, whose body is all that has been emitted and then `rest`."""
        body, self.instructions = [*self.instructions, *rest], []
        (result,) = self.emit_many(kind, inputs, list(body[-1].outputs), **attributes)
        self.instructions[0].body = body
        return result


# Returns the value that replaces the instruction's first result, or None to leave it.
Rule = Callable[[Rewriter, Uses, Instruction], Value | None]


def rewrite(program: Program, *rules: Rule) -> Program:
    """Apply each rule to each instruction in turn. A rule sees what it has made of earlier ones."""
    for rule in rules:
        program = _apply(program, rule, Uses.of(program))
    return program


def _apply(program: Program, rule: Rule, uses: Uses) -> Program:
    result: list[Instruction] = []
    b, changed = Rewriter(), False
    for instruction in program.instructions:
        b.instructions, b.origins = [], instruction.origins
        if (replacement := rule(b, uses, instruction)) is None:
            result.append(instruction)
            continue
        changed = True
        old = instruction.outputs[0]
        if b.instructions and b.instructions[-1].outputs[0] is replacement:
            b.instructions[-1].outputs[0] = old
        else:
            for reader in uses.readers[old]:
                substitute(reader, {old: replacement})
            uses.readers[replacement] += uses.readers.pop(old)
        for made in b.instructions:
            uses.producers.update(dict.fromkeys(made.outputs, made))
            for value in dict.fromkeys(made.reads()):
                readers = uses.readers[value]
                if len(readers) < 8 and instruction in readers:  # long lists never count as one
                    readers.remove(instruction)
                readers.append(made)
        result += b.instructions
    return without_dead_code(Program(program.inputs, result)) if changed else program


def substitute(instruction: Instruction, replacements: dict[Value, Value]) -> None:
    if not replacements.keys().isdisjoint(instruction.inputs):
        instruction.inputs = [one and replacements.get(one, one) for one in instruction.inputs]
    for nested in (*instruction.body, *instruction.epilogue):
        substitute(nested, replacements)


def without_dead_code(program: Program) -> Program:
    needed: set[Value] = set()
    kept = []
    for instruction in reversed(program.instructions):
        if instruction.kind == "output" or not needed.isdisjoint(instruction.results):
            needed.update(instruction.reads())
            kept.append(instruction)
    return Program(program.inputs, kept[::-1])
