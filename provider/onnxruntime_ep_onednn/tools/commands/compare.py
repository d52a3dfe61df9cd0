"""`onednn-ep compare`: the error of each output, and the first nodes that go wrong."""

from argparse import Namespace
from dataclasses import asdict, dataclass, field

from onnxruntime_ep_onednn.tools import terminal
from onnxruntime_ep_onednn.tools.cases import graphs
from onnxruntime_ep_onednn.tools.cases.case import Case, read_case
from onnxruntime_ep_onednn.tools.faults.difference import Difference
from onnxruntime_ep_onednn.tools.faults.dissection import dissect
from onnxruntime_ep_onednn.tools.faults.divergence import first_divergence, untraceable
from onnxruntime_ep_onednn.tools.faults.judging import DIFFERENT, judge_users_case
from onnxruntime_ep_onednn.tools.faults.outcome import Kind, Outcome
from onnxruntime_ep_onednn.tools.faults.shrinking import Search


@dataclass(frozen=True)
class Culprits:
    nodes: list[str] = field(default_factory=list)  # none if the fault cannot be traced
    op_types: list[str] = field(default_factory=list)
    value: Difference | None = None  # the first that differs, if that is how they were found
    alone: bool = False  # whether they show the fault when both providers give them the same inputs


def run(arguments: Namespace) -> int:
    case = read_case(arguments)
    outcome = judge_users_case(case)
    if not arguments.json:
        _show_outcome(outcome, case)
    culprits = None if outcome.kind is Kind.SAME else _find_culprits(case, outcome)
    if arguments.json:
        traced = culprits and asdict(culprits)
        terminal.print_json(outcome_as_json(outcome, case) | {"first_divergence": traced})
    elif culprits and culprits.nodes:
        _show_culprits(culprits)
    elif culprits:
        terminal.say(f"{untraceable(case, outcome)}, so it cannot be traced to a node.")
    return DIFFERENT if culprits else 0


def outcome_as_json(outcome: Outcome, case: Case) -> dict[str, object]:
    return {
        "result": outcome.kind,
        "message": outcome.message,
        "tolerance": case.tolerance,
        "inputs": case.inputs_as_json(),
        "outputs": [asdict(output) for output in outcome.outputs],
        "layers": outcome.layers and asdict(outcome.layers),
    }


def _find_culprits(case: Case, fault: Outcome) -> Culprits:
    if layer := fault.wrong_layer:
        return Culprits(layer.nodes, layer.op_types, layer.worst, alone=True)
    with terminal.progress() as show, dissect(case) as dissection:
        search = Search(dissection, fault, show)
        if fault.kind is Kind.WRONG and (divergence := first_divergence(dissection, fault)):
            positions, value = divergence.nodes, divergence.value
            alone = search.shows_fault(positions)
        elif search.shrink():
            positions, value, alone = search.best, None, True
        else:
            return Culprits()
    nodes = [dissection.nodes[position] for position in positions]
    return Culprits([*map(graphs.node_name, nodes)], [node.op_type for node in nodes], value, alone)


def _show_outcome(outcome: Outcome, case: Case) -> None:
    terminal.table(
        ["output", ">error", ">RMS", "verdict", "detail"],
        (
            [
                output.name,
                _figure(output.error),
                _figure(output.rms_error),
                "DIFFERS" if output.differs else "ok",
                output.detail,
            ]
            for output in outcome.outputs
        ),
    )
    style = "bold green" if outcome.kind is Kind.SAME else "bold red"
    terminal.say(f"{outcome.verdict(case.tolerance)}.", style)
    if layers := outcome.layers:
        terminal.say(
            f"On the same inputs, {'that' if outcome.wrong_layer else 'the worst'} layer has an RMS"
            f" error of {_figure(layers.worst.rms_error)}. Allowed: {layers.rms_tolerance:g}, or"
            " more where the layer magnifies a rounding."
        )


def _figure(error: float | None) -> str:
    return "-" if error is None else f"{error:.1e}"


def _show_culprits(culprits: Culprits) -> None:
    if culprits.value:
        terminal.say(f"They first part at '{culprits.value.name}': {culprits.value}")
    terminal.say()
    terminal.table(["node", "op"], zip(culprits.nodes, culprits.op_types, strict=True))
    if culprits.alone:
        terminal.say("These nodes show the fault by themselves. `onednn-ep reduce` writes a repro.")
    else:
        terminal.say("By themselves these nodes agree: smaller errors build up before them.")
