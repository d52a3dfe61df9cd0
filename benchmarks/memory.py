"""The memory of a process that holds nothing but what is being measured."""

import ctypes
import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")


def in_fresh_process(measure: Callable[[], Result]) -> Result:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.engines"])
    with ProcessPoolExecutor(1, context) as process:
        return process.submit(measure).result()


def megabytes(field: str) -> float:
    """A field of /proc/self/status: VmRSS for now, or VmHWM for the peak."""
    ctypes.CDLL(None).malloc_trim(0)  # what the allocator merely keeps is not in use
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) / 1024
