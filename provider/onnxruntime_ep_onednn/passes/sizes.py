"""Reads the arithmetic by which exporters work out a shape from the sizes of a tensor."""

from __future__ import annotations

from typing import NamedTuple

from ..program import Instruction, Type, Value
from .rewrite import Uses

LONGEST_LIST = 8
DEEPEST = 12  # which bounds the recursion


class Size(NamedTuple):
    """So many times the size of an axis of a tensor of four."""

    of: Value
    axis: int
    times: int = 1


Entry = Size | int


class Sizes:
    """Knows only those of the given tensors, which are taken to have four axes."""

    def __init__(self, uses: Uses, *tensors: Value) -> None:
        self._uses, self._tensors = uses, tensors
        self._known: dict[Value, list[Entry] | None] = {}

    def entries(self, value: Value | None, depth: int = 0) -> list[Entry] | None:
        """Those of a list or of one number, if they are all known."""
        if value is None or value.type is not Type.I64 or depth > DEEPEST:
            return None
        if value.data is not None:
            is_short = value.data.ndim < 2 and value.data.size <= LONGEST_LIST
            return value.data.ravel().tolist() if is_short else None
        if value not in self._known:
            maker = self._uses.producers.get(value)
            self._known[value] = self._made_by(maker, depth + 1) if maker else None
        return self._known[value]

    def _made_by(self, maker: Instruction, depth: int) -> list[Entry] | None:
        if maker.kind == "shape":
            (x,), limits = maker.operands, maker.attributes
            sizes: list[Entry] = [Size(x, axis) for axis in range(4)]
            return sizes[limits.get("start") : limits.get("end")] if x in self._tensors else None
        if maker.kind == "where":
            return self._unless_minus_one(maker, depth)
        lists = [self.entries(one, depth) for one in maker.operands]
        known = [entries for entries in lists if entries is not None]
        if len(known) < len(lists):
            return None
        match maker.kind, known:
            case ("unsqueeze", [[one], [0]]) | ("squeeze", [[one], *_]):
                return [one]
            case "reshape", [entries, [-1]]:
                return entries
            case "concat", _:
                return [entry for entries in known for entry in entries]
            case "gather", [entries, picks] if all(
                isinstance(at, int) and -len(entries) <= at < len(entries) for at in picks
            ):
                return [entries[at] for at in picks if isinstance(at, int)]
            case "slice", [entries, [int(start)], [int(end)], *rest] if rest in (
                [],
                [[0]],
                [[0], [1]],
            ):
                return entries[start:end]
            case "mul", [[Size() as size], [int(times)]] | [[int(times)], [Size() as size]] if (
                times > 0
            ):
                return [size._replace(times=size.times * times)]
        return None

    def _unless_minus_one(self, where: Instruction, depth: int) -> list[Entry] | None:
        """where(equal(x, -1), 1, x), which is how PyTorch's expand keeps a size."""
        condition, _, listed = where.operands
        test, entries = self._uses.made_by(condition, "equal"), self.entries(listed, depth)
        if not (test and entries) or test.operands[0] is not listed or -1 in entries:
            return None
        is_minus_one = self.entries(test.operands[1], depth) in ([-1], [-1] * len(entries))
        return entries if is_minus_one else None
