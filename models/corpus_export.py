"""Exports a PyTorch model to ONNX, and checks that the export gives PyTorch's results."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnxruntime as ort
import torch

from models.corpus_inputs import Array, Feeds

Axes = Mapping[int, str]

BATCH: Axes = {0: "batch"}
BATCH_SEQUENCE: Axes = {0: "batch", 1: "sequence"}
LEGACY_OPSET = 17  # the dynamo exporter keeps its default opset


def run(model: Path, feeds: Feeds) -> list[Array]:
    return list(ort.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds))


class Positional(torch.nn.Module):
    """Gives a transformers model positional inputs and a tuple of outputs."""

    def __init__(
        self, model: torch.nn.Module, inputs: Sequence[str], outputs: Sequence[str]
    ) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *values: torch.Tensor) -> tuple[torch.Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, values, strict=True)))
        return tuple(result[name] for name in self.outputs)


def export(
    model: torch.nn.Module,
    path: Path,
    feeds: Feeds,
    outputs: Sequence[str],
    axes: Axes,
    exporter: Literal["dynamo", "legacy"],
) -> Feeds:
    """Export with `axes` dynamic on every input, and check the result against PyTorch."""
    names = list(feeds)
    module = Positional(model, names, outputs).eval()
    # Trace at batch 2 and check at batch 1: torch.export may freeze an axis of size 1.
    example = tuple(torch.from_numpy(np.concatenate([x, x])) for x in feeds.values())
    options: dict[str, Any]
    if exporter == "dynamo":
        shapes = tuple(dict(axes) for _ in names)
        options = {"dynamo": True, "dynamic_shapes": (shapes,), "external_data": False}
    else:
        dynamic = {name: dict(axes) for name in [*names, *outputs]}
        options = {"dynamo": False, "dynamic_axes": dynamic, "opset_version": LEGACY_OPSET}
    with torch.no_grad():
        expected = module(*map(torch.from_numpy, feeds.values()))
        torch.onnx.export(
            module, example, path, input_names=names, output_names=outputs, verbose=False, **options
        )
    for name, want, got in zip(outputs, expected, run(path, feeds), strict=True):
        error = float(np.abs(got - want.numpy()).max() / want.abs().max().item())
        print(f"{path.stem}: {exporter} exporter, {name} is within {error:.1e} of PyTorch")
        if not error < 1e-3:
            raise RuntimeError(f"{path.stem}: {name} differs from PyTorch")
    return feeds
