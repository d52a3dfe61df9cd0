"""A Program: a flat list of instructions over values, generic in shape, and its text form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from . import _native
from .graph import Array
from .text import printable


class Type(IntEnum):
    """The element types that a value can have, numbered as in ONNX."""

    F32 = 1
    U8 = 2
    I8 = 3
    U16 = 4
    I16 = 5
    I32 = 6
    I64 = 7
    BOOL = 9
    F16 = 10
    F64 = 11
    U32 = 12
    U64 = 13
    BF16 = 16

    @property
    def numpy(self) -> np.dtype[Any]:
        """NumPy has no bfloat16, whose bits are therefore held as uint16."""
        return _DTYPES[self]

    def __str__(self) -> str:
        return self.name.lower()


_DTYPES: dict[Type, np.dtype[Any]] = {Type.BOOL: np.dtype(bool), Type.BF16: np.dtype(np.uint16)}
_DTYPES |= {
    type: np.dtype(f"{type.name[0].lower()}{int(type.name[1:]) // 8}")
    for type in Type
    if type not in _DTYPES
}
TYPE_OF_DTYPE = {type.numpy: type for type in Type if type is not Type.BF16}


@dataclass(slots=True, eq=False)
class Value:
    """A tensor that an instruction reads or makes."""

    type: Type
    rank: int | None = None  # as the instructions prove it. What a model declares may be stale
    data: Array | None = field(default=None, repr=False)  # a constant's contents
    name: str = ""  # of the ONNX tensor that it is, if any
    has_axes: bool = False  # it is proven to be no scalar, although its rank may be unknown
    # Of a constant matrix of f32 that has no `data`. They lie side by side, and packing joins them.
    parts: tuple[Array, ...] = field(default=(), repr=False)

    @property
    def least_rank(self) -> int:
        return self.rank or int(self.has_axes)

    @property
    def scalar(self) -> float | None:
        """The one number of a constant that holds one."""
        return float(self.data.item()) if self.data is not None and self.data.size == 1 else None


def constant(data: Any, type: Type | None = None) -> Value:
    array = np.asarray(data, type.numpy if type else None)
    return Value(type or TYPE_OF_DTYPE[array.dtype], array.ndim, array)


def scalar_for(value: Value, other: Value) -> float | None:
    """The number in `value`, if broadcasting it cannot change the shape of `other`."""
    return value.scalar if value.least_rank <= other.least_rank else None


class Origin(NamedTuple):
    """An ONNX node."""

    name: str
    op_type: str


Attribute = int | float | str | tuple[int, ...]

ELEMENTWISE = frozenset(kind.name for kind in _native.signatures() if kind.elementwise)
WITH_EPILOGUE = frozenset(kind.name for kind in _native.signatures() if kind.takes_epilogue)


@dataclass(slots=True, eq=False)
class Instruction:
    """docs/instructions.md says what each kind's inputs and attributes mean."""

    kind: str
    inputs: list[Value | None]
    outputs: list[Value]
    attributes: dict[str, Any] = field(default_factory=dict)  # each is an Attribute
    origins: tuple[Origin, ...] = ()  # the first is the one that an error names
    # Elementwise instructions on the first output, of which only the last result is kept.
    epilogue: list[Instruction] = field(default_factory=list)
    # What a fused instruction means, and what runs where the fusion does not fit the shapes.
    body: list[Instruction] = field(default_factory=list)

    @property
    def is_elementwise(self) -> bool:
        return self.kind in ELEMENTWISE

    @property
    def operands(self) -> list[Value]:
        return [*filter(None, self.inputs)]

    @property
    def results(self) -> list[Value]:
        """The values that later instructions can read."""
        return self.epilogue[-1].outputs if self.epilogue else self.outputs

    @property
    def label(self) -> str:
        name, op_type = self.origins[0] if self.origins else ("", self.kind)
        return f"node '{printable(name)}' ({op_type})"

    def walk(self) -> Iterator[Instruction]:
        """Itself and every instruction inside it."""
        yield self
        for nested in (*self.body, *self.epilogue):
            yield from nested.walk()

    def reads(self) -> list[Value]:
        """The values from outside that it or any instruction inside it reads."""
        if not (self.epilogue or self.body):
            return self.operands
        members = list(self.walk())
        made = {value for member in members for value in member.outputs}
        return [value for member in members for value in member.operands if value not in made]

    def all_origins(self) -> tuple[Origin, ...]:
        return origins_of(self.walk())


def origins_of(instructions: Iterable[Instruction]) -> tuple[Origin, ...]:
    return tuple(dict.fromkeys(origin for one in instructions for origin in one.origins))


@dataclass(slots=True)
class Program:
    """It ends with one `output` instruction for each of its outputs."""

    inputs: list[Value]
    instructions: list[Instruction]
    uses: object = field(default=None, init=False, repr=False)  # kept from pass to pass

    def lines(self) -> list[str]:
        """One for each instruction."""
        printer = _Printer(self.inputs)
        return [printer.instruction(instruction) for instruction in self.instructions]

    def describe(self) -> list[tuple[str, str, list[str], list[str]]]:
        """Each instruction's kind and line, the nodes that it came from, and their tensors."""
        return [
            (
                one.kind,
                line,
                [origin.name for origin in one.all_origins()],
                [value.name for value in one.results if value.name],
            )
            for one, line in zip(self.instructions, self.lines(), strict=True)
        ]

    def __str__(self) -> str:
        inputs = ", ".join(f"%{i}: {value.type!s}" for i, value in enumerate(self.inputs))
        return "\n  ".join([f"program({inputs})", *self.lines()])


class _Printer:
    LONGEST_SHOWN = 6
    LONGEST_LIST = 32

    def __init__(self, inputs: list[Value]) -> None:
        self.numbers = {value: number for number, value in enumerate(inputs)}

    def value(self, value: Value | None) -> str:
        if value is None:
            return "_"
        if value.parts:
            return f"{value.type!s}{[len(value.parts[0]), sum(p.shape[1] for p in value.parts)]}"
        if value.data is None:
            return f"%{self.numbers.setdefault(value, len(self.numbers))}"
        if value.data.size > self.LONGEST_SHOWN or value.data.ndim > 1:
            return f"{value.type!s}{list(value.data.shape)}"
        numbers = ", ".join(map(str, value.data.flat))
        return f"[{numbers}]" if value.data.ndim else numbers

    def attribute(self, value: Attribute) -> str:
        if isinstance(value, tuple) and len(value) > self.LONGEST_LIST:
            return f"({len(value)} numbers)"
        return f"{value:g}" if isinstance(value, float) else printable(str(value))

    def instruction(self, instruction: Instruction) -> str:
        arguments = [self.value(value) for value in instruction.inputs]
        arguments += [
            f"{name}={self.attribute(value)}" for name, value in instruction.attributes.items()
        ]
        text = f"{instruction.kind}({', '.join(arguments)})"
        if instruction.outputs:
            outputs = ", ".join(f"{self.value(v)}: {v.type!s}" for v in instruction.outputs)
            text = f"{outputs} = {text}"
        for word, nested in (("as", instruction.body), ("then", instruction.epilogue)):
            if nested:
                text += f" {word} {{{'; '.join(map(self.instruction, nested))}}}"
        return text
