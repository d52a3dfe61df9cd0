"""What a warm run hides: the time to the first result, and memory. Each in a fresh process."""

import ctypes
import multiprocessing
import re
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.corpus import Workload
from benchmarks.engines import ENGINES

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
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(_measure, engine, workload, threads).result()


def _measure(engine: str, workload: Workload, threads: int) -> tuple[float, float, float]:
    feed = workload.feed()
    before = _megabytes("VmRSS")
    start = time.perf_counter()
    run = ENGINES[engine](workload, threads)
    run(feed)
    seconds = time.perf_counter() - start
    for _ in range(LATER_RUNS):
        run(feed)
    return seconds, _megabytes("VmRSS") - before, _megabytes("VmHWM") - before


def _megabytes(field: str) -> float:
    ctypes.CDLL(None).malloc_trim(0)  # what the allocator merely keeps is not in use
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) / 1024
