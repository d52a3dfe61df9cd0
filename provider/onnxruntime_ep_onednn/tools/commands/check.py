"""`onednn-ep check`: are the results the same, is it faster, and what next."""

from argparse import Namespace
from dataclasses import asdict

from onnxruntime_ep_onednn.tools import terminal
from onnxruntime_ep_onednn.tools.cases.case import Case, read_case
from onnxruntime_ep_onednn.tools.commands.compare import outcome_as_json
from onnxruntime_ep_onednn.tools.faults.difference import worst
from onnxruntime_ep_onednn.tools.faults.judging import DIFFERENT, judge_users_case
from onnxruntime_ep_onednn.tools.faults.outcome import Kind, Outcome
from onnxruntime_ep_onednn.tools.report import headline
from onnxruntime_ep_onednn.tools.speed.advice import STAGES, Evidence, advise, gather_evidence

TRACE_IT = (
    "`onednn-ep compare`, with the same flags, names the nodes at fault, which the option"
    " exclude_nodes leaves to the CPU provider. `onednn-ep reduce` writes a repro for a bug report."
)


def run(arguments: Namespace) -> int:
    case = read_case(arguments)
    outcome = judge_users_case(case)
    evidence = None
    if outcome.kind in (Kind.SAME, Kind.WRONG):  # or else this process would not survive timing it
        with terminal.progress_bar(STAGES) as begin:
            evidence = gather_evidence(case, arguments.turns, begin)
    is_same = outcome.kind is Kind.SAME
    advice = advise(evidence) if evidence and is_same else [TRACE_IT]
    if arguments.json:
        speed = asdict(evidence.speed) if evidence else {"speedup": None, "partitions": None}
        coverage = evidence and evidence.coverage
        terminal.print_json(
            outcome_as_json(outcome, case) | speed | {"coverage": coverage, "advice": advice}
        )
    else:
        terminal.labelled([("Results", _results(outcome, case)), *_measurements(evidence)])
        terminal.say()
        terminal.say(*_verdict(is_same, evidence))
        terminal.labelled(("-", sentence) for sentence in advice)
    return 0 if is_same else DIFFERENT


def _results(outcome: Outcome, case: Case) -> str:
    verdict = f"{outcome.verdict(case.tolerance)}."
    if not outcome.outputs:
        return verdict
    value = outcome.wrong_layer.worst if outcome.wrong_layer else worst(outcome.outputs)
    return f"{verdict} The worst is '{value.name}': {value}."


def _measurements(evidence: Evidence | None) -> list[tuple[str, str]]:
    if not evidence:
        return []
    speed, peer = evidence.speed, "on the CPU provider"
    times = f"{speed.onednn_milliseconds:.3f} ms, against {speed.cpu_milliseconds:.3f} ms {peer}"
    opening = f"{speed.onednn_opening_seconds:.2f} s, against {speed.cpu_opening_seconds:.2f} s"
    return [
        ("Speed-up", f"{speed}. A run takes {times}."),
        ("Coverage", f"{evidence.coverage:.0%} of the time. {headline(evidence.report)}"),
        ("Opening", f"{opening} {peer}."),
    ]


def _verdict(is_same: bool, evidence: Evidence | None) -> tuple[str, str]:
    """A sentence, and its style."""
    if not (is_same and evidence):
        return "Do not use the provider for this model as it stands.", "bold red"
    if evidence.is_faster:
        return "Use the provider: it gives the same results, faster.", "bold green"
    if evidence.is_slower:
        return "Leave this model on the CPU provider, which is faster.", "bold yellow"
    if not evidence.speed.partitions:
        return "The provider takes no node of this model, so it changes nothing.", "bold yellow"
    return "The provider gives the same results, but no clear gain.", "bold yellow"
