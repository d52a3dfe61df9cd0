"""Times random small graphs against the CPU provider. Usage: python -m benchmarks.cliffs"""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from benchmarks.cliffs.case import Case
from benchmarks.cliffs.kinds import KINDS, draw
from benchmarks.cliffs.summary import markdown
from benchmarks.cliffs.timing import Timing, measure
from onnxruntime_ep_onednn.tools import arguments, terminal
from onnxruntime_ep_onednn.tools.cli import exit_status
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as


def case_name(text: str) -> tuple[str, int]:
    kind, _, seed = text.partition(":")
    if kind not in KINDS or not seed.isdecimal():
        raise ArgumentTypeError(f"expected KIND:SEED, such as pool:7, not {text!r}")
    return kind, int(seed)


def parse_arguments() -> Namespace:
    parser = ArgumentParser(prog="python -m benchmarks.cliffs", description=__doc__)
    add = parser.add_argument
    add("--kinds", nargs="+", choices=KINDS, default=KINDS, metavar="KIND", help=" ".join(KINDS))
    add("--count", type=arguments.count, default=40, help="of each kind (default: %(default)s)")
    add("--seed", type=arguments.count, default=1, help="the first (default: %(default)s)")
    add("--cases", nargs="+", type=case_name, metavar="KIND:SEED", help="time only these")
    add("--worst", type=arguments.count, default=20, help="to list (default: %(default)s)")
    add("--save", type=arguments.path, metavar="FOLDER", help="keep each model and its inputs")
    return parser.parse_args()


def save(case: Case, folder: Path) -> None:
    name = case.name.replace(":", "_")
    with explained_as(f"cannot write to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(case.model(), folder / f"{name}.onnx")
        np.savez(folder / f"{name}.inputs.npz", allow_pickle=False, **case.feed)


def run(chosen: Namespace) -> int:
    seeds = range(chosen.seed, chosen.seed + chosen.count)
    names = chosen.cases or [(kind, seed) for kind in chosen.kinds for seed in seeds]
    timings: list[Timing] = []
    failures: list[str] = []
    with terminal.progress() as show:
        for number, (kind, seed) in enumerate(names):
            if number == 0 or kind != names[number - 1][0]:
                show(f"{kind} ({number} of {len(names)} cases done)")
            case = draw(kind, seed)
            if chosen.save:
                save(case, chosen.save)
            try:
                timings.append(measure(case))
            except ToolError as error:
                failures.append(f"{case.name}: {error}: {case}")
    print(markdown(timings, failures, chosen.worst))
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(exit_status(partial(run, parse_arguments())))
