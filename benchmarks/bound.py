"""How much faster many threads could make a run, judged from the tasks that its steps offer."""

import statistics
from dataclasses import dataclass

from benchmarks.corpus import Workload
from benchmarks.engines import open_ours
from onnxruntime_ep_onednn import _native
from onnxruntime_ep_onednn.tools.files import scratch_folder
from onnxruntime_ep_onednn.tools.report import read_report

THREADS = (16, 64)
RUNS = 20  # so that the first, whose caches are cold, counts for little


@dataclass(frozen=True)
class Bounds:
    model: str
    precision: str
    by_threads: dict[int, float]


def measure_bounds(workload: Workload, turns: int) -> Bounds:
    taken = [{n: _spread_time(workload, n) for n in (1, *THREADS)} for _ in range(turns)]
    bounds = {n: statistics.median(turn[1] / turn[n] for turn in taken) for n in THREADS}
    return Bounds(workload.name, workload.precision, bounds)


def _spread_time(workload: Workload, threads: int) -> float:
    """Steps are planned for the threads, and run on one. Each one's time is then shared out."""
    feed = workload.feed()
    with scratch_folder() as folder:
        _native.imagine_threads(threads)
        try:
            run = open_ours(workload, 1, report_dir=str(folder))
        finally:
            _native.imagine_threads(0)
        for _ in range(RUNS):
            run(feed)
        del run  # which writes the times
        partitions = read_report(folder)["partitions"]
    return float(sum(one["spread_milliseconds"] for p in partitions for one in p["instructions"]))
