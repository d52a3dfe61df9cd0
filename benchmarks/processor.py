"""What the processor can do at best."""

import ctypes
import functools
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from onnxruntime_ep_onednn.tools.files import scratch_folder

SOURCE = Path(__file__).parent / "peaks.cpp"
FLAGS = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
ROUNDS = 30_000_000  # about 50 ms, which dwarfs the start of the threads
TRIALS = 5
READ_BYTES, PAGE = 1 << 30, 4096  # more than any cache holds


def physical_cores() -> int:
    """The cores that this process may use. Two hardware threads share one core's FMA units."""
    siblings = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    return len({Path(siblings.format(cpu)).read_bytes() for cpu in os.sched_getaffinity(0)})


@functools.cache
def peak_gflops(threads: int) -> float:
    """The best rate of f32 fused multiply-adds that this many threads reach together."""
    multiply_add = _compiled().multiply_add
    multiply_add.argtypes, multiply_add.restype = [ctypes.c_long], ctypes.c_double
    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(TRIALS):
            start = time.perf_counter()
            flops = sum(pool.map(multiply_add, [ROUNDS] * threads))
            rates.append(flops / (time.perf_counter() - start))
    return max(rates) / 1e9


@functools.cache
def memory_bandwidth(threads: int) -> float:
    """The most bytes a second that this many threads read together."""
    read = _compiled().read_memory
    read.argtypes = [ctypes.c_void_p, ctypes.c_long, ctypes.c_long]
    memory = np.ones(READ_BYTES + PAGE, np.uint8)
    share = READ_BYTES // threads // PAGE * PAGE
    starts = [memory.ctypes.data + -memory.ctypes.data % PAGE + at * share for at in range(threads)]
    rates = []
    with ThreadPoolExecutor(threads) as pool:
        for streams in (1, 2, 4) * TRIALS:
            start = time.perf_counter()
            list(pool.map(read, starts, [share] * threads, [streams] * threads))
            rates.append(share * threads / (time.perf_counter() - start))
    return max(rates)


@functools.cache
def _compiled() -> ctypes.CDLL:
    with scratch_folder() as folder:
        library = folder / "peaks.so"
        subprocess.run([os.environ.get("CXX", "c++"), *FLAGS, SOURCE, "-o", library], check=True)
        return ctypes.CDLL(str(library))
