"""What the provider says on standard error: warnings, and the debug log."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from .._native import PROVIDER_NAME
from ..text import printable


def warn(message: str) -> None:
    # One place in the source, so that Python's default filter shows each message once.
    warnings.warn(f"{PROVIDER_NAME}: {printable(message)}", RuntimeWarning, stacklevel=1)


def print_log(report: dict[str, Any]) -> None:
    lines = [_node_line(node) for node in report["nodes"]]
    for partition in report["partitions"]:
        lines.append(f"Partition {partition['name']}:")
        for instruction in partition["instructions"]:
            lines.append(f"  {instruction['text']}  # {', '.join(instruction['nodes'])}")
    taken = sum(node["partition"] is not None for node in report["nodes"])
    lines.append(
        f"{PROVIDER_NAME}: {taken} of {len(report['nodes'])} nodes in "
        f"{len(report['partitions'])} partitions, on {report['processor']['instruction_set']}"
    )
    print("\n".join(map(printable, lines)), file=sys.stderr, flush=True)


def _node_line(node: dict[str, Any]) -> str:
    """As the built-in provider writes it, with the reason added."""
    line = (
        f"Operator type: [{node['op_type']}] index: [{node['index']}] name: [{node['name']}] "
        f"supported: [{int(node['reason'] is None)}]"
    )
    return line if node["reason"] is None else f"{line} reason: [{node['reason']}]"
