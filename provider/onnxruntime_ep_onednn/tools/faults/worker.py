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

import onnxruntime as ort

from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.arrays import Feed, load_arrays, save_arrays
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
    options: dict[str, str]
    threads: int
    tolerance: float
    timeout: float | None
    # A model with more outputs, for oneDNN to run in its place, and the file that gets them all.
    watched: tuple[str, str] | None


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
        outputs = session.run(self._names, self.feed_for(session))
        results = zip(self._names, outputs, self._results, strict=True)
        return [measure(name, got, want, self._tolerance) for name, got, want in results]

    def feed_for(self, session: ort.InferenceSession) -> Feed:
        inputs = [*session.get_inputs(), *session.get_overridable_initializers()]
        return {item.name: self._feed[item.name] for item in inputs if item.name in self._feed}

    def is_random(self) -> bool:
        return any(output.differs for output in self.differences(self._session))


def main(folder: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the weights
    job: Job = json.loads((folder / JOB).read_bytes())
    feed = load_arrays(folder / INPUTS)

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
    model, values = job["watched"] or (job["model"], None)
    try:
        session = sessions.open_onednn(Path(model), _settings(job), job["options"])
        runs = [reference.differences(session) for _ in range(1 if values else RUNS)]
        if values:
            save_arrays(Path(values), sessions.tensors_from(session, reference.feed_for(session)))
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
