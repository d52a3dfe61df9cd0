"""Checks a case's placement and result, and times it on both providers."""

import math
import time
from dataclasses import dataclass

import onnx
import onnxruntime as ort

from benchmarks.agreement import disagreement
from benchmarks.cliffs.case import Case
from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.arrays import Feed
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as
from onnxruntime_ep_onednn.tools.files import scratch_folder

TURN_SECONDS = 0.002
TURNS = 5
# Noise only ever adds time, so a case that looks slow gets more turns before it is believed.
MOST_TURNS = 20
CLOSE = 1.2


@dataclass(frozen=True)
class Timing:
    name: str
    kind: str
    graph: str
    seconds: float
    cpu_seconds: float

    @property
    def ratio(self) -> float:
        return self.seconds / self.cpu_seconds


def measure(case: Case) -> Timing:
    ours, cpu = _open_both(case)
    with explained_as("a run failed"):
        results, expected = ours.run(None, case.feed), cpu.run(None, case.feed)
    if problem := disagreement(results, expected, "int8" if case.is_quantized else "f32"):
        raise ToolError(f"the results differ: {problem}")
    seconds = cpu_seconds = math.inf
    for turn in range(MOST_TURNS):
        if turn >= TURNS and seconds <= CLOSE * cpu_seconds:
            break
        seconds = min(seconds, _turn(ours, case.feed))
        cpu_seconds = min(cpu_seconds, _turn(cpu, case.feed))
    return Timing(case.name, case.kind, str(case), seconds, cpu_seconds)


def _open_both(case: Case) -> tuple[ort.InferenceSession, ort.InferenceSession]:
    settings = sessions.session_options(1)
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    with scratch_folder() as folder, explained_as("a session failed"):
        onnx.save(case.model(), model := folder / "case.onnx")
        ours = sessions.open_onednn(model, settings, {"claim": "all"})
        cpu = sessions.open_cpu(model, sessions.session_options(1))
    for group in ours.get_provider_graph_assignment_info():
        if group.ep_name == sessions.CPU:
            raise ToolError(f"{group.get_nodes()[0].op_type} is left to the CPU provider")
    return ours, cpu


def _turn(session: ort.InferenceSession, feed: Feed) -> float:
    """Processor time for each run, which other programs disturb far less than the clock's."""
    session.run(None, feed)  # takes the cache back from the other side
    start, runs = time.thread_time(), 0
    while (spent := time.thread_time() - start) < TURN_SECONDS or not runs:
        session.run(None, feed)
        runs += 1
    return spent / runs
