"""Runs models on both providers, and prints the partitions, the difference and the speed-up."""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

import onnx

from models import demo_networks
from onnxruntime_ep_onednn.tools import arguments, cli, terminal
from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.case import read_case
from onnxruntime_ep_onednn.tools.commands import bench, explain
from onnxruntime_ep_onednn.tools.faults.difference import worst
from onnxruntime_ep_onednn.tools.faults.outcome import Kind
from onnxruntime_ep_onednn.tools.faults.trial import first_trial
from onnxruntime_ep_onednn.tools.files import scratch_folder


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m models.demo", description=__doc__)
    parser.add_argument(
        "model", nargs="?", type=arguments.path, help="default: a small CNN and a small transformer"
    )
    model = parser.parse_args(argv).model
    return cli.exit_status(lambda: demonstrate(model) if model else demonstrate_own_models())


def demonstrate_own_models() -> int:
    status = 0
    with scratch_folder() as folder:
        for model in demo_networks.cnn(), demo_networks.transformer():
            path = folder / f"{model.graph.name}.onnx"
            onnx.save(model, path)
            status |= demonstrate(path)
            terminal.say()
    terminal.say("Try a model of your own: make demo MODEL=path.onnx")
    return status


def demonstrate(model: Path) -> int:
    """Return 0 if the providers agree, and 1 if not."""
    terminal.say(model.name, "bold underline")
    flags = cli.defaults("bench", str(model))
    case = read_case(flags)
    outcome = first_trial(case)
    if outcome.kind is not Kind.SAME:
        terminal.say(f"Found: {outcome}. `onednn-ep compare` traces it to a node.", "bold red")
        return 1
    explain.show_partitions(sessions.placement(case.model, case.options))
    terminal.say(f"Largest difference from the CPU provider: {worst(outcome.outputs)}")
    bench.show_speed(bench.measure_speed(case, flags.turns))
    return 0


if __name__ == "__main__":
    sys.exit(main())
