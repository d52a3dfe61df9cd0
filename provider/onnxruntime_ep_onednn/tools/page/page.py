"""Draws a report as one self-contained page.

A drawing of every edge is a thicket at 2,000 nodes. So the map shows only how blocks feed each
other, and a block lists its nodes as chips, which wrap like text.
"""

import base64
import hashlib
from importlib import resources
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from onnxruntime_ep_onednn.text import printable
from onnxruntime_ep_onednn.tools.page.blocks import Block, arrange
from onnxruntime_ep_onednn.tools.report import (
    Q_AND_DQ,
    Instruction,
    Node,
    Report,
    declined_by_reason,
    headline,
    op_counts,
    op_name,
)
from onnxruntime_ep_onednn.tools.terminal import counted, some

ROW, GUTTER, MAP_WIDTH = 28, 48, 300  # pixels
LEGEND = (
    "A chip is a node, and joined chips are fused into one instruction. Blue runs on oneDNN, and"
    " orange on the CPU provider. A dashed chip costs no instruction. Click a chip for its details."
)


def draw(report: Report, title: str) -> bytes:
    blocks = arrange(report)
    style, script = _asset("style", "page.css"), _asset("script", "page.js")
    digest = base64.b64encode(hashlib.sha256(str(script.text).encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = _tag(
        "head",
        _tag("meta", charset="utf-8"),
        _tag("meta", http_equiv="Content-Security-Policy", content=policy),
        _tag("meta", name="viewport", content="width=device-width"),
        _tag("title", f"{title} on oneDNN"),
        style,
    )
    body = _tag(
        "body",
        _header(report, title),
        _tag("nav", _map(blocks), aria_label="Partitions"),
        _tag(
            "main",
            *_reasons(report),
            _tag("p", LEGEND, class_="quiet"),
            *_switch(report),
            *(_card(position, block) for position, block in enumerate(blocks)),
        ),
        _tag("footer", id="details", aria_live="polite"),
        script,
    )
    page = ElementTree.tostring(_tag("html", head, body, lang="en"), "unicode", method="html")
    return f"<!doctype html>\n{page}\n".encode(errors="xmlcharrefreplace")


def _tag(tag: str, /, *content: Element | str, **attributes: object) -> Element:
    """An element. ElementTree escapes its text and attributes, so a name never becomes markup."""
    named = {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    element = Element(tag, named)
    element.text = "".join(printable(part) for part in content if isinstance(part, str))
    element.extend(part for part in content if isinstance(part, Element))
    return element


def _asset(tag: str, name: str) -> Element:
    element = Element(tag)
    element.text = resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
    return element


def _header(report: Report, title: str) -> Element:
    return _tag(
        "header",
        _tag("h1", title),
        _tag("p", headline(report)),
        _tag("output", id="found", class_="quiet"),
        _tag("input", id="search", type="search", placeholder="Find a node, op, tensor or reason"),
    )


def _reasons(report: Report) -> list[Element]:
    rows = [
        _tag(
            "tr",
            _tag("td", f"{len(nodes):,}"),
            _tag("td", _tag("button", reason, class_="reason")),
            _tag("td", some(op_counts(nodes), 5)),
        )
        for reason, nodes in declined_by_reason(report).items()
    ]
    headings = (_tag("th", text) for text in ("nodes", "left to the CPU provider because", "ops"))
    return [_tag("table", _tag("tr", *headings), *rows)] if rows else []


def _switch(report: Report) -> list[Element]:
    count = sum(1 for node in report["nodes"] if node["partition"] and node["op_type"] in Q_AND_DQ)
    text = f"Show the {count:,} Q and DQ nodes that run on oneDNN"
    return [_tag("label", text, _tag("input", id="minor", type="checkbox"))] if count else []


def _side(block: Block) -> str:
    return "onednn" if block.partition else "cpu"


def _title(block: Block) -> str:
    return block.partition["name"] if block.partition else "CPU provider"


def _map(blocks: list[Block]) -> Element:
    """One row for each block, and an arc from each block to those that it feeds."""
    parts = []
    for position, block in enumerate(blocks):
        top = position * ROW
        for source in block.sources:
            start, end = source * ROW + ROW // 2 + 2, top + ROW // 2 - 6
            bend = max(GUTTER - 8 - 8 * (position - source), -12)
            arc = f"M{GUTTER} {start}C{bend} {start} {bend} {end} {GUTTER} {end}"
            parts.append(_tag("path", d=arc))
        label = _title(block) if block.partition else f"CPU: {block.nodes[0]['op_type'][:16]}"
        row = (
            _tag("rect", x=GUTTER, y=top, width=MAP_WIDTH - GUTTER - 1, height=ROW - 4, rx=4),
            _tag("text", label, x=GUTTER + 8, y=top + 16),
            _tag("text", f"{len(block.nodes):,}", x=MAP_WIDTH - 8, y=top + 16, text_anchor="end"),
        )
        parts.append(_tag("a", *row, href=f"#block-{position}", class_=_side(block)))
    return _tag("svg", *parts, width=MAP_WIDTH, height=len(blocks) * ROW)


def _card(position: int, block: Block) -> Element:
    facts = [counted(len(block.nodes), "node"), some(op_counts(block.nodes))]
    if block.partition:
        facts.insert(1, counted(len(block.partition["instructions"]), "instruction"))
    if body := block.nodes[0]["graph"]:
        facts.append(f"in {body}")
    summary = _tag(
        "summary", _tag("b", _title(block)), _tag("span", " · ".join(facts), class_="quiet")
    )
    chips = _tag("div", *_chip_groups(block))
    return _tag("details", summary, chips, id=f"block-{position}", class_=_side(block), open="")


def _chip_groups(block: Block) -> list[Element]:
    """Each node once, joined to the others of the largest instruction that it is part of."""
    instructions = block.partition["instructions"] if block.partition else []
    homes: dict[str, Instruction] = {}
    for instruction in sorted(instructions, key=lambda item: -len(item["nodes"])):
        for name in instruction["nodes"]:
            homes.setdefault(name, instruction)
    groups: dict[int, Element] = {}
    for node in block.nodes:
        home = homes.get(node["name"])
        kind = "group folded" if block.partition and not home else "group"
        groups.setdefault(id(home or node), _tag("span", class_=kind)).append(_chip(node, home))
    return list(groups.values())


def _chip(node: Node, instruction: Instruction | None) -> Element:
    lines = [
        f"{node['name']} ({op_name(node)})",
        f"inputs: {', '.join(node['inputs'])}",
        f"outputs: {', '.join(node['outputs'])}",
    ]
    if instruction:
        lines.append(f"instruction: {instruction['text']}")
    if node["reason"]:
        lines.append(f"reason: {node['reason']}")
    label = Q_AND_DQ.get(node["op_type"], node["op_type"])
    kind = "chip minor" if node["op_type"] in Q_AND_DQ and node["partition"] else "chip"
    return _tag("button", label, class_=kind, title="\n".join(map(printable, lines)))
