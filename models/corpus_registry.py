"""The table of the corpus's models, and the files that each leaves in a folder."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from models.corpus_export import run
from models.corpus_inputs import Feeds

Builder = Callable[[Path], Feeds]  # writes the model to the path, returns its inputs

BUILDERS: dict[str, Builder] = {}


def builder(function: Builder) -> Builder:
    """Register a builder under its function's name."""
    BUILDERS[function.__name__] = function
    return function


def build(folder: Path, name: str) -> tuple[Path, Feeds]:
    """A model and its inputs, which are made unless the folder has them."""
    path, inputs = folder / f"{name}.onnx", folder / f"{name}.inputs.npz"
    if not (path.exists() and inputs.exists()):  # the inputs are written last
        torch.manual_seed(0)
        feeds = BUILDERS[name](path)
        shapes = [output.shape for output in run(path, feeds)]
        np.savez(inputs, allow_pickle=False, **feeds)
        print(f"{name}: {path.stat().st_size / 1e6:.0f} MB, outputs {shapes}")
    with np.load(inputs) as saved:
        return path, dict(saved)
