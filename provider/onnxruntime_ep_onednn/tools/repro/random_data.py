"""Replaces a tensor's values by random ones that a model treats alike."""

import math

import numpy as np
import onnx

from onnxruntime_ep_onednn.tools.cases import graphs
from onnxruntime_ep_onednn.tools.cases.arrays import Array

# The inputs, by position, that hold an op's sizes, axes or bounds.
STRUCTURAL_INPUTS = {
    **dict.fromkeys(("ConstantOfShape", "If"), (0,)),
    **dict.fromkeys(("CumSum", "Expand", "OneHot", "Reshape", "Split", "Squeeze"), (1,)),
    **dict.fromkeys(("Tile", "TopK", "Trilu", "Unsqueeze", "Upsample"), (1,)),
    "Loop": (0, 1),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}
SHAPE_ARITHMETIC = {
    *("Add", "Cast", "Concat", "Div", "Equal", "Gather", "Identity", "Max", "Min", "Mul"),
    *("Reshape", "Slice", "Squeeze", "Sub", "Unsqueeze", "Where"),
}
LONGEST_SHAPE = 32
# Fusions look for these, as in GELU, HardSwish or a mask. No model has them to itself.
FORMULA_CONSTANTS = (3, 6, 1 / 6, 0.044715, math.sqrt(2 / math.pi), 1.702, 127, 255, 65504)


def structural_values(graph: onnx.GraphProto) -> set[str]:
    """The values that end up as sizes or axes, where a random number would be invalid."""
    names: set[str] = set()
    for node in reversed(list(graphs.all_nodes(graph))):
        reduces = node.op_type.startswith("Reduce")
        positions = (1,) if reduces else STRUCTURAL_INPUTS.get(node.op_type, ())
        names.update(name for position, name in enumerate(node.input) if position in positions)
        if node.op_type in SHAPE_ARITHMETIC and names.intersection(node.output):
            names.update(node.input)
    return names - {""}


def could_be_a_shape(value: Array) -> bool:
    return value.ndim <= 1 and value.size <= LONGEST_SHAPE


def random_like(value: Array, random: np.random.Generator) -> Array:
    """Random values that share only the type, the shape, the sign and a rough magnitude."""
    if value.dtype.kind in "OU":
        return random.integers(0, 1000, value.shape).astype(str).astype(value.dtype)
    if value.size == 0:
        return value
    numbers = value.astype(np.float64)
    low, high = float(numbers.min()), float(numbers.max())
    if _is_common(low) and _is_common(high) and np.all((numbers == low) | (numbers == high)):
        ends = np.array([value.flat[numbers.argmin()], value.flat[numbers.argmax()]], value.dtype)
        return np.asarray(random.choice(ends, value.shape))  # a mask, or a constant of a formula
    if "int" in value.dtype.name:
        drawn = _integers(int(low), int(high), value, random)
    else:
        drawn = _floats(numbers, random)
    with np.errstate(over="ignore"):
        return np.asarray(drawn).astype(value.dtype)


def _is_common(number: float) -> bool:
    size = abs(number)
    if size in (0, math.inf, float(np.finfo(np.float32).max)):
        return True
    if math.isnan(size):
        return False
    # Powers of ten, and powers of two with their square and fourth roots, which scale attention.
    powers = 10 ** round(math.log10(size), 0), 2 ** (round(4 * min(math.log2(size), 999)) / 4)
    return any(math.isclose(size, common, rel_tol=1e-6) for common in (*powers, *FORMULA_CONSTANTS))


def _integers(low: int, high: int, like: Array, random: np.random.Generator) -> Array:
    if like.itemsize == 1:  # quantised values fill their bits, which decides whether sums saturate
        first = -(1 << (-low - 1).bit_length()) if low < 0 else 0
        last = (1 << max(high, 0).bit_length()) - 1
    else:  # rounding inwards keeps an index in bounds, and a divisor away from zero
        first = -_power_of_two_within(-low) if low < 0 else min(low, 1)
        last = _power_of_two_within(high) if high > 0 else max(high, -1)
    return random.integers(first, last, like.shape, endpoint=True)


def _power_of_two_within(bound: int) -> int:
    return 1 << min(bound.bit_length() - 1, 62)


def _floats(numbers: Array, random: np.random.Generator) -> Array:
    finite = numbers[np.isfinite(numbers)]
    typical = float(np.abs(finite).mean()) if finite.size else 0
    scale = 2.0 ** round(math.log2(typical)) if 0 < typical < math.inf else 1.0
    if np.all(finite > 0):  # it may be a divisor or a variance
        return scale * random.uniform(0.5, 1.5, numbers.shape)
    drawn = scale * random.standard_normal(numbers.shape)
    return np.abs(drawn) if np.all(finite >= 0) else drawn
