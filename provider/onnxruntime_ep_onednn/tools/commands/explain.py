"""`onednn-ep explain`: where each node runs, why, and what is fused."""

from argparse import Namespace
from collections import Counter
from typing import TypedDict

from onnxruntime_ep_onednn.tools import files, terminal
from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.case import read_options
from onnxruntime_ep_onednn.tools.cases.inputs import read_inputs
from onnxruntime_ep_onednn.tools.cases.made_up_inputs import make_inputs
from onnxruntime_ep_onednn.tools.cases.model_file import read_model
from onnxruntime_ep_onednn.tools.page import page
from onnxruntime_ep_onednn.tools.report import (
    Report,
    declined_by_reason,
    headline,
    nodes_by_partition,
    op_counts,
)


class Fusion(TypedDict):
    kind: str
    op_types: list[str]
    count: int


def run(arguments: Namespace) -> int:
    model = read_model(arguments.model)
    # Placement does not depend on the inputs, but a mistake in them is still worth a message.
    if arguments.shape:
        make_inputs(model, dict(arguments.shape))
    if arguments.inputs:
        read_inputs(arguments.inputs, model)
    if arguments.html:
        files.check_writable(arguments.html, arguments.force)
    report = sessions.placement(model.path, read_options(arguments))
    if arguments.html:
        files.write(arguments.html, page.draw(report, model.path.name), arguments.force)
    if arguments.json:
        terminal.print_json(_as_json(report))
        return 0
    show_nodes(report)
    show_fusions(report)
    show_partitions(report)
    if arguments.html:
        terminal.wrote(arguments.html)
    return 0


def show_nodes(report: Report) -> None:
    terminal.table(
        ["node", "op", "runs on"],
        (
            [node["name"], node["op_type"], node["partition"] or f"CPU: {node['reason']}"]
            for node in report["nodes"]
        ),
    )


def show_fusions(report: Report) -> None:
    terminal.table(
        [">count", "fused into", "from"],
        ([f"{f['count']:,}", f["kind"], " + ".join(f["op_types"])] for f in fusions(report)),
    )


def show_partitions(report: Report) -> None:
    members = nodes_by_partition(report)
    terminal.table(
        ["partition", ">nodes", ">instructions", "ops"],
        (
            [
                partition["name"],
                f"{len(members[partition['name']]):,}",
                f"{len(partition['instructions']):,}",
                terminal.some(op_counts(members[partition["name"]])),
            ]
            for partition in report["partitions"]
        ),
    )
    terminal.table(
        [">count", "left to the CPU provider because", "ops"],
        (
            [f"{len(nodes):,}", reason, terminal.some(op_counts(nodes))]
            for reason, nodes in declined_by_reason(report).items()
        ),
    )
    terminal.say(headline(report), "bold")


def fusions(report: Report) -> list[Fusion]:
    """The instructions that stand for several nodes, the commonest pattern first."""
    op_types = {(node["graph"], node["name"]): node["op_type"] for node in report["nodes"]}
    kinds: dict[tuple[str, tuple[str, ...]], str] = {}
    for partition in report["partitions"]:
        for step in partition["instructions"]:
            if len(step["nodes"]) > 1:  # several instructions may share the work of one fusion
                kinds.setdefault((partition["graph"], tuple(step["nodes"])), step["kind"])
    patterns = Counter(
        (kind, tuple(op_types[graph, name] for name in names))
        for (graph, names), kind in kinds.items()
    )
    return [
        Fusion(kind=kind, op_types=list(ops), count=count)
        for (kind, ops), count in patterns.most_common()
    ]


def _as_json(report: Report) -> dict[str, object]:
    return {
        "nodes": report["nodes"],
        "partitions": report["partitions"],
        "reasons": [
            {"reason": reason, "count": len(nodes)}
            for reason, nodes in declined_by_reason(report).items()
        ],
        "fusions": fusions(report),
    }
