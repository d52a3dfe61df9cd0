"""Finds the first place in a model at which the two providers' values part."""

from dataclasses import dataclass

from onnxruntime_ep_onednn.tools.cases import graphs, sessions
from onnxruntime_ep_onednn.tools.cases.case import Case
from onnxruntime_ep_onednn.tools.faults.difference import Difference
from onnxruntime_ep_onednn.tools.faults.dissection import Dissection
from onnxruntime_ep_onednn.tools.faults.judging import judge
from onnxruntime_ep_onednn.tools.faults.outcome import Outcome
from onnxruntime_ep_onednn.tools.faults.trial import run_trial
from onnxruntime_ep_onednn.tools.report import yielded_values


@dataclass(frozen=True)
class Divergence:
    nodes: list[int]  # they turn values that agree into one that does not
    value: Difference


def first_divergence(dissection: Dissection, wrong: Outcome) -> Divergence | None:
    """Compare every value on the way to the wrong outputs. None if looking hides the fault."""
    if wrong.layers:  # which have been compared already
        names = set(wrong.layers.nodes)
        nodes = [at for at, node in enumerate(dissection.nodes) if graphs.node_name(node) in names]
        return Divergence(nodes, wrong.layers.worst) if wrong.wrong_layer else None
    wrong_outputs = [output.name for output in wrong.outputs if output.differs]
    report = dissection.placement()
    edges = {name for node in report["nodes"] if not node["partition"] for name in node["outputs"]}
    edges |= yielded_values(report["partitions"]) | set(wrong_outputs)
    watched = [
        name
        for position in dissection.ancestors(wrong_outputs)
        for name in dissection.nodes[position].output
        if name and name in edges
    ]
    outputs = {output.name: output for output in run_trial(dissection.exposing(watched)).outputs}
    differing = [outputs[name] for name in watched if name in outputs and outputs[name].differs]
    if not any(output.name in wrong_outputs for output in differing):
        return None
    return Divergence(dissection.ancestors([differing[0].name], stop_at=outputs), differing[0])


def untraceable(case: Case, fault: Outcome) -> str:
    """Why no copy of the case shows the fault."""
    if judge(case.with_options(sessions.NO_LOG_OR_DUMPS)).repeats(fault):
        return "The fault repeats, but not in a copy of the model that can be cut"
    return "The fault did not repeat"
