"""Turns the smallest faulty case into files to share, and checks that they still show the fault."""

import io
import re
import shlex
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import numpy as np
import onnx

from onnxruntime_ep_onednn.text import printable
from onnxruntime_ep_onednn.tools import files, system
from onnxruntime_ep_onednn.tools.cases.arrays import Array, describe
from onnxruntime_ep_onednn.tools.cases.case import Case
from onnxruntime_ep_onednn.tools.cases.sessions import NO_LOG_OR_DUMPS
from onnxruntime_ep_onednn.tools.errors import ToolError
from onnxruntime_ep_onednn.tools.faults.judging import judge
from onnxruntime_ep_onednn.tools.faults.outcome import Outcome
from onnxruntime_ep_onednn.tools.repro.anonymous import Repro, anonymise
from onnxruntime_ep_onednn.tools.terminal import counted

MODEL, INPUTS, REPORT = FILES = "repro.onnx", "repro.inputs.npz", "report.md"
RANDOM_DRAWS = 4
MOST_NODES_LISTED = 40


class Data(StrEnum):
    RANDOM = "random"
    REAL = "real"
    NEEDS_REAL = "needs real values"
    UNCONFIRMED = "unconfirmed"


VERDICTS = {
    Data.RANDOM: "Names, weights and inputs were replaced, and the fault remains.",
    Data.REAL: "Names were replaced, and the fault remains. Weights and inputs are the REAL ones.",
    Data.NEEDS_REAL: "The fault needs the real values. This repro has random ones, and does not"
    " show it: pass --keep-data to write the real ones.",
    Data.UNCONFIRMED: "The fault was not confirmed on this repro.",
}


@dataclass(frozen=True)
class Finding:
    repro: Repro
    data: Data
    fault: str


def disguise(case: Case, fault: Outcome, keep_data: bool) -> Finding:
    """Find a copy of the case that gives nothing away and still shows the fault."""
    for seed in [None] if keep_data else range(RANDOM_DRAWS):
        repro = anonymise(case, seed)
        if (outcome := _try(repro, case)).repeats(fault):
            repro = _without_needless_claim(repro, case, fault)
            return Finding(repro, Data.REAL if keep_data else Data.RANDOM, str(outcome))
    needs_real = not keep_data and _try(anonymise(case, None), case).repeats(fault)
    # The kind alone, since a message about the real values might quote them.
    return Finding(repro, Data.NEEDS_REAL if needs_real else Data.UNCONFIRMED, fault.kind)


def disguise_unchecked(case: Case, fault: Outcome, keep_data: bool) -> Finding:
    return Finding(anonymise(case, None if keep_data else 0), Data.UNCONFIRMED, fault.kind)


def write_files(finding: Finding, case: Case, folder: Path, force: bool) -> None:
    inputs = io.BytesIO()
    np.savez(inputs, allow_pickle=False, **finding.repro.feed)
    contents = _serialise(finding.repro), inputs.getvalue(), _bug_report(finding, case).encode()
    for name, content in zip(FILES, contents, strict=True):
        files.write(folder / name, content, force)


def _serialise(repro: Repro) -> bytes:
    try:
        return bytes(repro.model.SerializeToString())
    except Exception as error:  # protobuf's versions raise different errors
        raise ToolError(
            "the faulty nodes hold over 2 GB of weights, too much for a repro"
        ) from error


def _try(repro: Repro, case: Case) -> Outcome:
    with files.scratch_folder() as folder:
        files.write(folder / MODEL, _serialise(repro), force=False)
        options = {**repro.options, **NO_LOG_OR_DUMPS}
        return judge(replace(case, model=folder / MODEL, feed=repro.feed, options=options))


def _without_needless_claim(repro: Repro, case: Case, fault: Outcome) -> Repro:
    others = {key: value for key, value in repro.options.items() if key != "claim"}
    plain = replace(repro, options={**others, "claim": "auto"})
    return replace(repro, options=others) if _try(plain, case).repeats(fault) else repro


def _bug_report(finding: Finding, case: Case) -> str:
    repro = finding.repro
    options = [f"{key}={value}" for key, value in repro.options.items()]
    command = ["onednn-ep", "compare", MODEL, "--inputs", INPUTS]
    command += [word for option in options for word in ("--option", option)]
    command += [] if case.by_layers else ["--tolerance", f"{case.tolerance:g}"]
    command += ["--threads", str(case.threads)] if case.threads else []
    command += ["--timeout", f"{case.timeout:g}"] if case.timeout else []
    facts = [*system.labelled_facts(), ("options", ", ".join(options) or "defaults")]
    sections = [
        f"## A fault in {counted(len(repro.model.graph.node), 'node')}",
        _block([re.sub(r"(?<![\w)\]])/\S*/", "", finding.fault)]),  # paths lose their folders
        VERDICTS[finding.data],
        _block([shlex.join(command)]),
        _block(_listing(repro)),
        "\n".join(["| | |", "| --- | --- |", *(f"| {key} | {value} |" for key, value in facts)]),
    ]
    if repro.unchanged:
        kept = [f"{name} = {_values(value)}" for name, value in repro.unchanged.items()]
        sections[5:5] = ["These sizes, axes and common constants keep their values:", _block(kept)]
    return "\n\n".join(sections) + "\n"


def _block(lines: list[str]) -> str:
    return "\n".join(f"    {printable(line)}" for line in lines)


def _listing(repro: Repro) -> list[str]:
    graph = repro.model.graph
    if len(graph.node) > MOST_NODES_LISTED:
        return [f"{len(graph.node):,} nodes: see {MODEL}"]
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    lines = [f"{name}: {describe(value)}" for name, value in (repro.feed | weights).items()]
    return lines + [_node_line(node) for node in graph.node]


def _node_line(node: onnx.NodeProto) -> str:
    attributes = [onnx.helper.printable_attribute(attribute) for attribute in node.attribute]
    operands = ", ".join([*node.input, *map(str, attributes)])
    return f"{', '.join(node.output)} = {node.op_type}({operands})"


def _values(value: Array) -> str:
    if value.size > 1 and np.all(value == value.flat[0]):
        return f"all {value.flat[0]}"
    return str(value.tolist())
