"""Every kind of case, by name."""

from collections.abc import Callable

from benchmarks.cliffs import arithmetic, heavy, movement, quantized, transformer
from benchmarks.cliffs.case import Case

KINDS: dict[str, Callable[[Case], None]] = {
    rule.__name__: rule
    for family in (heavy, arithmetic, movement, quantized, transformer)
    for rule in family.KINDS
}


def draw(kind: str, seed: int) -> Case:
    KINDS[kind](case := Case(kind, seed))
    return case
