"""Arranges a report's nodes as blocks, each a partition or a run of nodes on the CPU provider."""

from collections import defaultdict
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from onnxruntime_ep_onednn.tools.report import Node, Partition, Report

Unit = str | int  # a partition's name, or the position of a node on the CPU provider


@dataclass
class Block:
    partition: Partition | None
    nodes: list[Node]
    sources: list[int] = field(default_factory=list)  # the positions of the blocks that feed it


def arrange(report: Report) -> list[Block]:
    """The blocks, each after those that feed it. Bodies follow the main graph."""
    graphs = defaultdict(list)
    for node in sorted(report["nodes"], key=lambda node: bool(node["graph"])):
        graphs[node["graph"]].append(node)
    partitions = {partition["name"]: partition for partition in report["partitions"]}
    blocks = [block for nodes in graphs.values() for block in _in_order(nodes, partitions)]
    producers = {
        (node["graph"], name): position
        for position, block in enumerate(blocks)
        for node in block.nodes
        for name in node["outputs"]
        if name
    }
    for position, block in enumerate(blocks):
        read = {(node["graph"], name) for node in block.nodes for name in node["inputs"]}
        block.sources = sorted({producers[key] for key in read & producers.keys()} - {position})
    return blocks


def _in_order(nodes: list[Node], partitions: dict[str, Partition]) -> list[Block]:
    members: dict[Unit, list[Node]] = defaultdict(list)
    producers: dict[str, Unit] = {}
    sorter: TopologicalSorter[Unit] = TopologicalSorter()
    for position, node in enumerate(nodes):
        unit = node["partition"] or position
        members[unit].append(node)
        sorter.add(unit, *({producers.get(name, unit) for name in node["inputs"]} - {unit}))
        producers |= {name: unit for name in node["outputs"] if name}
    blocks: list[Block] = []
    for unit in sorter.static_order():
        if isinstance(unit, str):
            blocks.append(Block(partitions[unit], members[unit]))
        elif blocks and blocks[-1].partition is None:
            blocks[-1].nodes += members[unit]
        else:
            blocks.append(Block(None, members[unit]))
    return blocks
