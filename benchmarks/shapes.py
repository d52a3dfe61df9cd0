"""Feeds of random shapes, cut from a model's saved inputs or repeated to fit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx

from benchmarks.corpus import Workload
from onnxruntime_ep_onednn.tools.cases.arrays import Array, Feed

BATCHES = range(1, 5)
IMAGE_STEP = 32  # networks that halve an image five times, and double it back, need a multiple


@dataclass(frozen=True)
class Shapes:
    saved: Feed
    symbols: dict[str, dict[int, str]]  # for each input, the name of each axis that may vary
    sizes: dict[str, range]  # for each of those names

    def feeds(self, count: int) -> Iterator[Feed]:
        """The same ones on every call, so that all engines get the same."""
        random = np.random.default_rng(0)
        for _ in range(count):
            drawn = {name: sizes[random.integers(len(sizes))] for name, sizes in self.sizes.items()}
            feed = dict(self.saved)
            for name, axes in self.symbols.items():
                for axis, symbol in axes.items():
                    feed[name] = feed[name].take(np.arange(drawn[symbol]), axis, mode="wrap")
            yield feed


def shapes_of(workload: Workload) -> Shapes:
    saved = workload.feed()
    declared = onnx.load(workload.model, load_external_data=False).graph.input
    symbols = {
        value.name: {
            axis: size.dim_param or f"axis {axis}"
            for axis, size in enumerate(value.type.tensor_type.shape.dim)
            if size.dim_value <= 0
        }
        for value in declared
        if value.name in saved
    }
    sizes = {
        symbol: _sizes(saved[name], axis)
        for name, axes in symbols.items()
        for axis, symbol in axes.items()
    }
    return Shapes(saved, symbols, sizes)


def _sizes(saved: Array, axis: int) -> range:
    size = saved.shape[axis]
    if axis == 0:
        return BATCHES
    if saved.dtype.kind != "f":  # tokens
        return range(1, 2 * size + 1)
    if saved.ndim == 4 and size >= IMAGE_STEP:
        return range(IMAGE_STEP, 2 * size + 1, IMAGE_STEP)
    return range(max(size // 8, 1), size + 1)  # sound, which must fill a model's first window
