"""Supported nodes -> convex groups with no cycle between them."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence, Set

from .graph import Node


def _edges(nodes: Sequence[Node]) -> tuple[list[list[int]], list[list[int]]]:
    """For each node, those that it reads, and those that read it."""
    producers = {name: at for at, node in enumerate(nodes) for name in node.outputs if name}
    sources: list[list[int]] = [[] for _ in nodes]
    readers: list[list[int]] = [[] for _ in nodes]
    for at, node in enumerate(nodes):
        for name in (*node.inputs, *node.implicit_inputs):
            if name in producers:
                sources[at].append(producers[name])
                readers[producers[name]].append(at)
    return sources, readers


def schedule(nodes: Sequence[Node], supported: Sequence[bool]) -> list[list[int]]:
    """The positions of all nodes in a topological order, cut into as few turns as it can have.

    Turns alternate, starting with one of unsupported nodes; any may be empty. Each takes all of its
    kind that can run, so it is a stretch of one order: no path leaves a turn and comes back to it.
    """
    sources, readers = _edges(nodes)
    waiting = [*map(len, sources)]
    ready: tuple[deque[int], deque[int]] = deque(), deque()
    for at in range(len(nodes)):
        if not waiting[at]:
            ready[supported[at]].append(at)
    turns: list[list[int]] = []
    while any(ready):
        queue, turn = ready[len(turns) % 2], []
        while queue:
            turn.append(queue.popleft())
            for reader in readers[turn[-1]]:
                waiting[reader] -= 1
                if not waiting[reader]:
                    ready[supported[reader]].append(reader)
        turns.append(turn)
    return turns


def early_sources(nodes: Sequence[Node], supported: Sequence[bool], heavy: Set[int]) -> set[int]:
    """The supported nodes that feed an unsupported one before any heavy node does."""
    (order, *_), late = schedule(nodes, [False] * len(nodes)), set(heavy)
    sources, _ = _edges(nodes)
    for at in order:
        if not late.isdisjoint(sources[at]):
            late.add(at)
    found: set[int] = set()
    for at in reversed(order):
        if at in found or not (supported[at] or at in late):
            found.update(sources[at])
    return {at for at in found if supported[at]}


def around_declined(nodes: Sequence[Node], supported: Sequence[bool]) -> set[int]:
    """The DequantizeLinear and QuantizeLinear nodes of each unsupported one's QDQ group."""
    found: set[int] = set()
    if all(supported):
        return found
    sources, readers = _edges(nodes)
    for at, node in enumerate(nodes):
        before = [one for one in sources[at] if nodes[one].op_type == "DequantizeLinear"]
        after = [one for one in readers[at] if nodes[one].op_type == "QuantizeLinear"]
        if before and after and not supported[at] and not node.op_type.endswith("uantizeLinear"):
            found.update(after, (one for one in before if set(readers[one]) == {at}))
    return {at for at in found if supported[at]}


def partition(
    nodes: Sequence[Node], supported: Sequence[bool], constants: Set[str] = frozenset()
) -> list[list[int]]:
    """The positions of the supported nodes, in groups that can each run as one node."""
    turns = schedule(nodes, supported)
    if len(turns) > 2:
        turns = _delay_dequantising(nodes, turns, constants)
    return [sorted(turn) for turn in turns[1::2] if turn]


def _delay_dequantising(
    nodes: Sequence[Node], turns: list[list[int]], constants: Set[str]
) -> list[list[int]]:
    """A product runs on integers only if it is in one group with what makes floats of its operands.

    So a DequantizeLinear, and whatever reads only constants, runs as late as it can.
    """
    turn_of = {at: number for number, turn in enumerate(turns) for at in turn}
    known, delayed = {"", *constants}, []
    for at, number in turn_of.items():
        is_constant = known.issuperset((*nodes[at].inputs, *nodes[at].implicit_inputs))
        if is_constant:
            known.update(nodes[at].outputs)
        if number % 2 and (is_constant or nodes[at].op_type == "DequantizeLinear"):
            delayed.append(at)
    _, readers = _edges(nodes)
    for at in reversed(delayed):
        first = min((turn_of[reader] for reader in readers[at]), default=turn_of[at])
        turn_of[at] = first if first % 2 else first - 1
    regrouped: list[list[int]] = [[] for _ in turns]
    for at, number in turn_of.items():
        regrouped[number].append(at)
    return regrouped
