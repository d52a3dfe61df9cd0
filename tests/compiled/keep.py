"""Adds a compiled model to kept/, whose files every later release must open. None is ever replaced.

Usage: python -m tests.compiled.keep NAME MODEL.onnx INPUTS.npz [KEY=VALUE ...]

NAME.npz holds the inputs, and the CPU provider's results for the original.
"""

import sys
from pathlib import Path

import numpy as np

from onnxruntime_ep_onednn.tools import cli
from tests.support import open_cpu_session

KEPT = Path(__file__).with_name("kept")


def keep(name, model, inputs, *options):
    feed, reference = dict(np.load(inputs)), open_cpu_session(model)
    flags = [f"--option={option}" for option in ("claim=all", *options)]
    assert cli.main(["compile", model, "--output", str(KEPT / f"{name}.onnx"), *flags]) == 0
    names = [output.name for output in reference.get_outputs()]
    results = dict(zip(names, reference.run(None, feed), strict=True))
    np.savez_compressed(KEPT / f"{name}.npz", **feed, **results)


if __name__ == "__main__":
    keep(*sys.argv[1:])
