"""Einsum, as a run of matrix products."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..builder import Builder, Unsupported
from ..graph import Node
from ..program import Value
from .registry import NodeBuilder, known_rank, op

TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


@dataclass(slots=True)
class Term:
    """A tensor with a label for each axis. Those of an ellipsis are "-1", "-2"... from its end."""

    value: Value
    labels: list[str]

    def arranged(self, b: Builder, labels: Sequence[str]) -> Value:
        """With its axes in this order, and axes of size 1 for the labels that it lacks."""
        present = b.transpose(
            self.value, [self.labels.index(x) for x in labels if x in self.labels]
        )
        return b.unsqueeze(present, [i for i, x in enumerate(labels) if x not in self.labels])

    def summed(self, b: Builder, kept: set[str]) -> Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        value = b.reduce("sum", self.value, axes, keepdims=0) if axes else self.value
        return Term(value, [label for label in self.labels if label in kept])


def _labels(term: str, hidden_axes: int) -> list[str]:
    before, dots, after = term.partition("...")
    labels = [*before, *(str(-i) for i in range(hidden_axes if dots else 0, 0, -1)), *after]
    if not TERM.fullmatch(term) or len(set(labels)) < len(labels):
        raise Unsupported(f"the term '{term}' is not supported")
    return labels


def _contract(b: Builder, left: Term, right: Term, kept: set[str]) -> Term:
    left, right = left.summed(b, kept | {*right.labels}), right.summed(b, kept | {*left.labels})
    shared = [label for label in left.labels if label in right.labels]
    batch, depth = [x for x in shared if x in kept], [x for x in shared if x not in kept]
    rows, columns = ([x for x in term.labels if x not in shared] for term in (left, right))
    labels = batch + rows + columns
    if not depth:
        return Term(b.mul(left.arranged(b, labels), right.arranged(b, labels)), labels)

    x, y = left.arranged(b, batch + rows + depth), right.arranged(b, batch + columns + depth)
    # A summed axis may have size 1 on either side.
    x, y = b.expand(x, b.shape(y, -len(depth))), b.expand(y, b.shape(x, -len(depth)))
    n, free, matrices = len(batch), [], []
    for value in (x, y):
        free.append(b.shape(value, n, -len(depth)))
        sizes = (b.reduce("product", part) for part in (free[-1], b.shape(value, -len(depth))))
        matrices.append(b.reshape_to(value, b.shape(value, 0, n), *sizes))
    product = b.matmul(matrices[0], b.transpose(matrices[1], (*range(n), n + 1, n)))
    return Term(b.reshape_to(product, b.shape(product, 0, n), *free), labels)


@op("Einsum", limits="a label repeated in one term; inputs of unknown rank")
def einsum(b: NodeBuilder, node: Node) -> Value:
    equation = node.attribute("equation").replace(" ", "")
    written, arrow, result = equation.partition("->")
    if written.count(",") + 1 != len(node.inputs):
        raise Unsupported("the equation does not suit the inputs")
    terms = [
        Term(value, _labels(term, known_rank(value) - len(term) + len("...")))
        for term, value in zip(written.split(","), b.inputs(node), strict=True)
    ]
    if not arrow:
        result = "..." + "".join(
            sorted(x for x in written if x.isalpha() and written.count(x) == 1)
        )
    present = {label for term in terms for label in term.labels}
    wanted = _labels(result, sum(not label.isalpha() for label in present))
    if not present.issuperset(wanted) or any(len(t.labels) != t.value.rank for t in terms):
        raise Unsupported("the equation does not suit the inputs")

    total = terms.pop(0)
    while terms:
        other = terms.pop(0)
        total = _contract(b, total, other, {*wanted, *(x for term in terms for x in term.labels)})
    return total.summed(b, set(wanted)).arranged(b, wanted)
