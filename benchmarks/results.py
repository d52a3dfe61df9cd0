"""All that one run of the benchmark found."""

import statistics
from dataclasses import dataclass, field

from benchmarks.bound import Bounds
from benchmarks.compiled import Compiled
from benchmarks.costs import Costs
from benchmarks.decoding import Decoding
from benchmarks.kernels import KernelGains
from benchmarks.speed import Load, Speed


@dataclass(frozen=True)
class SpeedSection:
    name: str
    load: Load
    turns: int
    peak_gflops: float
    rows: list[Speed]

    @property
    def title(self) -> str:
        threads = "one thread" if self.load.threads == 1 else f"{self.load.threads} threads"
        if self.load.sessions > 1:
            threads = f"{self.load.sessions} sessions of {threads} at once"
        title = f"Batch {self.load.batch}, {threads}"
        return f"{title}: {self.name} models" if self.name in ("deployed", "tiny") else title

    def by_precision(self) -> dict[str, list[Speed]]:
        groups: dict[str, list[Speed]] = {}
        for row in self.rows:
            groups.setdefault(row.precision, []).append(row)
        return groups


@dataclass(frozen=True)
class Results:
    system: dict[str, object]
    speed: list[SpeedSection] = field(default_factory=list)
    decoding: list[Decoding] = field(default_factory=list)
    costs: list[Costs] = field(default_factory=list)
    compiled: list[Compiled] = field(default_factory=list)
    bounds: list[Bounds] = field(default_factory=list)
    kernels: list[KernelGains] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def processor(self) -> str:
        return "{processor}, {cores} cores, {instruction_set}".format_map(self.system)


def mean_speedup(rows: list[Speed], peer: str) -> float | None:
    """Over the models that the peer ran, if any."""
    ratios = [row.speedup[peer].median for row in rows if peer in row.speedup]
    return statistics.geometric_mean(ratios) if ratios else None
