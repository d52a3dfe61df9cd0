"""Finds the first place in a model at which the two providers' values part."""

from dataclasses import dataclass

from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.faults.difference import Difference
from onnxruntime_ep_onednn.tools.faults.dissection import Dissection
from onnxruntime_ep_onednn.tools.faults.outcome import Outcome
from onnxruntime_ep_onednn.tools.faults.trial import run_trial


@dataclass(frozen=True)
class Divergence:
    nodes: list[int]  # they turn values that agree into one that does not
    value: Difference


def first_divergence(dissection: Dissection, wrong: Outcome) -> Divergence | None:
    """Compare every value on the way to the wrong outputs. None if looking hides the fault."""
    wrong_outputs = [output.name for output in wrong.outputs if output.differs]
    edges = _instruction_edges(dissection) | set(wrong_outputs)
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


def _instruction_edges(dissection: Dissection) -> set[str]:
    """The values that can be made outputs without undoing a fusion."""
    report = sessions.placement(dissection.whole.model, dissection.whole.options)
    edges = {name for node in report["nodes"] if not node["partition"] for name in node["outputs"]}
    for partition in report["partitions"]:
        edges.update(partition["outputs"])
        for instruction in partition["instructions"]:
            edges.update(instruction["outputs"])
    return edges
