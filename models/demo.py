"""Runs `onednn-ep check` on a model, or else on two small ones of its own."""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

import onnx

from models import demo_networks
from onnxruntime_ep_onednn.tools import arguments, cli, terminal
from onnxruntime_ep_onednn.tools.files import scratch_folder


def main(argv: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m models.demo", description=__doc__)
    parser.add_argument(
        "model", nargs="?", type=arguments.path, help="default: a small CNN and a small transformer"
    )
    model = parser.parse_args(argv).model
    return demonstrate(model) if model else demonstrate_own_models()


def demonstrate_own_models() -> int:
    with scratch_folder() as folder:
        for model in demo_networks.cnn(), demo_networks.transformer():
            path = folder / f"{model.graph.name}.onnx"
            onnx.save(model, path)
            if status := demonstrate(path):
                return status
            terminal.say()
    terminal.say("Try a model of your own: make demo MODEL=path.onnx")
    return 0


def demonstrate(model: Path) -> int:
    terminal.say(model.name, "bold underline")
    return cli.main(["check", "--", str(model)])


if __name__ == "__main__":
    sys.exit(main())
