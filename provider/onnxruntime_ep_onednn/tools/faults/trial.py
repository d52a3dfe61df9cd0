"""Runs a case on both providers in a child process, so that a crash or a hang is a finding."""

import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from onnxruntime_ep_onednn.tools.cases.arrays import save_arrays
from onnxruntime_ep_onednn.tools.cases.case import Case
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as
from onnxruntime_ep_onednn.tools.faults import worker
from onnxruntime_ep_onednn.tools.faults.outcome import Kind, Outcome
from onnxruntime_ep_onednn.tools.files import scratch_folder


def run_trial(case: Case, watched: tuple[Path, Path] | None = None) -> Outcome:
    """For `watched`, see worker.Job."""
    job = worker.Job(
        model=str(case.model),
        options=dict(case.options),
        threads=case.threads,
        tolerance=case.tolerance,
        timeout=case.timeout,
        watched=watched and (str(watched[0]), str(watched[1])),
    )
    with scratch_folder() as folder:
        with explained_as(f"cannot write into {folder}"):
            (folder / worker.JOB).write_text(json.dumps(job), encoding="ascii")
            save_arrays(folder / worker.INPUTS, case.feed)
        child = subprocess.run(
            [sys.executable, "-P", "-m", worker.__name__, folder],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        )
        if child.returncode == -signal.SIGINT:
            raise KeyboardInterrupt
        if not (folder / worker.OUTCOME).exists():
            raise ToolError(f"a trial could not start: {child.stdout.strip()[-300:]}")
        outcome = Outcome.load(folder / worker.OUTCOME)
    if child.returncode:
        outcome = _after_death(outcome, child.returncode)
    return replace(outcome, log=child.stdout)


def _after_death(last: Outcome, status: int) -> Outcome:
    if status == -signal.SIGALRM:
        kind, message = Kind.HANG, "no result within the time limit"
    elif status < 0:
        kind, message = Kind.CRASH, f"killed by signal {-status} ({signal.strsignal(-status)})"
    else:
        kind, message = Kind.CRASH, f"the process ended with status {status}"
    return Outcome(last.kind if last.kind is Kind.NO_REFERENCE else kind, message)
