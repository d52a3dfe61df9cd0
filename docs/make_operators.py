"""Writes docs/operators.md from the registry. Usage: python -m docs.make_operators"""

from __future__ import annotations

from pathlib import Path

from onnxruntime_ep_onednn.ops import registry

PAGE = Path(__file__).with_name("operators.md")

INTRODUCTION = f"""\
# Operators

`python -m docs.make_operators` generates this page from the registry.

The provider takes these ops from opset {registry.OLDEST_OPSET} to {registry.NEWEST_OPSET}. \
Any other op, type or attribute runs on the CPU
provider, and the [debug log](debugging.md) gives the reason.

The types are those of the first input. `f32` includes float16 and bfloat16, which are computed in
f32. `any` is every type but strings, complex numbers and the 8-bit floats and smaller.
"""


def page() -> str:
    lines = [INTRODUCTION]
    for domain, title in (("", "ONNX"), (registry.MICROSOFT, registry.MICROSOFT)):
        lines += [f"## {title}", "", "| op | types | declined |", "| --- | --- | --- |"]
        for (own_domain, name), op in sorted(registry.REGISTRY.items()):
            types = "any" if op.types == registry.ANY else ", ".join(map(str, sorted(op.types)))
            if own_domain == domain:
                lines.append(f"| {name} | {types} | {op.limits} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
