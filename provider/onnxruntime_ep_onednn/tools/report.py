"""The JSON file that the provider writes for a session when `report_dir` is set."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from onnxruntime_ep_onednn.tools.errors import ToolError
from onnxruntime_ep_onednn.tools.terminal import counted

# A quantised model has several of these for each op that does the work.
Q_AND_DQ = {"QuantizeLinear": "Q", "DequantizeLinear": "DQ"}


class Node(TypedDict):
    index: int
    name: str
    op_type: str
    domain: str
    graph: str
    inputs: list[str]
    outputs: list[str]
    partition: str | None
    reason: str | None


class Instruction(TypedDict):
    kind: str
    text: str
    nodes: list[str]
    outputs: list[str]
    kernel: str
    milliseconds: float
    spread_milliseconds: float
    flops: float
    input_shapes: list[list[int]]
    output_shapes: list[list[int]]


class Partition(TypedDict):
    name: str
    graph: str
    inputs: list[str]
    outputs: list[str]
    runs: int
    instructions: list[Instruction]


class Processor(TypedDict):
    instruction_set: str
    bf16: bool
    vnni: bool


class Report(TypedDict):
    version: str
    onednn: str
    model: str
    processor: Processor
    options: dict[str, object]
    nodes: list[Node]
    partitions: list[Partition]


def read_report(folder: Path) -> Report:
    """Read the report of the one session that had `folder` as its `report_dir`."""
    for path in folder.glob("OneDnn_*.json"):
        report: Report = json.loads(path.read_bytes())
        return report
    raise ToolError(f"the provider wrote no report into {folder}")


def declined_by_reason(report: Report) -> dict[str, list[Node]]:
    """The nodes on the CPU provider, the commonest reason first."""
    groups = defaultdict(list)
    for node in report["nodes"]:
        if not node["partition"]:
            groups[node["reason"] or ""].append(node)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def nodes_by_partition(report: Report) -> dict[str | None, list[Node]]:
    groups = defaultdict(list)
    for node in report["nodes"]:
        groups[node["partition"]].append(node)
    return groups


def yielded_values(partitions: Iterable[Partition]) -> set[str]:
    """Those of their values that can be made outputs without undoing a fusion."""
    yielders = (one for partition in partitions for one in (partition, *partition["instructions"]))
    return {name for one in yielders for name in one["outputs"]}


def op_name(node: Node) -> str:
    return f"{node['domain']}.{node['op_type']}" if node["domain"] else node["op_type"]


def op_counts(nodes: Iterable[Node]) -> list[str]:
    """Entries such as "53 Conv", the commonest op first, but Q and DQ last."""
    counts = Counter(map(op_name, nodes)).most_common()
    counts.sort(key=lambda entry: entry[0] in Q_AND_DQ)
    return [f"{count:,} {op_type}" for op_type, count in counts]


def headline(report: Report) -> str:
    claimed = sum(1 for node in report["nodes"] if node["partition"])
    return (
        f"oneDNN runs {claimed:,} of {counted(len(report['nodes']), 'node')},"
        f" in {counted(len(report['partitions']), 'partition')}."
    )
