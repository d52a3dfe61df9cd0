"""What the choice of a kernel for each product gains over one kernel for all."""

from dataclasses import dataclass
from functools import partial

from benchmarks.corpus import Workload
from benchmarks.engines import Runner, open_ours
from onnxruntime_ep_onednn import _native
from onnxruntime_ep_onednn.tools.speed.timing import speedup, time_in_turns

KERNELS = ("onednn", "streamed")
CHOSEN = ""


@dataclass(frozen=True)
class KernelGains:
    model: str
    precision: str
    over: dict[str, float]  # each kernel, where it runs every product that it accepts


def measure_kernels(workload: Workload, threads: int, turns: int) -> KernelGains:
    feed = workload.feed()
    calls = {name: partial(_open(workload, threads, name), feed) for name in (CHOSEN, *KERNELS)}
    seconds = time_in_turns(calls, turns)
    gains = {name: speedup(seconds[CHOSEN], seconds[name]).median for name in KERNELS}
    return KernelGains(workload.name, workload.precision, gains)


def _open(workload: Workload, threads: int, kernel: str) -> Runner:
    """Without Winograd's algorithm, which a forced kernel rules out."""
    _native.force_kernel(kernel)
    try:
        return open_ours(workload, threads, winograd="0")
    finally:
        _native.force_kernel(CHOSEN)
