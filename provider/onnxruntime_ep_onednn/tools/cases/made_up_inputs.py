"""Makes valid inputs for a model, from the types, shapes and names that it declares."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from onnxruntime_ep_onednn.tools.cases.arrays import Array, Feed, bracketed
from onnxruntime_ep_onednn.tools.cases.model_file import PLACEHOLDERS, Input, ModelFile
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as

Shape = tuple[int, ...]

SEQUENCE = 64  # fits the shortest common table of positions, CLIP's 77
IMAGE = 224
SAMPLES = 16_000  # a second of speech
SMALLEST_VOCABULARY = 100
TOKENS = "ids|token"
WHOLE_LENGTH = r"total.*seq|past.*\+"  # of a decoder's cache and its new tokens


def make_inputs(
    model: ModelFile, given: Feed, shapes: Mapping[str, Shape], sizes: dict[str, int]
) -> Feed:
    """Add the inputs that are left out, in their `shapes` or else by the symbolic `sizes`."""
    random = np.random.default_rng(0)
    feed = {}
    for item in model.inputs.values():
        if item.name in given or (item.has_default and item.name not in shapes):
            continue
        if item.dtype is None:
            raise ToolError(f"input '{item.name}' is not a tensor, and only tensors can be fed")
        shape = shapes[item.name] if item.name in shapes else _choose_shape(item, sizes)
        hides_table = model.is_compiled and re.search(TOKENS, item.name.lower())
        known = replace(item, table_rows=2) if hides_table else item
        with explained_as(f"cannot make input '{item.name}' in the shape {bracketed(shape)}"):
            feed[item.name] = _values(known, item.dtype, shape, random)
    return given | feed


def _choose_shape(item: Input, sizes: dict[str, int]) -> Shape:
    if item.shape is None:
        raise ToolError(f"input '{item.name}' declares no shape: pass --shape or --inputs")
    shape = []
    for axis, declared in enumerate(item.shape):
        if isinstance(declared, int):
            shape.append(declared)
            continue
        if re.search(WHOLE_LENGTH, declared.lower()):
            usual = _size_like(sizes, "^past[^+]*$", 0) + _size_like(
                sizes, "^(dec.*)?seq", SEQUENCE
            )
        else:
            usual = _usual_size(item.name.lower(), item.shape, axis)
        shape.append(usual if declared in PLACEHOLDERS else sizes.setdefault(declared, usual))
    return tuple(shape)


def _size_like(sizes: dict[str, int], pattern: str, otherwise: int) -> int:
    return next(
        (size for name, size in sizes.items() if re.match(pattern, name.lower())), otherwise
    )


def _usual_size(name: str, shape: tuple[int | str, ...], axis: int) -> int:
    label, rank = str(shape[axis]).lower(), len(shape)
    if "past" in label:
        return 0
    if "batch" in label:
        return 1
    if "seq" in label:
        return SEQUENCE
    if axis == 0 and rank > 1:
        return 1
    if re.search("audio|wav|input_values|num_samples", name + label) and rank <= 2:
        return SAMPLES
    channels_first = rank == 4 and shape[-1] not in (1, 3) and "chan" not in str(shape[-1]).lower()
    if "chan" in label or (channels_first and axis == 1):
        return 3
    return IMAGE if rank == 4 else SEQUENCE


def _values(item: Input, dtype: np.dtype[Any], shape: Shape, random: np.random.Generator) -> Array:
    name = item.name.lower()
    if dtype.kind == "O":
        return np.full(shape, "text")
    if "mask" in name:
        return np.ones(shape, dtype)
    if dtype.kind == "b":
        return np.zeros(shape, dtype)
    if dtype.kind in "iu":
        return np.asarray(_integers(item, dtype, shape, random), dtype)
    if math.prod(shape) == 1:  # a scale, a speed or a temperature
        return np.ones(shape, dtype)
    return random.standard_normal(shape, np.float32).astype(dtype, copy=False)


def _integers(
    item: Input, dtype: np.dtype[Any], shape: Shape, random: np.random.Generator
) -> Array:
    name = item.name.lower()
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1]), shape).copy()
    if re.search("type|segment", name):
        return np.zeros(shape)
    if item.table_rows:
        return random.integers(0, min(item.table_rows, np.iinfo(dtype).max), shape)
    if re.search(TOKENS, name):
        return random.integers(0, SMALLEST_VOCABULARY, shape)
    if dtype.itemsize == 1:  # pixels, or quantised values
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    if re.search("^sr$|sampl.*rate", name):
        return np.full(shape, SAMPLES)
    return np.ones(shape)  # valid as an index, a length, a size and a divisor
