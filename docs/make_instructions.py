"""Writes docs/instructions.md from the signatures. Usage: python -m docs.make_instructions"""

from __future__ import annotations

from pathlib import Path

from onnxruntime_ep_onednn import _native

PAGE = Path(__file__).with_name("instructions.md")

INTRODUCTION = """\
# Instructions

`python -m docs.make_instructions` generates this page from the signatures in `csrc/kernels/`. It is
for reading a [log](debugging.md) or a [compiled model](file-format.md), and for
[adding an op](adding-an-op.md).

- A kind in **bold** lasts: every later release knows it, with this meaning.
- `x?` may be left out, and `x...` is one or more.
- Planning reads the contents of a *shape* input. A constant *weight* is packed when the Program is
  loaded. Of a *table*, only the rows that are picked are read.
- An attribute is required unless it has a default or a `?`.
"""

SECTIONS = {
    "Plain": "",
    "Fused": "Each has a body of other instructions, which is its meaning.\n",
    "Elementwise": "Operands broadcast. With `keeps_shape`, they must broadcast to the first.\n",
}


def _operand(operand: _native.Operand) -> str:
    name = operand.name + "?" * operand.optional + "..." * operand.many
    role = "" if operand.role == "data" else f" (*{operand.role}*)"
    return f"`{name}`: {operand.types}{role}"


def _attribute(attribute: _native.Attribute) -> str:
    values = ", ".join(f"`{word}`" for word in attribute.words) or attribute.type
    if attribute.default is not None:
        return f"`{attribute.name}={attribute.default}`: {values}"
    return f"`{attribute.name}{'' if attribute.required else '?'}`: {values}"


def _row(kind: _native.Signature) -> str:
    cells = (
        f"**`{kind.name}`**" if kind.lasting else f"`{kind.name}`",
        kind.meaning.replace("*", "\\*") + " It takes an epilogue." * kind.takes_epilogue,
        "<br>".join(map(_operand, kind.inputs)),
        "<br>".join(map(_operand, kind.outputs)),
        "<br>".join(map(_attribute, kind.attributes)),
    )
    return f"| {' | '.join(cells)} |"


def _section(kind: _native.Signature) -> str:
    return "Elementwise" if kind.elementwise else "Fused" if kind.fused else "Plain"


def page() -> str:
    lines = [INTRODUCTION]
    for title, remark in SECTIONS.items():
        lines += [f"## {title}\n", *filter(None, [remark])]
        lines += ["| kind | meaning | inputs | outputs | attributes |", "| --- " * 5 + "|"]
        lines += [_row(kind) for kind in _native.signatures() if _section(kind) == title]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
