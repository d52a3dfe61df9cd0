"""A compiled model beside its original: its bits, its speed, its opening and its memory."""

import statistics
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort

from benchmarks.corpus import Workload
from benchmarks.decoding import first_token
from benchmarks.memory import fresh_process, in_fresh_process, megabytes
from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.arrays import Feed
from onnxruntime_ep_onednn.tools.compiling.compiler import compile_model
from onnxruntime_ep_onednn.tools.errors import ToolError
from onnxruntime_ep_onednn.tools.files import scratch_folder
from onnxruntime_ep_onednn.tools.speed.timing import Spread, speedup, time_in_turns

WORKERS, OPENINGS = 4, 3

_held: list[ort.InferenceSession] = []


@dataclass(frozen=True)
class Compiled:
    model: str
    file_megabytes: float
    speedup: Spread  # over the plain model
    opening_seconds: float
    cpu_opening_seconds: float
    # What the workers gain in all, with a page that they share counted once.
    workers_megabytes: float
    cpu_workers_megabytes: float


def measure_compiled(subject: Workload | Path, threads: int, turns: int) -> Compiled:
    """A path is a language model's folder."""
    if isinstance(subject, Workload):
        plain, feed = subject.model, subject.feed()
    else:
        plain, feed = subject / "model.onnx", first_token(subject)
    with scratch_folder() as folder:
        compile_model(plain, compiled := folder / "compiled.onnx", {})
        opened = [_open(model, threads, True) for model in (compiled, plain)]
        if not all(map(np.array_equal, *(session.run(None, feed) for session in opened))):
            raise ToolError("the compiled model gives other bits")
        calls = {str(at): partial(session.run, None, feed) for at, session in enumerate(opened)}
        ratio = speedup(*time_in_turns(calls, turns).values())
        del opened, calls
        return Compiled(
            subject.name,
            sum(file.stat().st_size for file in folder.iterdir()) / 2**20,
            ratio,
            _opening(compiled, threads, True),
            _opening(plain, threads, False),
            _workers(compiled, feed, True),
            _workers(plain, feed, False),
        )


def _open(model: Path, threads: int, is_ours: bool) -> ort.InferenceSession:
    settings = sessions.session_options(threads)
    return (
        sessions.open_onednn(model, settings, {}) if is_ours else sessions.open_cpu(model, settings)
    )


def _opening(model: Path, threads: int, is_ours: bool) -> float:
    measure = partial(_time_opening, model, threads, is_ours)
    return statistics.median(in_fresh_process(measure) for _ in range(OPENINGS))


def _time_opening(model: Path, threads: int, is_ours: bool) -> float:
    start = time.perf_counter()
    _held.append(_open(model, threads, is_ours))
    return time.perf_counter() - start


def _workers(model: Path, feed: Feed, is_ours: bool) -> float:
    with ExitStack() as stack:
        workers = [stack.enter_context(fresh_process()) for _ in range(WORKERS)]

        def total() -> float:
            return sum(worker.submit(megabytes, "Pss").result() for worker in workers)

        total()  # starts them all, which then share their libraries
        before = total()
        for worker in workers:
            worker.submit(_serve, model, feed, is_ours).result()
        return total() - before


def _serve(model: Path, feed: Feed, is_ours: bool) -> None:
    _held.append(_open(model, 1, is_ours))
    _held[-1].run(None, feed)
