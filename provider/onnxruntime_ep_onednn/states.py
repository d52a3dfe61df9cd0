"""Keeps a state old for its readers, where the caller binds one buffer as an input and an output.

A partition stages an output that overlaps its own inputs. Between partitions and the CPU provider,
only the order protects a reader. Which buffers are shared is not known before a run, so any output
may overwrite any input of its type and last size.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from .graph import Graph, Node, Tensor
from .program import Type

OVERWRITES_STATE = (
    "it makes or reads an output that may overwrite an input before the CPU provider has read it"
)
# The CPU provider gives these the buffer of their first input.
VIEWS = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
READ_NO_DATA = frozenset({"Shape", "Size"})
NEVER = math.inf
# A declined node may be all that made a group wait for a reader. The limit keeps the time linear.
MOST_ROUNDS = 8

Form = tuple[int, int | None]  # a type, and a last size where that is known


class Protected(NamedTuple):
    """It goes by positions in `graph.nodes`."""

    groups: list[list[int]]  # with late enough writers of outputs
    declined: list[int]  # the nodes that no group can hold
    awaited: list[list[int]]  # for each group, the readers that it must be made to wait for


def protect_states(
    graph: Graph,
    order: Sequence[int],
    groups: Sequence[Sequence[int]],
    heavy: Set[int],
    can_wait: bool = False,
) -> Protected:
    """`order` is the one in which the CPU provider would run the nodes.

    Only in a compiled model `can_wait` a group for a node that it reads nothing of. A group stays
    ours even if its heavy op moves on.
    """
    has_own_buffers = graph.owner in ("Loop", "Scan")  # in each turn of the body
    if has_own_buffers or [*map(len, groups)] == [len(graph.nodes)]:
        return Protected([list(group) for group in groups], [], [[] for _ in groups])
    group_of = {at: number for number, group in enumerate(groups) for at in group}
    flow = _Flow(graph, order, set(group_of))
    group_of = _chained(flow, _delay_writers(flow, group_of))
    can_wait = can_wait and bool(_unordered_writers(flow, group_of, heavy, {}))
    declined: set[int] = set()
    for _ in range(MOST_ROUNDS):
        waiting = flow.first_to_wait(group_of) if can_wait else {}
        if not (unordered := _unordered_writers(flow, group_of, heavy, waiting)):
            break
        declined |= unordered
        group_of = _chained(flow, {at: group_of[at] for at in group_of.keys() - unordered})
    numbers = sorted(set(group_of.values()))
    waiting = flow.first_to_wait(group_of) if can_wait else {}
    return Protected(_members(group_of, numbers), sorted(declined), _members(waiting, numbers))


def _members(group_of: dict[int, int], numbers: Sequence[int]) -> list[list[int]]:
    members: dict[int, list[int]] = {number: [] for number in numbers}
    for at in sorted(group_of):
        members[group_of[at]].append(at)
    return list(members.values())


class _Flow:
    """Which nodes feed which, and the forms of the inputs and outputs that each touches."""

    def __init__(self, graph: Graph, order: Sequence[int], ours: Set[int]) -> None:
        self.order = order
        self.sources: dict[int, list[int]] = {}
        self.readers: dict[int, list[int]] = {at: [] for at in order}
        self.reads: dict[int, list[Form]] = {}
        self.writes: dict[int, list[Form]] = {}
        self.awaitable = {
            at for at in order if at not in ours and _can_be_awaited(graph, graph.nodes[at])
        }
        outputs, producers = set(graph.outputs), dict[str, int]()
        states = {name: _form(graph.tensors[name]) for name in _fed_names(graph)}
        for at in order:
            node = graph.nodes[at]
            self.sources[at] = [producers[name] for name in _read_by(node) if name in producers]
            for source in self.sources[at]:
                self.readers[source].append(at)
            read = () if node.op_type in READ_NO_DATA else _read_by(node)
            self.reads[at] = [states[name] for name in read if name in states]
            written = outputs.intersection(node.outputs) if at in ours else ()
            self.writes[at] = [_form(graph.tensors[name]) for name in written]
            producers.update(dict.fromkeys(filter(None, node.outputs), at))
            if at not in ours and node.op_type in VIEWS and node.inputs[0] in states:
                states[node.outputs[0]] = states[node.inputs[0]]

    def writers_last(self) -> list[int]:
        """The order, with each writer put off behind all that does not depend on a later one."""
        last_writer: dict[int, int] = {}
        for place, at in enumerate(self.order):
            inherited = max((last_writer[source] for source in self.sources[at]), default=-1)
            last_writer[at] = place if self.writes[at] else inherited
        return sorted(self.order, key=last_writer.__getitem__)

    def done_by(self, group_of: dict[int, int]) -> dict[int, float]:
        """For each node, the first group that holds it or waits for it."""
        done: dict[int, float] = {}
        for at in reversed(self.order):
            waiting = min((done[reader] for reader in self.readers[at]), default=NEVER)
            done[at] = group_of.get(at, waiting)
        return done

    def latest(self, group_of: dict[int, int]) -> dict[int, int]:
        """For each node, the last group that holds it or that it waits for, or -1."""
        latest: dict[int, int] = {}
        for at in self.order:
            latest[at] = group_of.get(
                at, max(map(latest.__getitem__, self.sources[at]), default=-1)
            )
        return latest

    def first_to_wait(self, group_of: dict[int, int]) -> dict[int, int]:
        """For each reader of an input on the CPU provider, the first group that could follow it."""
        numbers, latest = sorted(set(group_of.values())), self.latest(group_of)
        readers = (at for at in self.order if self.reads[at] and at in self.awaitable)
        following = {at: bisect.bisect(numbers, latest[at]) for at in readers}
        return {at: numbers[place] for at, place in following.items() if place < len(numbers)}


class _LastReads:
    """The last group by which inputs are read, looked up by the form of an output."""

    def __init__(self) -> None:
        self._by_form: dict[Form, float] = {}
        self._by_type: dict[int, float] = {}

    def note(self, forms: Sequence[Form], group: float) -> None:
        for form in forms:
            self._by_form[form] = max(self._by_form.get(form, 0), group)
            self._by_type[form[0]] = max(self._by_type.get(form[0], 0), group)

    def overwritten_by(self, forms: Sequence[Form]) -> float:
        return max((group for form in forms for group in self._matches(*form)), default=0)

    def _matches(self, type: int, size: int | None) -> Iterator[float]:
        if size is None:
            yield self._by_type.get(type, 0)
        else:
            yield self._by_form.get((type, size), 0)
            yield self._by_form.get((type, None), 0)


def _delay_writers(flow: _Flow, group_of: dict[int, int]) -> dict[int, int]:
    """Moves each writer, and all that depends on it, to a group that its readers do not follow.

    What feeds a writer may stay, since it writes to buffers that the caller cannot bind.
    """
    done_by = flow.done_by(group_of)
    all_reads, earlier_reads = _LastReads(), _LastReads()
    for at, group in done_by.items():
        if group != NEVER:
            all_reads.note(flow.reads[at], group)
    earliest: dict[int, int] = {}  # the first group that can read a node's results
    for at in flow.writers_last():
        ours = at in group_of
        bounds: list[float] = [group_of.get(at, 0), earlier_reads.overwritten_by(flow.writes[at])]
        bounds += [earliest[s] + (s in group_of and not ours) for s in flow.sources[at]]
        if not flow.readers[at]:  # no reader of a state can depend on it
            bounds.append(all_reads.overwritten_by(flow.writes[at]))
        earliest[at] = int(max(bounds))
        if done_by[at] != NEVER:
            earlier_reads.note(flow.reads[at], earliest[at])
    return {at: earliest[at] for at in group_of}


def _chained(flow: _Flow, group_of: dict[int, int]) -> dict[int, int]:
    """Merges each group that does not wait for the one before into it, to fix their order."""
    latest, waits_for = flow.latest(group_of), dict.fromkeys(group_of.values(), -1)
    for at, own in group_of.items():
        before = (latest[source] for source in flow.sources[at] if latest[source] < own)
        waits_for[own] = max([waits_for[own], *before])
    merged, first = {}, -1
    for group in sorted(waits_for):
        if waits_for[group] >= first:
            first = group
        merged[group] = first
    return {at: merged[group] for at, group in group_of.items()}


def _unordered_writers(
    flow: _Flow, group_of: dict[int, int], heavy: Set[int], waiting: dict[int, int]
) -> set[int]:
    """Writers whose group does not wait for an earlier reader, with our nodes that depend on them.

    ONNX Runtime runs a partition as soon as it likes, but keeps its own nodes in their order.
    """
    feeds_heavy: set[int] = set()
    for at in reversed(flow.order):
        if any(reader in heavy or reader in feeds_heavy for reader in flow.readers[at]):
            feeds_heavy.add(at)
    done_by, earlier_reads, left = flow.done_by(group_of | waiting), _LastReads(), set[int]()
    for at in flow.order:
        is_early = earlier_reads.overwritten_by(flow.writes[at]) > group_of.get(at, NEVER)
        if (is_early and at not in feeds_heavy) or not left.isdisjoint(flow.sources[at]):
            left.add(at)
        earlier_reads.note(flow.reads[at], NEVER if at in left else done_by[at])
    return left & group_of.keys()


def _can_be_awaited(graph: Graph, node: Node) -> bool:
    """Whether an EPContext node could take its first output."""
    first = next(filter(None, node.outputs), None)
    return first is not None and graph.tensors[first].type in list(Type)


def _read_by(node: Node) -> tuple[str, ...]:
    return (*node.inputs, *node.implicit_inputs)


def _fed_names(graph: Graph) -> set[str]:
    read = {name for node in graph.nodes for name in _read_by(node) if name}
    made = {name for node in graph.nodes for name in node.outputs}
    tensors = graph.tensors.items()
    return (
        read - made - {name for name, one in tensors if one.data is not None or one.is_unreadable}
    )


def _form(tensor: Tensor) -> Form:
    return tensor.type, tensor.shape[-1] if tensor.shape and tensor.shape[-1] >= 0 else None
