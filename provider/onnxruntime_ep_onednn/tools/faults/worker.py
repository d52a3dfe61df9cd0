"""The child process of a trial. It reads its job from a folder, and leaves the outcome there.

Before each step it saves the outcome that holds if it dies in that step.
"""

import json
import resource
import signal
import sys
import time
from pathlib import Path
from typing import TypedDict

import numpy as np
import onnxruntime as ort

from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.inputs import Feed
from onnxruntime_ep_onednn.tools.errors import summarise
from onnxruntime_ep_onednn.tools.faults.difference import Difference, measure, worst
from onnxruntime_ep_onednn.tools.faults.outcome import Kind, Outcome

JOB, INPUTS, OUTCOME = "job.json", "inputs.npz", "outcome.json"
REFERENCE_SECONDS = 1800
# The provider hangs if it takes this many seconds, plus this many times the CPU provider's time.
PATIENCE = 20
RUNS = 2  # the second meets a cached plan and used memory


class Job(TypedDict):
    model: str
    input_names: list[str]
    options: dict[str, str]
    threads: int
    tolerance: float
    timeout: float | None


class Reference:
    """The CPU provider's results."""

    def __init__(self, job: Job, feed: Feed) -> None:
        self._session = sessions.open_cpu(Path(job["model"]), _settings(job))
        self._feed = feed
        self._tolerance = job["tolerance"]
        self._names = [
            output.name
            for output in self._session.get_outputs()
            if output.type in sessions.NUMPY_TYPES or not output.type.startswith("tensor")
        ]
        self._results = self._session.run(self._names, feed)

    def differences(self, session: ort.InferenceSession) -> list[Difference]:
        results = zip(self._names, session.run(self._names, self._feed), self._results, strict=True)
        return [measure(name, got, want, self._tolerance) for name, got, want in results]

    def is_random(self) -> bool:
        return any(output.differs for output in self.differences(self._session))


def main(folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the weights
    job: Job = json.loads((folder / JOB).read_bytes())
    with np.load(folder / INPUTS, allow_pickle=False) as arrays:
        feed = dict(zip(job["input_names"], arrays.values(), strict=True))

    Outcome(Kind.NO_REFERENCE).save(folder / OUTCOME)
    # Unhandled, the alarm ends the process even in native code, and even if its parent is gone.
    signal.alarm(REFERENCE_SECONDS)
    start = time.perf_counter()
    try:
        reference = Reference(job, feed)
    except Exception as error:
        Outcome(Kind.NO_REFERENCE, summarise(error)).save(folder / OUTCOME)
        return

    Outcome(Kind.CRASH).save(folder / OUTCOME)
    limit = job["timeout"] or PATIENCE * (1 + time.perf_counter() - start)
    signal.setitimer(signal.ITIMER_REAL, limit)
    _judge(job, reference).save(folder / OUTCOME)


def _judge(job: Job, reference: Reference) -> Outcome:
    try:
        session = sessions.open_onednn(Path(job["model"]), _settings(job), job["options"])
        runs = [reference.differences(session) for _ in range(RUNS)]
    except Exception as error:
        return Outcome(Kind.ERROR, summarise(error))
    outputs = [worst(list(output)) for output in zip(*runs, strict=True)]
    if not any(output.differs for output in outputs):
        return Outcome(Kind.SAME, outputs=outputs)
    if reference.is_random():
        return Outcome(Kind.NO_REFERENCE, "its own results change from run to run")
    return Outcome(Kind.WRONG, outputs=outputs)


def _settings(job: Job) -> ort.SessionOptions:
    settings = sessions.session_options(job["threads"])
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # nothing is timed
    return settings


if __name__ == "__main__":
    main(Path(sys.argv[1]))
