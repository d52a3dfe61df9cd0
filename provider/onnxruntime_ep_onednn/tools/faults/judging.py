"""Says whether the providers agree on a case, by the measure that suits it."""

from dataclasses import replace

from onnxruntime_ep_onednn.tools import terminal
from onnxruntime_ep_onednn.tools.cases.case import Case
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as
from onnxruntime_ep_onednn.tools.faults.layers import judge_by_layers
from onnxruntime_ep_onednn.tools.faults.outcome import Kind, Outcome
from onnxruntime_ep_onednn.tools.faults.trial import run_trial

DIFFERENT = 1  # the exit status


def judge(case: Case) -> Outcome:
    outcome = run_trial(case)
    if not case.by_layers or outcome.kind not in (Kind.SAME, Kind.WRONG):
        return outcome
    try:
        with explained_as("the model cannot be cut"):
            return judge_by_layers(case, outcome)
    except ToolError as error:
        warning = f"Only the outputs are judged, and not each layer: {error}"
        return replace(outcome, log=f"{outcome.log}{warning}\n")


def judge_users_case(case: Case) -> Outcome:
    """The CPU provider must accept it, and its warnings are passed on."""
    outcome = judge(case)
    if outcome.kind is Kind.NO_REFERENCE:
        raise ToolError(f"{case.refusal('the CPU provider')}: {outcome.message}")
    terminal.pass_on(outcome.log)
    return outcome
