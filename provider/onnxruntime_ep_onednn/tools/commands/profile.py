"""`onednn-ep profile`: where the time of a run goes."""

import json
from argparse import Namespace
from collections import defaultdict
from dataclasses import asdict
from itertools import groupby

from onnxruntime_ep_onednn.tools import files, terminal
from onnxruntime_ep_onednn.tools.cases.case import read_case
from onnxruntime_ep_onednn.tools.speed.steps import Shapes, Step, measure_steps, total

CPU_LABEL = "CPU provider"


def run(arguments: Namespace) -> int:
    case = read_case(arguments, may_be_compiled=True)
    if arguments.trace:
        files.check_writable(arguments.trace, arguments.force)
    _, steps = measure_steps(case, arguments.runs)
    if arguments.trace:
        files.write(arguments.trace, json.dumps(_trace(steps)).encode(), arguments.force)
    on_onednn = total(step for step in steps if step.partition)
    on_cpu = total(step for step in steps if not step.partition)
    if arguments.json:
        terminal.print_json(
            {
                "runs": arguments.runs,
                "inputs": case.inputs_as_json(),
                "onednn_milliseconds": on_onednn,
                "cpu_milliseconds": on_cpu,
                "steps": [asdict(step) for step in steps],
            }
        )
        return 0
    _show_slowest(steps, arguments.top)
    _show_kinds(steps)
    milliseconds, share = _time_and_share(on_cpu, total(steps))
    left = (
        f"{milliseconds} ms of that ({share}) is in nodes" if on_cpu else "None of it is in nodes"
    )
    terminal.say(
        f"The mean of {terminal.counted(arguments.runs, 'run')} takes {total(steps):.3f} ms."
        f" {left} that the provider declines.",
        "bold",
    )
    if arguments.trace:
        terminal.wrote(arguments.trace)
    return 0


def _time_and_share(milliseconds: float, whole: float) -> list[str]:
    return [f"{milliseconds:.3f}", f"{milliseconds / (whole or 1):.0%}"]


def _show_slowest(steps: list[Step], most: int) -> None:
    whole = total(steps)
    terminal.table(
        [">ms", ">share", "step", "kernel", ">GFLOP/s", "shapes", "nodes"],
        (
            [
                *_time_and_share(step.milliseconds, whole),
                step.kind,
                step.kernel if step.partition else CPU_LABEL,
                f"{step.gflops:.1f}" if step.gflops else "",
                f"{_spelt(step.input_shapes)} -> {_spelt(step.output_shapes)}",
                terminal.some(step.nodes, 2),
            ]
            for step in sorted(steps, key=lambda step: -step.milliseconds)[:most]
        ),
    )


def _spelt(shapes: Shapes) -> str:
    """The first two that are no single numbers. A size that grows from run to run is a *."""
    tensors = [shape for shape in shapes if any(size != 1 for size in shape)] or shapes[:1]
    sizes = [["*" if size < 0 else str(size) for size in shape] for shape in tensors[:2]]
    return ", ".join("x".join(shape) or "[]" for shape in sizes)


def _show_kinds(steps: list[Step]) -> None:
    kinds = defaultdict(list)
    for step in steps:
        if step.milliseconds:
            kinds[step.kind if step.partition else f"{step.kind} ({CPU_LABEL})"].append(step)
    terminal.table(
        [">ms", ">share", ">steps", "of the kind"],
        (
            [*_time_and_share(total(group), total(steps)), f"{len(group):,}", kind]
            for kind, group in sorted(kinds.items(), key=lambda item: -total(item[1]))
        ),
    )


def _trace(steps: list[Step]) -> dict[str, object]:
    """The mean run in Chrome's trace format, with the steps nested under their partitions."""
    events = []
    clock = 0

    def add(name: str, nanoseconds: int, details: dict[str, object]) -> None:
        times = {"ts": clock / 1e3, "dur": nanoseconds / 1e3}
        events.append({"name": name, "ph": "X", "pid": 1, "tid": 1, **times, "args": details})

    for partition, members in groupby(steps, key=lambda step: step.partition):
        # Whole nanoseconds, so that rounding never pushes a step out of its partition.
        timed = [(step, round(step.milliseconds * 1e6)) for step in members if step.milliseconds]
        add(partition or CPU_LABEL, sum(length for _, length in timed), {})
        for step, length in timed:
            add(f"{step.kind} {terminal.some(step.nodes, 1)}", length, asdict(step))
            clock += length
    return {"displayTimeUnit": "ms", "traceEvents": events}
