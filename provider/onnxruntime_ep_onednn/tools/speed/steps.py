"""Times each step of a run: instructions from the provider's report, the rest from the profiler."""

import json
import traceback
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.case import Case
from onnxruntime_ep_onednn.tools.errors import explained_as
from onnxruntime_ep_onednn.tools.files import scratch_folder
from onnxruntime_ep_onednn.tools.page.blocks import arrange
from onnxruntime_ep_onednn.tools.report import Partition, Report, read_report

Event = dict[str, Any]
Shapes = list[list[int]]

NODE_EVENT = "_kernel_time"
CONTROL_FLOW = {"If", "Loop", "Scan"}  # their time is that of their bodies, whose steps are listed


@dataclass(frozen=True)
class Step:
    """An instruction of a partition, or a node on the CPU provider."""

    partition: str | None
    kind: str
    nodes: list[str]
    milliseconds: float  # in the mean run
    kernel: str = ""
    gflops: float | None = None
    text: str = ""
    input_shapes: Shapes = field(default_factory=list)
    output_shapes: Shapes = field(default_factory=list)


def total(steps: Iterable[Step]) -> float:
    return sum(step.milliseconds for step in steps)


def measure_steps(case: Case, runs: int) -> tuple[Report, list[Step]]:
    """The steps are in an order in which they can run."""
    report, events = _record(case, runs)
    on_cpu = _cpu_steps(report, events, runs)
    steps = []
    for block in arrange(report):
        if block.partition:
            steps += _instructions(block.partition, runs)
        else:
            steps += [on_cpu.pop(node["name"]) for node in block.nodes if node["name"] in on_cpu]
    # ONNX Runtime made the rest, out of nodes that it was left.
    return report, [*steps, *on_cpu.values()]


def _cpu_steps(report: Report, events: list[Event], runs: int) -> dict[str, Step]:
    # The profiler calls a node that has no name by its op and its index.
    names = {f"{node['op_type']}_{node['index']}": node["name"] for node in report["nodes"]}
    named = {node["name"] for node in report["nodes"]}
    steps: dict[str, Step] = {}
    for event in events:
        name, op_type = event["name"].removesuffix(NODE_EVENT), event["args"]["op_name"]
        if event["args"]["provider"] == sessions.CPU and op_type not in CONTROL_FLOW:
            name = name if name in named else names.get(name, name)
            before = steps[name].milliseconds if name in steps else 0
            steps[name] = Step(
                None,
                op_type,
                [name],
                before + event["dur"] / 1e3 / runs,
                input_shapes=_shapes(event, "input_type_shape"),
                output_shapes=_shapes(event, "output_type_shape"),
            )
    return steps


def _shapes(event: Event, key: str) -> Shapes:
    return [shape for by_type in event["args"].get(key, []) for shape in by_type.values()]


def _record(case: Case, runs: int) -> tuple[Report, list[Event]]:
    with scratch_folder() as folder:
        with explained_as(case.refusal("oneDNN")):
            try:
                profile = _run_session(case, runs, folder)
            except BaseException as error:
                # The traceback would keep the session, which would write its report too late.
                traceback.clear_frames(error.__traceback__)
                raise
        with explained_as("cannot read ONNX Runtime's profile"):
            events = json.loads(profile.read_bytes(), strict=False)
        return read_report(folder), [e for e in events if e["name"].endswith(NODE_EVENT)]


def _run_session(case: Case, runs: int, folder: Path) -> Path:
    """Return the profiler's file. As the session closes, it adds the times to its report."""
    settings = sessions.session_options(case.threads)
    settings.enable_profiling = True
    settings.profile_file_prefix = str(folder / "profile")
    options = {**case.options, "report_dir": str(folder)}
    session = sessions.open_onednn(case.model, settings, options)
    for _ in range(runs):
        session.run(None, case.feed)
    return Path(session.end_profiling())


def _instructions(partition: Partition, runs: int) -> list[Step]:
    return [
        Step(
            partition=partition["name"],
            kind=item["kind"],
            nodes=item["nodes"],
            milliseconds=item["milliseconds"] / runs,
            kernel=item["kernel"],
            gflops=item["flops"] / item["milliseconds"] / 1e6
            if item["flops"] and item["milliseconds"]
            else None,
            text=item["text"],
            input_shapes=item["input_shapes"],
            output_shapes=item["output_shapes"],
        )
        for item in partition["instructions"]
    ]
