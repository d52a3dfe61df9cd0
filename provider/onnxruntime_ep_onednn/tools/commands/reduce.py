"""`onednn-ep reduce`: shrinks a fault to a few nodes, and writes a repro that can be shared."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from onnxruntime_ep_onednn.tools import files, terminal
from onnxruntime_ep_onednn.tools.cases import graphs
from onnxruntime_ep_onednn.tools.cases.case import Case, read_case
from onnxruntime_ep_onednn.tools.errors import INTERRUPTED
from onnxruntime_ep_onednn.tools.faults.dissection import Dissection, dissect
from onnxruntime_ep_onednn.tools.faults.divergence import first_divergence, untraceable
from onnxruntime_ep_onednn.tools.faults.judging import judge_users_case
from onnxruntime_ep_onednn.tools.faults.outcome import Kind, Outcome
from onnxruntime_ep_onednn.tools.faults.shrinking import Search
from onnxruntime_ep_onednn.tools.repro import repro

NO_FAULT = 1


@dataclass(frozen=True)
class Reduction:
    finding: repro.Finding
    nodes: list[str]  # by their real names, which only the user sees
    trials: int
    interrupted: bool


def run(arguments: Namespace) -> int:
    case = read_case(arguments)
    paths = [arguments.output / name for name in repro.FILES]
    for path in paths:
        files.check_writable(path, arguments.force)
    fault = judge_users_case(case)
    if fault.kind is Kind.SAME:
        return _no_fault(fault.verdict(case.tolerance), arguments.json)
    if not arguments.json:
        terminal.say(f"Found: {fault}", "bold red")
    with terminal.progress() as show, dissect(case) as dissection:
        reduction = _reduce(dissection, fault, arguments.keep_data, show)
    if reduction is None:
        return _no_fault(untraceable(case, fault), arguments.json)
    repro.write_files(reduction.finding, case, arguments.output, arguments.force)
    if arguments.json:
        terminal.print_json(_as_json(reduction, fault, case, paths))
    else:
        _show(reduction, paths)
    return INTERRUPTED if reduction.interrupted else 0


def _reduce(
    dissection: Dissection, fault: Outcome, keep_data: bool, show: Callable[[str], None]
) -> Reduction | None:
    search = Search(dissection, fault, show)
    interrupted = False
    try:
        divergence = first_divergence(dissection, fault) if fault.kind is Kind.WRONG else None
        if not search.shrink(divergence.nodes if divergence else ()):
            return None
    except KeyboardInterrupt:
        interrupted = True
    show("Checking the repro. Ctrl-C writes it unchecked.")
    try:
        finding = repro.disguise(search.smallest_case(), fault, keep_data)
    except KeyboardInterrupt:
        interrupted = True
        finding = repro.disguise_unchecked(search.smallest_case(), fault, keep_data)
    names = [graphs.node_name(dissection.nodes[position]) for position in search.best]
    return Reduction(finding, names, search.trials, interrupted)


def _no_fault(cause: str, as_json: bool) -> int:
    if as_json:
        terminal.print_json({"fault": None, "message": cause, "files": []})
    else:
        terminal.say(f"{cause}, so there is nothing to reduce.")
    return NO_FAULT


def _show(reduction: Reduction, paths: list[Path]) -> None:
    verb = "Interrupted at" if reduction.interrupted else "Reduced to"
    terminal.say(
        f"{verb} {terminal.counted(len(reduction.nodes), 'node')} after"
        f" {terminal.counted(reduction.trials, 'trial')}: {terminal.some(reduction.nodes, 10)}",
        "bold",
    )
    data = reduction.finding.data
    terminal.say(repro.VERDICTS[data], "" if data is repro.Data.RANDOM else "yellow")
    for path in paths:
        terminal.wrote(path)


def _as_json(
    reduction: Reduction, fault: Outcome, case: Case, paths: list[Path]
) -> dict[str, object]:
    return {
        "fault": fault.kind,
        "message": str(fault),
        "inputs": case.inputs_as_json(),
        "nodes": reduction.nodes,
        "trials": reduction.trials,
        "interrupted": reduction.interrupted,
        "data": reduction.finding.data,
        "options": reduction.finding.repro.options,
        "files": [*map(str, paths)],
    }
