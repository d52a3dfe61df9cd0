"""Runs a case on both providers in a child process, so that a crash or a hang is a finding."""

import json
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np

from onnxruntime_ep_onednn.tools import terminal
from onnxruntime_ep_onednn.tools.cases.case import Case
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as
from onnxruntime_ep_onednn.tools.faults import worker
from onnxruntime_ep_onednn.tools.faults.outcome import Kind, Outcome
from onnxruntime_ep_onednn.tools.files import scratch_folder


def first_trial(case: Case) -> Outcome:
    """Run the user's own case, which the CPU provider must accept, and pass on its warnings."""
    outcome = run_trial(case)
    if outcome.kind is Kind.NO_REFERENCE:
        raise ToolError(f"{case.refusal('the CPU provider')}: {outcome.message}")
    terminal.pass_on(outcome.log)
    return outcome


def run_trial(case: Case) -> Outcome:
    job = worker.Job(
        model=str(case.model),
        input_names=list(case.feed),
        options=dict(case.options),
        threads=case.threads,
        tolerance=case.tolerance,
        timeout=case.timeout,
    )
    with scratch_folder() as folder:
        with explained_as(f"cannot write into {folder}"):
            (folder / worker.JOB).write_text(json.dumps(job), encoding="ascii")
            np.savez(folder / worker.INPUTS, *case.feed.values())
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
