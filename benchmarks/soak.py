"""Feeds models thousands of random shapes, and reports memory. Usage: python -m benchmarks.soak"""

import gc
import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from benchmarks import corpus
from benchmarks.corpus import Workload
from benchmarks.engines import CPU, ENGINES, OURS
from benchmarks.memory import in_fresh_process, megabytes
from benchmarks.processor import physical_cores
from benchmarks.shapes import Shapes, shapes_of
from benchmarks.tables import table
from onnxruntime_ep_onednn.tools import arguments, terminal
from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cli import exit_status
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as

MODELS = ("minilm", "minilm_int8", "distilgpt2", "mobilenetv2", "wav2vec2")
READINGS = 5  # evenly spaced, after the one that follows the first run

Readings = dict[str, float]  # the megabytes that the process has gained, by when


@dataclass(frozen=True)
class Soak:
    model: str
    precision: str
    by_engine: dict[str, Readings]


def measure_soak(workload: Workload, count: int) -> Soak:
    if not sessions.placement(workload.model, {})["partitions"]:
        raise ToolError("no node runs on the provider")
    measure = partial(_readings, workload, shapes_of(workload), count)
    by_engine = {engine: in_fresh_process(partial(measure, engine)) for engine in (OURS, CPU)}
    return Soak(workload.name, workload.precision, by_engine)


def _readings(workload: Workload, shapes: Shapes, count: int, engine: str) -> Readings:
    due = {1, *(count * part // READINGS for part in range(1, READINGS + 1))}
    before, resident = megabytes("VmRSS"), {}
    run = ENGINES[engine](workload, physical_cores())
    for number, feed in enumerate(shapes.feeds(count), 1):
        run(feed)
        if number in due:
            resident[f"run {number}"] = megabytes("VmRSS")
    resident["peak"] = megabytes("VmHWM")
    del run
    gc.collect()
    resident["closed"] = megabytes("VmRSS")
    return {when: amount - before for when, amount in resident.items()}


def markdown(soaks: list[Soak], failures: list[str]) -> str:
    blocks = [
        "The megabytes that the process has gained with oneDNN and with the CPU provider,"
        " and their ratio."
    ]
    if soaks:
        blocks.append(table(list(soaks[0].by_engine[OURS]), map(_cells, soaks)))
    blocks += [f"Not measured: {failure}" for failure in failures]
    return "\n\n".join(blocks) + "\n"


def _cells(soak: Soak) -> list[str]:
    def cell(ours: float, theirs: float) -> str:
        ratio = f" = {ours / theirs:.2f}" if theirs >= 1 else ""  # less is noise
        return f"{ours:.0f} / {theirs:.0f}{ratio}"

    readings = (soak.by_engine[engine].values() for engine in (OURS, CPU))
    return [soak.model, soak.precision, *map(cell, *readings)]


def parse_arguments() -> Namespace:
    parser = ArgumentParser(
        prog="python -m benchmarks.soak", description="Watch memory over many input shapes."
    )
    parser.add_argument("corpus", type=arguments.path, help="a folder that `make corpus` filled")
    parser.add_argument(
        "--models",
        nargs="+",
        metavar="NAME",
        default=MODELS,
        help=f"any NAME.onnx with its NAME.inputs.npz in the folder (default: {' '.join(MODELS)})",
    )
    parser.add_argument(
        "--runs", type=arguments.count, default=2000, help="for each engine (default: %(default)s)"
    )
    parser.add_argument(
        "--output",
        type=arguments.path,
        default=Path("build/benchmark"),
        help="the folder for soak.json and soak.md (default: %(default)s)",
    )
    return parser.parse_args()


def run(chosen: Namespace) -> int:
    workloads = corpus.workloads(chosen.corpus, tuple(chosen.models), bf16=False)
    with explained_as(f"cannot create {chosen.output}"):
        chosen.output.mkdir(parents=True, exist_ok=True)
    soaks: list[Soak] = []
    failures: list[str] = []
    with terminal.progress() as show:
        for number, workload in enumerate(workloads, 1):
            show(f"{workload.name} ({number} of {len(workloads)})")
            try:
                with explained_as("an engine failed"):
                    soaks.append(measure_soak(workload, chosen.runs))
            except ToolError as error:
                failures.append(f"{workload.name}: {error}")
            save(soaks, failures, chosen.output)  # now, so that an interrupted run keeps it
    print(markdown(soaks, failures), end="")
    return int(bool(failures))


def save(soaks: list[Soak], failures: list[str], folder: Path) -> None:
    results = {"soaks": list(map(asdict, soaks)), "failures": failures}
    (folder / "soak.json").write_text(json.dumps(results, indent=2), encoding="utf-8")
    (folder / "soak.md").write_text(markdown(soaks, failures), encoding="utf-8")


if __name__ == "__main__":
    sys.exit(exit_status(partial(run, parse_arguments())))
