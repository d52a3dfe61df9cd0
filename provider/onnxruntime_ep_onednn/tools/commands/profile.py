"""`onednn-ep profile`: where the time of a run goes."""

import json
from argparse import Namespace
from collections import defaultdict
from dataclasses import asdict
from itertools import groupby

from onnxruntime_ep_onednn.tools import files, terminal
from onnxruntime_ep_onednn.tools.cases.case import read_case
from onnxruntime_ep_onednn.tools.speed.steps import Step, measure_steps

CPU_LABEL = "CPU provider"


def run(arguments: Namespace) -> int:
    case = read_case(arguments, may_be_compiled=True)
    if arguments.trace:
        files.check_writable(arguments.trace, arguments.force)
    steps = measure_steps(case, arguments.runs)
    if arguments.trace:
        files.write(arguments.trace, json.dumps(_trace(steps)).encode(), arguments.force)
    on_onednn = _total([step for step in steps if step.partition])
    on_cpu = _total([step for step in steps if not step.partition])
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
    terminal.say(
        f"A run spends {on_onednn:.3f} ms on oneDNN, and {on_cpu:.3f} ms on the CPU provider"
        f" (the mean of {terminal.counted(arguments.runs, 'run')}).",
        "bold",
    )
    if arguments.trace:
        terminal.wrote(arguments.trace)
    return 0


def _total(steps: list[Step]) -> float:
    return sum(step.milliseconds for step in steps)


def _time_and_share(milliseconds: float, total: float) -> list[str]:
    return [f"{milliseconds:.3f}", f"{milliseconds / (total or 1):.0%}"]


def _show_slowest(steps: list[Step], most: int) -> None:
    total = _total(steps)
    terminal.table(
        [">ms", ">share", "step", "kernel", ">GFLOP/s", "nodes"],
        (
            [
                *_time_and_share(step.milliseconds, total),
                step.kind,
                step.kernel if step.partition else CPU_LABEL,
                f"{step.gflops:.1f}" if step.gflops else "",
                terminal.some(step.nodes),
            ]
            for step in sorted(steps, key=lambda step: -step.milliseconds)[:most]
        ),
    )


def _show_kinds(steps: list[Step]) -> None:
    kinds = defaultdict(list)
    for step in steps:
        if step.milliseconds:
            kinds[step.kind if step.partition else f"{step.kind} ({CPU_LABEL})"].append(step)
    terminal.table(
        [">ms", ">share", ">steps", "of the kind"],
        (
            [*_time_and_share(_total(group), _total(steps)), f"{len(group):,}", kind]
            for kind, group in sorted(kinds.items(), key=lambda item: -_total(item[1]))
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
