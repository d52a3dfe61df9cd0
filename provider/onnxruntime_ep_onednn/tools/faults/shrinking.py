"""Searches for the fewest nodes of a model that still show a fault."""

from collections.abc import Callable, Sequence

from onnxruntime_ep_onednn.tools.cases import graphs
from onnxruntime_ep_onednn.tools.cases.case import Case
from onnxruntime_ep_onednn.tools.faults.dissection import Dissection
from onnxruntime_ep_onednn.tools.faults.judging import judge
from onnxruntime_ep_onednn.tools.faults.outcome import Kind, Outcome
from onnxruntime_ep_onednn.tools.terminal import counted

# By default the provider would decline an excerpt that has lost its last heavy op.
CLAIM_ALL = {"claim": "all"}


def remove_chunks(items: Sequence[int], suffices: Callable[[list[int]], bool]) -> list[int]:
    """Drop ever smaller chunks, until no single item can go (delta debugging).

    Later items go first, so that of several faults the earliest remains.
    """
    kept = list(items)
    size = len(kept)
    while len(kept) > 1:
        size = (min(size, len(kept)) + 1) // 2
        before = len(kept)
        for start in reversed(range(0, before, size)):
            rest = kept[:start] + kept[start + size :]
            if rest and suffices(rest):
                kept = rest
        if size == 1 and len(kept) == before:
            break
    return kept


class Search:
    """`best` always shows the fault, so the search may be interrupted at any point."""

    def __init__(self, dissection: Dissection, fault: Outcome, show: Callable[[str], None]) -> None:
        self.best = list(range(len(dissection.nodes)))
        self.trials = 0
        self._dissection = dissection
        self._fault = fault
        self._show = show
        self._options = CLAIM_ALL
        self._failed: set[tuple[int, ...]] = set()

    def shrink(self, suspects: Sequence[int] = ()) -> bool:
        """Try the suspects first. Return False if the fault does not repeat at all."""
        suspects = suspects or self._named_by_error()
        if not (suspects and self.shows_fault(suspects)) and not self.shows_fault(self.best):
            self._options = {}
            self._failed.clear()
            if not self.shows_fault(self.best):
                return False
        remove_chunks(self.best, self.shows_fault)
        return True

    def shows_fault(self, nodes: Sequence[int]) -> bool:
        if tuple(nodes) in self._failed:
            return False
        self.trials += 1
        self._show(
            f"Trial {self.trials}: {counted(len(self.best), 'node')} left, trying {len(nodes):,}"
        )
        case = self._dissection.excerpt(nodes)
        if case is None or not judge(case.with_options(self._options)).repeats(self._fault):
            self._failed.add(tuple(nodes))
            return False
        self.best = list(nodes)
        return True

    def smallest_case(self) -> Case:
        case = self._dissection.excerpt(self.best) or self._dissection.whole
        return case.with_options(self._options)

    def _named_by_error(self) -> list[int]:
        if self._fault.kind is not Kind.ERROR:
            return []
        return [
            position
            for position, node in enumerate(self._dissection.nodes)
            if f"'{graphs.node_name(node)}'" in self._fault.message
        ]
