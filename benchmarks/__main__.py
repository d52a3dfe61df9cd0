"""The benchmark's flags, and the order of its work."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import openvino

from benchmarks import chart, corpus, tables
from benchmarks.bound import measure_bounds
from benchmarks.compiled import measure_compiled
from benchmarks.corpus import Workload
from benchmarks.costs import measure_costs
from benchmarks.decoding import measure_decoding
from benchmarks.kernels import measure_kernels
from benchmarks.processor import peak_gflops, physical_cores
from benchmarks.results import Results, SpeedSection
from benchmarks.speed import Load, measure_speed
from onnxruntime_ep_onednn.tools import arguments, system, terminal
from onnxruntime_ep_onednn.tools.cli import exit_status
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as

Row = TypeVar("Row")
Subject = TypeVar("Subject")


@dataclass(frozen=True)
class Section:
    load: Load | None  # None for a section that races no peer in warm runs
    models: tuple[str, ...]
    turns: int


CORES = physical_cores()
# Those in the chart have 15 turns. Fewer elsewhere keep a run under an hour on two cores.
SECTIONS = {
    "batch1": Section(Load(batch=1, threads=CORES), corpus.REFERENCE, turns=15),
    "batch1-one-thread": Section(Load(batch=1, threads=1), corpus.QUICK, turns=7),
    "batch8": Section(Load(batch=8, threads=CORES), corpus.QUICK, turns=15),
    "batch8-one-thread": Section(Load(batch=8, threads=1), corpus.QUICK, turns=5),
    "sessions": Section(Load(batch=1, threads=1, sessions=CORES), corpus.QUICK, turns=7),
    "deployed": Section(Load(batch=1, threads=CORES), corpus.DEPLOYED, turns=15),
    "tiny": Section(Load(batch=1, threads=CORES), corpus.TINY, turns=15),
    "decoding": Section(None, corpus.LANGUAGE, turns=15),
    "costs": Section(None, corpus.REFERENCE, turns=1),
    "compiled": Section(None, (*corpus.REFERENCE, corpus.LANGUAGE[0]), turns=15),
    "bound": Section(None, corpus.QUICK, turns=3),
    "kernels": Section(None, corpus.QUICK, turns=5),
}


def parse_arguments() -> Namespace:
    parser = ArgumentParser(
        prog="python -m benchmarks", description="Time oneDNN, the CPU provider and OpenVINO."
    )
    parser.add_argument("corpus", type=arguments.path, help="a folder that `make corpus` filled")
    parser.add_argument(
        "--models",
        nargs="+",
        metavar="NAME",
        help="any NAME.onnx with its NAME.inputs.npz in the folder, a language model's"
        " folder, or 'all' for the whole corpus"
        " (default: each section's own)",
    )
    parser.add_argument(
        "--sections", nargs="+", type=str.lower, choices=SECTIONS, default=list(SECTIONS)
    )
    parser.add_argument(
        "--turns", type=arguments.count, help="for each engine (default: 1 to 15, by section)"
    )
    parser.add_argument(
        "--output",
        type=arguments.path,
        default=Path("build/benchmark"),
        help="the folder for results.json, results.md and chart.png (default: %(default)s)",
    )
    return parser.parse_args()


def run(chosen: Namespace) -> int:
    facts = {**system.facts(), "cores": CORES, "openvino": openvino.__version__.partition("-")[0]}
    work = {name: subjects(name, chosen, bool(facts["bf16"])) for name in chosen.sections}
    with explained_as(f"cannot create {chosen.output}"):
        chosen.output.mkdir(parents=True, exist_ok=True)
    results = Results(facts)
    for name in chosen.sections:
        measure_section(name, *work[name], chosen.turns or SECTIONS[name].turns, results)
        save(results, chosen.output)  # now, so that an interrupted run keeps what it has
    print(tables.markdown(results), end="")
    return int(bool(results.failures))


def subjects(section: str, chosen: Namespace, bf16: bool) -> tuple[list[Workload], list[Path]]:
    """A section's models, and the folders of its language models."""
    names = chosen.models or SECTIONS[section].models
    names = corpus.ALL + corpus.LANGUAGE if names == ["all"] else names
    decoders = [
        name for name in names if name in corpus.LANGUAGE or (chosen.corpus / name).is_dir()
    ]
    others = [name for name in names if name not in decoders and section != "decoding"]
    return (
        corpus.workloads(chosen.corpus, others, bf16 and section != "compiled"),
        corpus.language_models(
            chosen.corpus, decoders if section in ("decoding", "compiled") else []
        ),
    )


def each(
    subjects: dict[str, Subject], measure: Callable[[Subject], Row], results: Results
) -> Iterator[Row]:
    """What cannot be measured is noted among the failures."""
    with terminal.progress() as show:
        for number, (label, subject) in enumerate(subjects.items(), 1):
            show(f"{label} ({number} of {len(subjects)})")
            try:
                with explained_as("an engine failed"):
                    yield measure(subject)
            except ToolError as error:
                results.failures.append(f"{label}: {error}")


def measure_section(
    name: str, workloads: list[Workload], folders: list[Path], turns: int, results: Results
) -> None:
    def rows(measure: Callable[[Workload], Row]) -> Iterator[Row]:
        labelled = {f"{name}, {one.name} in {one.precision}": one for one in workloads}
        return each(labelled, measure, results)

    def language_rows(measure: Callable[[Path], Row]) -> Iterator[Row]:
        return each({f"{name}, {folder.name}": folder for folder in folders}, measure, results)

    if name == "decoding":
        results.decoding.extend(
            language_rows(partial(measure_decoding, threads=CORES, turns=turns))
        )
        return
    if name == "compiled":
        measure = partial(measure_compiled, threads=CORES, turns=turns)
        results.compiled.extend([*rows(measure), *language_rows(measure)])
        return
    if name == "bound":
        results.bounds.extend(rows(partial(measure_bounds, turns=turns)))
        return
    if name == "kernels":
        results.kernels.extend(rows(partial(measure_kernels, threads=CORES, turns=turns)))
        return
    if (load := SECTIONS[name].load) is None:
        results.costs.extend(rows(partial(measure_costs, threads=CORES, turns=turns)))
        return
    peak = peak_gflops(load.threads * load.sessions)
    if speeds := list(rows(partial(measure_speed, load=load, turns=turns))):
        results.speed.append(SpeedSection(name, load, turns, peak, speeds))


def save(results: Results, folder: Path) -> None:
    (folder / "results.json").write_text(json.dumps(asdict(results), indent=2), encoding="utf-8")
    (folder / "results.md").write_text(tables.markdown(results), encoding="utf-8")
    chart.draw(results, folder / "chart.png")


if __name__ == "__main__":
    sys.exit(exit_status(partial(run, parse_arguments())))
