"""What the processor can do at best."""

import ctypes
import functools
import os
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from onnxruntime_ep_onednn.tools.files import scratch_folder

SOURCE = Path(__file__).parent / "fma_peak.cpp"
FLAGS = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
ROUNDS = 30_000_000  # about 50 ms, which dwarfs the start of the threads
TRIALS = 5


def physical_cores() -> int:
    """The cores that this process may use. Two hardware threads share one core's FMA units."""
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({Path(siblings.format(cpu)).read_bytes() for cpu in os.sched_getaffinity(0)})


@functools.cache
def peak_gflops(threads: int) -> float:
    """The best rate of f32 fused multiply-adds that this many threads reach together."""
    multiply_add = _compiled()
    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(TRIALS):
            start = time.perf_counter()
            flops = sum(pool.map(multiply_add, [ROUNDS] * threads))
            rates.append(flops / (time.perf_counter() - start))
    return max(rates) / 1e9


@functools.cache
def _compiled() -> Callable[[int], float]:
    with scratch_folder() as folder:
        library = folder / "fma_peak.so"
        subprocess.run([os.environ.get("CXX", "c++"), *FLAGS, SOURCE, "-o", library], check=True)
        function = ctypes.CDLL(str(library)).multiply_add
    function.argtypes, function.restype = [ctypes.c_long], ctypes.c_double
    return function
