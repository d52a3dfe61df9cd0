"""What a warm run hides: the time to the first result, and memory. Each in a fresh process."""

import statistics
import time
from dataclasses import dataclass
from functools import partial

from benchmarks.corpus import Workload
from benchmarks.engines import ENGINES
from benchmarks.memory import in_fresh_process, megabytes

LATER_RUNS = 2  # ONNX Runtime settles on its memory pattern in the second run


@dataclass(frozen=True)
class Cost:
    first_result_seconds: float
    # Both are the growth of the process, so Python and the imported libraries do not count.
    held_megabytes: float
    peak_megabytes: float


@dataclass(frozen=True)
class Costs:
    model: str
    precision: str
    by_engine: dict[str, Cost]


def measure_costs(workload: Workload, threads: int, turns: int) -> Costs:
    workload.model.read_bytes()  # or the first engine alone would wait for the disk
    taken = [{name: _apart(name, workload, threads) for name in ENGINES} for _ in range(turns)]
    medians = {
        name: Cost(*map(statistics.median, zip(*(turn[name] for turn in taken), strict=True)))
        for name in ENGINES
    }
    return Costs(workload.name, workload.precision, medians)


def _apart(engine: str, workload: Workload, threads: int) -> tuple[float, float, float]:
    return in_fresh_process(partial(_measure, engine, workload, threads))


def _measure(engine: str, workload: Workload, threads: int) -> tuple[float, float, float]:
    feed = workload.feed()
    before = megabytes("VmRSS")
    start = time.perf_counter()
    run = ENGINES[engine](workload, threads)
    run(feed)
    seconds = time.perf_counter() - start
    for _ in range(LATER_RUNS):
        run(feed)
    return seconds, megabytes("VmRSS") - before, megabytes("VmHWM") - before
