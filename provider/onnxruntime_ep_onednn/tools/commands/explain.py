"""`onednn-ep explain`: where each node runs, why, and what is fused."""

from argparse import Namespace
from collections import Counter
from typing import TypedDict

from onnxruntime_ep_onednn.tools import files, terminal
from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.case import read_options
from onnxruntime_ep_onednn.tools.cases.model_file import read_model
from onnxruntime_ep_onednn.tools.cases.recipe import read_recipe
from onnxruntime_ep_onednn.tools.page import page
from onnxruntime_ep_onednn.tools.report import (
    Q_AND_DQ,
    Report,
    declined_by_reason,
    headline,
    nodes_by_partition,
    op_counts,
    op_name,
)

MOST_ROWS = 6  # of each table, so that all fit a screen


class Fusion(TypedDict):
    kind: str
    op_types: list[str]
    count: int


def run(arguments: Namespace) -> int:
    model = read_model(arguments.model)
    # Placement does not depend on the inputs, but a mistake in them is still worth a message.
    recipe = read_recipe(model, arguments.inputs, arguments.shape)
    if arguments.shape:
        recipe.feed()
    if arguments.html:
        files.check_writable(arguments.html, arguments.force)
    report = sessions.placement(model.path, read_options(arguments))
    if arguments.html:
        files.write(arguments.html, page.draw(report, model.path.name), arguments.force)
    if arguments.json:
        terminal.print_json(_as_json(report))
        return 0
    if arguments.all:
        _show_nodes(report)
        _show_fusions(report)
    else:
        _show_main_fusions(report)
    _show_partitions(report, None if arguments.all else MOST_ROWS)
    terminal.say(headline(report), "bold")
    if not arguments.all:
        terminal.say("--all lists every node.", "dim")
    if arguments.html:
        terminal.wrote(arguments.html)
    return 0


def _show_nodes(report: Report) -> None:
    terminal.table(
        ["node", "op", "runs on"],
        (
            [node["name"], op_name(node), node["partition"] or f"CPU: {node['reason']}"]
            for node in report["nodes"]
        ),
    )


def _show_fusions(report: Report) -> None:
    terminal.table(
        [">count", "fused into", "from"],
        ([f"{f['count']:,}", f["kind"], " + ".join(f["op_types"])] for f in fusions(report)),
    )


def _show_main_fusions(report: Report) -> None:
    counts: Counter[tuple[str, str]] = Counter()
    for fusion in fusions(report):
        ops = [op for op in fusion["op_types"] if op not in Q_AND_DQ]
        around = ["Q and DQ"] if ops != fusion["op_types"] else []
        sources = ", ".join(filter(None, [terminal.some(ops, 5), *around]))
        counts[fusion["kind"], sources] += fusion["count"]
    rows = ([f"{count:,}", *pattern] for pattern, count in counts.most_common())
    terminal.table([">count", "fused into", "from"], rows, MOST_ROWS)


def _show_partitions(report: Report, most: int | None) -> None:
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
        most,
    )
    terminal.table(
        [">count", "left to the CPU provider because", "ops"],
        (
            [f"{len(nodes):,}", reason, terminal.some(op_counts(nodes))]
            for reason, nodes in declined_by_reason(report).items()
        ),
        most,
    )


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
