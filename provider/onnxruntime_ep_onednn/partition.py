"""Supported nodes -> convex groups with no cycle between them."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence, Set

from .graph import Node


def schedule(nodes: Sequence[Node], supported: Sequence[bool]) -> list[list[int]]:
    """The positions of all nodes in a topological order, cut into as few turns as it can have.

    Turns alternate, starting with one of unsupported nodes; any may be empty. Each takes all of its
    kind that can run, so it is a stretch of one order: no path leaves a turn and comes back to it.
    """
    producers = {name: at for at, node in enumerate(nodes) for name in node.outputs if name}
    readers: list[list[int]] = [[] for _ in nodes]
    waiting = [0] * len(nodes)
    for at, node in enumerate(nodes):
        for name in (*node.inputs, *node.implicit_inputs):
            if name in producers:
                readers[producers[name]].append(at)
                waiting[at] += 1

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
    producers = {name: at for at, node in enumerate(nodes) for name in node.outputs if name}
    (order, *_), late = schedule(nodes, [False] * len(nodes)), set(heavy)
    sources = {
        at: [producers[name] for name in (*node.inputs, *node.implicit_inputs) if name in producers]
        for at, node in enumerate(nodes)
    }
    for at in order:
        if not late.isdisjoint(sources[at]):
            late.add(at)
    found: set[int] = set()
    for at in reversed(order):
        if at in found or not (supported[at] or at in late):
            found.update(sources[at])
    return {at for at in found if supported[at]}


def partition(nodes: Sequence[Node], supported: Sequence[bool]) -> list[list[int]]:
    """The positions of the supported nodes, in groups that can each run as one node."""
    return [sorted(turn) for turn in schedule(nodes, supported)[1::2] if turn]
