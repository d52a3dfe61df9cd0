"""A session's placement, instructions and times, for the log and for `report_dir`."""

from __future__ import annotations

import dataclasses
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import _native
from ..graph import Graph, Node
from ..options import Options
from ..program import Program
from .files import folder_from, save


class Report:
    """Collects nothing unless the log or the file is wanted."""

    def __init__(self, name: str, options: Options) -> None:
        processor = _native.processor()
        self.data: dict[str, Any] = {
            "version": _native.VERSION,
            "onednn": _native.ONEDNN_VERSION,
            "model": "",
            "processor": {
                "instruction_set": processor.instruction_set,
                "bf16": processor.bf16,
                "vnni": processor.vnni,
            },
            "options": dataclasses.asdict(options),
            "nodes": [],
            "partitions": [],
        }
        self._wanted = options.debug_log or bool(options.report_dir)
        self._nodes: dict[str, dict[tuple[str, ...], dict[str, Any]]] = {}  # by graph and outputs
        self._executables: list[_native.Executable] = []
        self._path = (
            folder_from(options.report_dir) / f"{name}.json" if options.report_dir else None
        )
        if self._path:  # when the session closes, or else when Python exits
            weakref.finalize(
                self, _save_with_times, self._path, self.data, self._executables, os.getpid()
            )

    def set_nodes(self, graph: Graph, verdicts: Sequence[tuple[Node, str | None]]) -> None:
        """A graph is offered again after functions are inlined, with our partitions as nodes."""
        if not self._wanted:
            return
        self.data["model"] = graph.model_path or self.data["model"]
        earlier = self._nodes.get(graph.path, {})
        entries = {k: v for k, v in earlier.items() if v["partition"]}
        for node, reason in verdicts:
            if node.provider and node.outputs in earlier:  # it was taken because we had declined it
                reason = earlier[node.outputs]["reason"]
            if node.provider != _native.PROVIDER_NAME:
                entries[node.outputs] = {
                    "index": node.index,
                    "name": node.name,
                    "op_type": node.op_type,
                    "domain": node.domain,
                    "graph": graph.path,
                    "inputs": node.inputs,
                    "outputs": node.outputs,
                    "partition": None,
                    "reason": reason,
                }
        self._nodes[graph.path] = entries
        if not graph.path:
            self.data["nodes"] = [
                e for path in sorted(self._nodes) for e in self._nodes[path].values()
            ]

    def add_partition(
        self, name: str, graph: Graph, program: Program, executable: _native.Executable
    ) -> None:
        if not self._wanted:
            return
        for node in graph.nodes:
            self._nodes[graph.path][node.outputs]["partition"] = name
        instructions = [
            {
                "kind": instruction.kind,
                "text": text,
                "nodes": [origin.name for origin in instruction.all_origins()],
                "outputs": [value.name for value in instruction.results if value.name],
                "kernel": "",
                "milliseconds": 0.0,
                "flops": 0,
            }
            for instruction, text in zip(program.instructions, program.lines(), strict=True)
        ]
        self._executables.append(executable)
        self.data["partitions"].append(
            {
                "name": name,
                "graph": graph.path,
                "inputs": graph.inputs,
                "outputs": graph.outputs,
                "runs": 0,
                "instructions": instructions,
            }
        )

    def save(self) -> None:
        if self._path:
            _save(self._path, self.data)


def _save(path: Path, data: dict[str, Any]) -> None:
    import json

    save(path, lambda file: file.write_text(json.dumps(data)))


def _save_with_times(
    path: Path, data: dict[str, Any], executables: Sequence[_native.Executable], owner: int
) -> None:
    if os.getpid() != owner:  # a forked child must not replace its parent's times
        return
    for partition, executable in zip(data["partitions"], executables, strict=True):
        partition["runs"] = executable.runs
        measured = zip(partition["instructions"], executable.measurements(), strict=True)
        for instruction, (kernel, nanoseconds, flops, spread) in measured:
            instruction.update(kernel=kernel, milliseconds=nanoseconds / 1e6, flops=flops)
            instruction["spread_milliseconds"] = spread / 1e6
    _save(path, data)
