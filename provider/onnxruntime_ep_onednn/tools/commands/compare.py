"""`onednn-ep compare`: the error of each output, and the first nodes that go wrong."""

from argparse import Namespace
from dataclasses import asdict, dataclass, field

from onnxruntime_ep_onednn.tools import terminal
from onnxruntime_ep_onednn.tools.cases import graphs
from onnxruntime_ep_onednn.tools.cases.case import Case, read_case
from onnxruntime_ep_onednn.tools.faults.difference import Difference
from onnxruntime_ep_onednn.tools.faults.dissection import dissect
from onnxruntime_ep_onednn.tools.faults.divergence import first_divergence
from onnxruntime_ep_onednn.tools.faults.outcome import Kind, Outcome
from onnxruntime_ep_onednn.tools.faults.shrinking import Search
from onnxruntime_ep_onednn.tools.faults.trial import first_trial

DIFFERENT = 1


@dataclass(frozen=True)
class Culprits:
    nodes: list[str] = field(default_factory=list)  # none if the fault did not repeat
    op_types: list[str] = field(default_factory=list)
    value: Difference | None = None  # the first that differs, if that is how they were found
    alone: bool = False  # whether they show the fault on the CPU provider's inputs


def run(arguments: Namespace) -> int:
    case = read_case(arguments)
    outcome = first_trial(case)
    if not arguments.json:
        _show_outcome(outcome, case)
    culprits = None if outcome.kind is Kind.SAME else _find_culprits(case, outcome)
    if arguments.json:
        terminal.print_json(
            {
                "result": outcome.kind,
                "message": outcome.message,
                "tolerance": case.tolerance,
                "inputs": case.inputs_as_json(),
                "outputs": [asdict(output) for output in outcome.outputs],
                "first_divergence": culprits and asdict(culprits),
            }
        )
    elif culprits:
        _show_culprits(culprits)
    return DIFFERENT if culprits else 0


def _find_culprits(case: Case, fault: Outcome) -> Culprits:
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
        ["output", ">error", "verdict", "detail"],
        (
            [
                output.name,
                "-" if output.error is None else f"{output.error:.1e}",
                "DIFFERS" if output.differs else "ok",
                output.detail,
            ]
            for output in outcome.outputs
        ),
    )
    if outcome.kind is Kind.SAME:
        terminal.say(f"The providers agree within {case.tolerance:g}.", "bold green")
    elif outcome.kind is Kind.WRONG:
        terminal.say(f"The providers differ by more than {case.tolerance:g}.", "bold red")
    else:
        terminal.say(f"Only the CPU provider runs this. On oneDNN, {outcome}", "bold red")


def _show_culprits(culprits: Culprits) -> None:
    if not culprits.nodes:
        terminal.say("The fault did not repeat, so it cannot be traced to a node.")
        return
    if culprits.value:
        terminal.say(f"They first part at '{culprits.value.name}': {culprits.value}")
    terminal.say()
    terminal.table(["node", "op"], zip(culprits.nodes, culprits.op_types, strict=True))
    if culprits.alone:
        terminal.say("These nodes show the fault by themselves. `onednn-ep reduce` writes a repro.")
    else:
        terminal.say("By themselves these nodes agree: smaller errors build up before them.")
