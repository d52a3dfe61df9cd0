"""Einsum, as a run of matrix products."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ..builder import Builder, Unsupported
from ..graph import Node
from ..program import Value
from .registry import NodeBuilder, op

TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


@dataclass(slots=True)
class Term:
    """A tensor with a label for each of its last axes.

    Any before those are an ellipsis's. They broadcast by themselves, so their number never matters.
    """

    value: Value
    labels: list[str]

    def axes(self, labels: Sequence[str]) -> list[int]:
        return [self.labels.index(label) - len(self.labels) for label in labels]

    def arranged(self, b: Builder, labels: Sequence[str]) -> Value:
        """With its axes in this order, and axes of size 1 for the labels that it lacks."""
        present = [label for label in labels if label in self.labels]
        value = b.move_axes(self.value, self.axes(present), self.axes(self.labels))
        missing = [label for label in labels if label not in self.labels]
        return b.unsqueeze(value, Term(value, list(labels)).axes(missing))

    def summed(self, b: Builder, kept: set[str]) -> Term:
        axes = self.axes([label for label in self.labels if label not in kept])
        value = b.reduce("sum", self.value, axes, keepdims=0) if axes else self.value
        return Term(value, [label for label in self.labels if label in kept])


def _labels(term: str) -> tuple[list[str], list[int]]:
    """The labels, and the axis of each, counted from the end if it follows an ellipsis."""
    before, _, after = term.partition("...")
    labels = [*before, *after]
    if not TERM.fullmatch(term) or len(set(labels)) < len(labels):
        raise Unsupported(f"the term '{term}' is not supported")
    return labels, [*range(len(before)), *range(-len(after), 0)]


def _read(b: Builder, term: str, x: Value) -> Term:
    labels, axes = _labels(term)
    if "..." in term:
        return Term(b.move_axes(x, axes, range(-len(axes), 0)), labels)
    # This moves nothing, but the plan refuses an input with another number of axes.
    return Term(b.emit("transpose", x, rank=len(axes), perm=tuple(axes)), labels)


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
    free, matrices = [], []
    for value, count in ((x, len(rows)), (y, len(columns))):
        first = -count - len(depth)
        free.append(b.shape(value, first, -len(depth)))
        sizes = (b.reduce("product", part) for part in (free[-1], b.shape(value, -len(depth))))
        matrices.append(b.reshape_to(value, b.shape(value, 0, first), *sizes))
    product = b.matmul(matrices[0], b.move_axes(matrices[1], [-1], [-2]))
    return Term(b.reshape_to(product, b.shape(product, 0, -2), *free), labels)


@op("Einsum", limits="a label repeated in one term; an ellipsis that the result lacks")
def einsum(b: NodeBuilder, node: Node) -> Value:
    equation = node.attribute("equation").replace(" ", "")
    written, arrow, result = equation.partition("->")
    if written.count(",") + 1 != len(node.inputs):
        raise Unsupported("the equation does not suit the inputs")
    terms = [_read(b, *pair) for pair in zip(written.split(","), b.inputs(node), strict=True)]
    if not arrow:
        result = "..." + "".join(
            sorted(x for x in written if x.isalpha() and written.count(x) == 1)
        )
    wanted, places = _labels(result)
    if not {label for term in terms for label in term.labels}.issuperset(wanted):
        raise Unsupported("the equation does not suit the inputs")
    if "..." in written and "..." not in result:
        raise Unsupported("an ellipsis that the result lacks is not supported")

    total = terms.pop(0)
    while terms:
        other = terms.pop(0)
        total = _contract(b, total, other, {*wanted, *(x for term in terms for x in term.labels)})
    total = total.summed(b, set(wanted))
    return b.move_axes(total.value, total.axes(wanted), places)
