"""Appends instructions to a Program. Lowerings and passes both write through it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .program import Attribute, Instruction, Origin, Type, Value, constant

Operand = Value | float
Integers = Value | Sequence[int]

# The kernels compute on these types. Other integers go through int64, which wraps alike.
ARITHMETIC = frozenset({Type.F32, Type.I32, Type.I64, Type.U8, Type.I8, Type.BOOL})
WIDENED = frozenset({Type.I16, Type.U16, Type.U32})
HALVES = frozenset({Type.F16, Type.BF16})
PREDICATES = frozenset({"equal", "less", "less_equal", "is_nan"})


class Unsupported(Exception):
    """Why a node is left to the CPU provider."""


class Builder:
    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.origins: tuple[Origin, ...] = ()

    def emit_many(
        self,
        kind: str,
        inputs: Sequence[Value | None],
        outputs: list[Value],
        **attributes: Attribute | list[int] | None,
    ) -> list[Value]:
        """Attributes that are None are left out."""
        kept = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in attributes.items()
            if value is not None
        }
        self.instructions.append(Instruction(kind, list(inputs), outputs, kept, self.origins))
        return outputs

    def emit(
        self,
        kind: str,
        x: Value,
        *others: Value | None,
        type: Type | None = None,
        rank: int | None = None,
        has_axes: bool = False,
        **attributes: Any,
    ) -> Value:
        """An instruction with one result, by default of the type of its first input."""
        result = Value(type or x.type, rank, has_axes=has_axes)
        return self.emit_many(kind, [x, *others], [result], **attributes)[0]

    # Elementwise

    def elementwise(self, op: str, type: Type, *operands: Value, **attributes: Any) -> Value:
        ranks = [value.rank for value in operands if value.rank is not None]
        rank = max(ranks) if len(ranks) == len(operands) else None
        has_axes = any(value.least_rank for value in operands)
        return self.emit(op, *operands, type=type, rank=rank, has_axes=has_axes, **attributes)

    def apply(self, op: str, *operands: Operand, **attributes: Any) -> Value:
        """An op on operands of one type, which plain numbers take on."""
        values = _as_values(operands)
        type = values[0].type
        if type in WIDENED:
            wide = self.apply(op, *(self.cast(value, Type.I64) for value in values), **attributes)
            return wide if op in PREDICATES else self.cast(wide, type)
        if type not in ARITHMETIC:
            raise Unsupported(f"arithmetic on {type!s} is not supported")
        return self.elementwise(op, Type.BOOL if op in PREDICATES else type, *values, **attributes)

    def add(self, a: Operand, b: Operand) -> Value:
        return self.apply("add", a, b)

    def sub(self, a: Operand, b: Operand) -> Value:
        return self.apply("sub", a, b)

    def mul(self, a: Operand, b: Operand) -> Value:
        return self.apply("mul", a, b)

    def div(self, a: Operand, b: Operand) -> Value:
        return self.apply("div", a, b)

    def scale(self, x: Value, factor: float) -> Value:
        return x if factor == 1 else self.mul(x, factor)

    def onto(self, op: str, x: Value, other: Value | None) -> Value:
        """An op whose second operand, if there is one, must broadcast to the shape of the first."""
        if other is None:
            return x
        result = self.apply(op, x, other, keeps_shape=1)
        result.rank = x.rank
        return result

    def clip(self, x: Value, low: float, high: float) -> Value:
        """A limit that is NaN is none, and where the limits cross, the upper one wins."""
        low, high = -math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high
        return self.apply("clip", x, alpha=float(min(low, high)), beta=float(high))

    def where(self, condition: Value, a: Operand, b: Operand) -> Value:
        if not (isinstance(a, Value) or isinstance(b, Value)):
            a = constant(a, Type.F32)
        values = _as_values((a, b))
        return self.elementwise("where", values[0].type, condition, *values)

    def cast(self, x: Value, type: Type) -> Value:
        pair = {x.type, type}
        if len(pair) == 1:
            return x
        if Type.U64 in pair or (Type.F64 in pair and Type.F32 not in pair):
            raise Unsupported(f"a cast from {x.type!s} to {type!s} is not supported")
        # The kernels convert each rarer type to and from one common type only.
        rare, other = (type, x.type) if x.type in ARITHMETIC else (x.type, type)
        hub = Type.I64 if rare in WIDENED else Type.F32
        if rare not in ARITHMETIC and other is not hub:
            return self.cast(self.cast(x, hub), type)
        return self.elementwise("cast", type, x)

    # Shapes and views

    def integers(self, values: Integers) -> Value:
        return values if isinstance(values, Value) else constant(list(values), Type.I64)

    def shape(self, x: Value, start: int | None = None, end: int | None = None) -> Value:
        return self.emit("shape", x, type=Type.I64, rank=1, start=start, end=end)

    def size(self, x: Value, axis: int) -> Value:
        """The size of one axis, as a list of one."""
        return self.shape(x, axis, axis + 1 or None)

    def join(self, *parts: Value | int) -> Value:
        """A list of sizes from numbers and shorter lists."""
        return self.concat([p if isinstance(p, Value) else self.integers([p]) for p in parts], 0)

    def reshape(self, x: Value, shape: Integers, allowzero: int | None = None) -> Value:
        sizes = self.integers(shape)
        rank = None if sizes.data is None else sizes.data.size
        return self.emit("reshape", x, sizes, rank=rank, allowzero=allowzero)

    def reshape_to(self, x: Value, *sizes: Value | int) -> Value:
        """Reshape to exactly these sizes, where 0 means 0."""
        return self.reshape(x, self.join(*sizes), allowzero=1)

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        if list(perm) == sorted(perm):
            return x
        return self.emit("transpose", x, rank=len(perm), perm=tuple(perm))

    def move_axes(
        self, x: Value, source: Sequence[int], destination: Sequence[int], least_rank: int = 0
    ) -> Value:
        """A transpose that needs no rank. An x of fewer than `least_rank` axes stays as it is."""
        if not source or (x.rank is not None and x.rank < least_rank):
            return x
        if x.rank and all(-x.rank <= axis < x.rank for axis in (*source, *destination)):
            moved = {to % x.rank: at % x.rank for at, to in zip(source, destination, strict=True)}
            others = (axis for axis in range(x.rank) if axis not in moved.values())
            if len(set(moved.values())) == len(source):  # else the plan refuses it
                perm = [moved[to] if to in moved else next(others) for to in range(x.rank)]
                return self.transpose(x, perm)
        return self.emit(
            "move_axes",
            x,
            source=tuple(source),
            destination=tuple(destination),
            least_rank=least_rank or None,
        )

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        rank = None if x.rank is None else x.rank + len(axes)
        return self.emit("unsqueeze", x, self.integers(axes), rank=rank) if axes else x

    def expand(self, x: Value, shape: Integers) -> Value:
        return self.emit("expand", x, self.integers(shape))

    def slice(self, x: Value, axis: int, start: Value | int, end: Value | int | None) -> Value:
        ends = 2**63 - 1 if end is None else end
        limits = [v if isinstance(v, Value) else self.integers([v]) for v in (start, ends, axis)]
        return self.emit("slice", x, *limits, rank=x.rank)

    def split(self, x: Value, axis: int, sizes: Sequence[int] | int) -> list[Value]:
        """Into parts of these sizes, or into so many equal parts."""
        inputs = [x] if isinstance(sizes, int) else [x, self.integers(sizes)]
        parts = [
            Value(x.type, x.rank) for _ in range(sizes if isinstance(sizes, int) else len(sizes))
        ]
        return self.emit_many("split", inputs, parts, axis=axis)

    def align(self, values: Value, like: Value, axis: int) -> Value:
        """Shape a list, or one number, so that it broadcasts along an axis of `like`."""
        if values.rank == 0:
            return values
        if values.scalar is not None:
            shape = []
        elif like.rank is None or not -like.rank <= axis < like.rank:
            return self.emit("align", values, like, axis=axis)
        else:
            shape = [-1] + [1] * (like.rank - 1 - axis % like.rank)
        if values.data is None:
            return self.reshape(values, shape)
        return constant(values.data.reshape(shape), values.type)

    # Others

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        ranks = {part.rank for part in parts}  # an empty part may have more axes than the others
        rank = ranks.pop() if len(ranks) == 1 else None
        return self.emit("concat", *parts, rank=rank, has_axes=True, axis=axis)

    def gather(self, x: Value, indices: Value, axis: int = 0) -> Value:
        return self.emit("gather", x, self.cast(indices, Type.I64), axis=axis)

    def unpack(self, x: Value, bits: int, shape: Sequence[int], signed: bool = False) -> Value:
        if bits == 8:
            return self.reshape(x, shape)
        type = Type.I8 if signed else Type.U8
        return self.emit("unpack", x, type=type, rank=len(shape), bits=bits, shape=tuple(shape))

    def positions(self, count: Value) -> Value:
        """0, 1, ... up to a size."""
        return self.emit("range", constant(0, Type.I64), count, constant(1, Type.I64), rank=1)

    def product(
        self,
        kind: str,
        left: Value,
        right: Value,
        *,
        left_zero: Value | None = None,
        right_zero: Value | None = None,
        left_scale: Value | None = None,
        right_scale: Value | None = None,
        **attributes: Any,
    ) -> Value:
        """A matmul or a convolution. 8-bit operands give int32, or f32 if they have scales."""
        optional = [left_zero, right_zero, left_scale, right_scale]
        while optional and optional[-1] is None:
            optional.pop()
        type = Type.F32 if right.type is Type.F32 or right_scale else Type.I32
        return self.emit(kind, left, right, *optional, type=type, **attributes)

    def matmul(self, left: Value, right: Value, **keywords: Any) -> Value:
        ranks = left.rank or 0, right.rank or 0
        rank = max(ranks) if min(ranks) > 1 else None
        return self.product("matmul", left, right, rank=rank, has_axes=max(ranks) > 1, **keywords)

    def reduce(
        self, op: str, x: Value, axes: Integers | None = None, keepdims: int = 1, **attributes: Any
    ) -> Value:
        if x.type not in ARITHMETIC:
            raise Unsupported(f"arithmetic on {x.type!s} is not supported")
        listed = None if axes is None else self.integers(axes)
        rank = x.rank if keepdims else None
        names_axes = listed is not None and listed.data is not None and listed.data.size > 0
        attributes |= {"op": op, "keepdims": keepdims}
        has_axes = bool(keepdims) and (names_axes or x.has_axes)
        return self.emit("reduce", x, listed, rank=rank, has_axes=has_axes, **attributes)

    def norm(
        self, x: Value, axes: int | tuple[int, ...], epsilon: float, centre: bool = True
    ) -> Value:
        """Over the listed axes, or over all from the one that is given."""
        attributes: dict[str, Any] = {"axis" if isinstance(axes, int) else "axes": axes}
        attributes |= {"epsilon": epsilon, "centre": int(centre)}
        return self.emit("norm", x, rank=x.rank, has_axes=True, **attributes)


def _as_values(operands: Sequence[Operand]) -> list[Value]:
    type = next(operand.type for operand in operands if isinstance(operand, Value))
    return [one if isinstance(one, Value) else constant(one, type) for one in operands]
