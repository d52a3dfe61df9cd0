"""The memory of a process that holds nothing but what is being measured."""

import ctypes
import multiprocessing
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")


def fresh_process() -> ProcessPoolExecutor:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.engines"])
    return ProcessPoolExecutor(1, context)


def in_fresh_process(measure: Callable[[], Result]) -> Result:
    with fresh_process() as process:
        return process.submit(measure).result()


def megabytes(field: str) -> float:
    """VmRSS for now, VmHWM for the peak, or Pss for a fair share of what processes share."""
    ctypes.CDLL(None).malloc_trim(0)  # what the allocator merely keeps is not in use
    text = Path("/proc/self", "smaps_rollup" if field == "Pss" else "status").read_text("utf-8")
    return int(re.findall(rf"{field}:\s*(\d+) kB", text)[0]) / 1024
