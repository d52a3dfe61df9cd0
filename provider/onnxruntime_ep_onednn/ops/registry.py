"""The table of ops. One function for each both decides and lowers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from ..builder import HALVES, Builder, Unsupported
from ..codes import Codes
from ..graph import Graph, Node
from ..program import Type, Value, constant

MICROSOFT = "com.microsoft"
# An op that has changed since may mean something else, so it is declined.
OLDEST_OPSET, NEWEST_OPSET = 7, 28

# Tensors of f16 and bf16 are held in f32 inside a partition, so FLOATS covers them.
FLOATS = frozenset({Type.F32})
BYTES = frozenset({Type.U8, Type.I8})
NUMBERS = FLOATS | BYTES | {Type.I32, Type.I64}
ALL_NUMBERS = NUMBERS | {Type.I16, Type.U16, Type.U32}
BOOLS = frozenset({Type.BOOL})
ANY = frozenset(Type) - HALVES
TYPES = {int(type): type for type in Type}
# ONNX's types of less than a byte: their bits, and the type in which a constant of one is read.
PACKED = {21: (4, Type.U8), 22: (4, Type.I8), 25: (2, Type.U8), 26: (2, Type.I8)}


class NodeBuilder(Builder):
    """A Builder that knows the value of each ONNX tensor."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self.values: dict[str, Value] = {}
        self.arguments: dict[str, Value] = {}  # the tensors from outside, in their own types

    def type_of(self, name: str) -> Type:
        tensor = self.graph.tensors[name]
        if type := TYPES.get(tensor.type):
            return type
        if tensor.type in PACKED and tensor.data is not None:
            return PACKED[tensor.type][1]
        raise Unsupported(f"the type of '{name}' is not supported")

    def static_shape(self, name: str) -> list[int] | None:
        """What the model declares. It may be stale: decline by it, but never compute by it."""
        return self.graph.tensors[name].shape

    def likely_rank(self, name: str) -> int | None:
        """A hint, as `static_shape` is."""
        shape = self.static_shape(name)
        return None if shape is None else len(shape)

    def codes(self, name: str) -> Codes | None:
        """A constant whose elements are less than a byte."""
        tensor = self.graph.tensors[name]
        if tensor.type not in PACKED or tensor.data is None or tensor.shape is None:
            return None
        bits, type = PACKED[tensor.type]
        return Codes(tensor.data, bits, type is Type.I8, tuple(tensor.shape))

    def value(self, name: str) -> Value:
        if name in self.values:
            return self.values[name]
        if codes := self.codes(name):
            self.values[name] = self.unpack(
                constant(codes.data), codes.bits, codes.shape, codes.signed
            )
        else:
            tensor = self.graph.tensors[name]
            data = None if name in self.graph.inputs else tensor.data
            rank = None if data is None else data.ndim
            self.arguments[name] = Value(self.type_of(name), rank, data, name)
            self.values[name] = self.widen(self.arguments[name])
        return self.values[name]

    def widen(self, x: Value) -> Value:
        return self.cast(x, Type.F32) if x.type in HALVES else x

    def inputs(self, node: Node, count: int | None = None) -> list[Value]:
        """The first `count` inputs, or all; none of them is optional."""
        return [self.value(name) for name in node.inputs[:count]]

    def optional(self, node: Node, start: int, count: int) -> list[Value | None]:
        names = (*node.inputs, *[""] * (start + count))[start : start + count]
        return [self.value(name) if name else None for name in names]

    def input_or_attribute(self, node: Node, index: int, name: str) -> Value | None:
        """A list of integers that later opsets turned from an attribute into an input."""
        listed = node.attribute(name)
        return self.optional(node, index, 1)[0] if listed is None else self.integers(listed)


Results = Value | Sequence[Value | None]
Lowering = Callable[[NodeBuilder, Node], Results]
L = TypeVar("L", bound=Lowering)


class Op(NamedTuple):
    lower: Lowering
    types: frozenset[Type]  # of the first input
    limits: str  # what it declines, for the docs


REGISTRY: dict[tuple[str, str], Op] = {}


def op(
    *names: str, types: frozenset[Type] = FLOATS, domain: str = "", limits: str = ""
) -> Callable[[L], L]:
    """Register a lowering. It returns the node's outputs, or raises Unsupported."""

    def register(lowering: L) -> L:
        for name in names:
            REGISTRY[domain, name] = Op(lowering, types, limits)
        return lowering

    return register


def choice(node: Node, name: str, default: str, *others: str) -> str:
    value = node.attribute(name, default)
    if value != default and value not in others:
        raise Unsupported(f"{name}={value} is not supported")
    return value


def require_default(node: Node, **defaults: object) -> None:
    for name, default in defaults.items():
        if (value := node.attribute(name, default)) != default:
            raise Unsupported(f"{name}={value} is not supported")
