"""The time of a warm run on each engine, taken in turns."""

import functools
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from benchmarks.agreement import disagreement
from benchmarks.corpus import Workload
from benchmarks.engines import CPU, ENGINES, OURS, PEERS, Refused, Runner, open_ours
from benchmarks.processor import peak_gflops
from onnxruntime_ep_onednn.tools.cases.arrays import Array, Feed
from onnxruntime_ep_onednn.tools.errors import ToolError
from onnxruntime_ep_onednn.tools.files import scratch_folder
from onnxruntime_ep_onednn.tools.report import read_report
from onnxruntime_ep_onednn.tools.speed.timing import Spread, speedup, time_in_turns


@dataclass(frozen=True)
class Load:
    batch: int
    threads: int  # of each session
    sessions: int = 1  # that run at once


@dataclass(frozen=True)
class Speed:
    model: str
    precision: str
    milliseconds: dict[str, float]  # by engine, until every session has its result
    speedup: dict[str, Spread]  # ours, over each peer
    share_of_peak: float  # ours, of the f32 peak of the cores in use
    disagreements: dict[str, str]  # of the peers whose results are not the CPU provider's
    refusals: dict[str, str]  # of the peers that cannot open the model, and so have no figures


def measure_speed(workload: Workload, load: Load, turns: int) -> Speed:
    flops = _flops_per_item(workload) * load.batch * load.sessions
    feed = workload.feed(load.batch)
    with ThreadPoolExecutor(load.sessions) as pool:
        calls, refusals = {}, {}
        for name, open_engine in ENGINES.items():
            try:
                runners = [open_engine(workload, load.threads) for _ in range(load.sessions)]
                calls[name] = _together(runners, feed, pool)
            except Refused as refusal:
                refusals[name] = str(refusal)
        disagreements = _check({name: call() for name, call in calls.items()}, workload)
        seconds = time_in_turns(calls, turns)
    peak = 1e9 * peak_gflops(load.threads * load.sessions)
    return Speed(
        workload.name,
        workload.precision,
        {name: 1e3 * statistics.median(times) for name, times in seconds.items()},
        {peer: speedup(seconds[OURS], seconds[peer]) for peer in PEERS if peer in seconds},
        flops / statistics.median(seconds[OURS]) / peak,
        disagreements,
        refusals,
    )


def _together(
    runners: list[Runner], feed: Feed, pool: ThreadPoolExecutor
) -> Callable[[], list[Array]]:
    """A call that runs every session once, the first of them on the calling thread."""

    def call() -> list[Array]:
        others = [pool.submit(runner, feed) for runner in runners[1:]]
        results = runners[0](feed)
        for other in others:
            other.result()
        return results

    return call


def _check(results: dict[str, list[Array]], workload: Workload) -> dict[str, str]:
    found = {
        name: problem
        for name, outputs in results.items()
        if (problem := disagreement(outputs, results[CPU], workload.precision))
    }
    if OURS in found:
        raise ToolError(f"wrong results: {found[OURS]}")
    return found


@functools.cache
def _flops_per_item(workload: Workload) -> float:
    """Counted in a session of its own, since a report slows each instruction a little."""
    with scratch_folder() as folder:
        open_ours(workload, 0, report_dir=str(folder))(workload.feed())
        partitions = read_report(folder)["partitions"]
    if not partitions:
        raise ToolError("no node runs on the provider")
    return sum(step["flops"] for partition in partitions for step in partition["instructions"])
