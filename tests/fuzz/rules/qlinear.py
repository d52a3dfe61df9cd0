"""Runs of ops on 8-bit tensors, in operator form and in QDQ form. Only floats are passed on."""

import numpy as np

from tests.fuzz.graph import BOOL, FLOAT
from tests.fuzz.rules.attention import LENGTHS
from tests.fuzz.rules.contrib import numbers_below
from tests.fuzz.rules.images import image, window
from tests.fuzz.rules.quantized import (
    Grid,
    activation_grid,
    dequantize,
    quantize,
    quantized_weight,
    snap,
)


def qlinear(g, op, *inputs, like, shape=None, **attributes):
    name = f"com.microsoft.QLinear{op}"
    return g.emit(name, *inputs, shape=shape or like.shape, dtype=like.dtype, **attributes)


def qlinear_step(g, first, second, after):
    """Each operand is a tensor, its scale and its zero point."""
    x, op = first[0], g.choose("Sigmoid", "LeakyRelu", "Add", "Mul", "Where", "Concat")
    if op in ("Sigmoid", "LeakyRelu"):
        alpha = g.choose(None, 0.23) if op == "LeakyRelu" else None
        return qlinear(g, op, *first, *after, like=x, alpha=alpha)
    if op == "Concat":
        axis = g.axis(x)
        shape = x.resized(axis, x.shape[axis] * 2)
        return qlinear(g, op, *after, *first, *second, like=x, shape=shape, axis=axis)
    condition = [g.input(x.shape, BOOL)] if op == "Where" else []
    return qlinear(g, op, *condition, *first, *second, *after, like=x)


def qlinear_ops(g):
    x, dtype = g.pick(1, FLOAT, lambda v: v.filled), g.choose(np.uint8, np.int8)
    since, grid = len(g.values), activation_grid(g, dtype)
    layers = [(quantize(g, x, grid), *grid)]
    for _ in range(g.random.randint(1, 3)):
        other = g.choose(*(layer for layer in layers if layer[0].shape == layers[-1][0].shape))
        grid = activation_grid(g, dtype) if g.chance(0.8) else grid
        layers.append((qlinear_step(g, layers[-1], other, grid), *grid))
    g.hide_all_but(dequantize(g, layers[-1][0], grid), since)


def qdq_functions(g):
    x, dtype = g.pick(0, FLOAT), g.choose(np.uint8, np.int8)
    since = len(g.values)
    sources = [x, g.input(x.shape)] if g.chance(0.4) else [x]
    layers = [snap(g, source, activation_grid(g, dtype)) for source in sources]
    for _ in range(g.random.randint(1, 4)):
        op = g.choose("Sigmoid", "Tanh", "Relu", "HardSigmoid", "Add", "Sub", "Mul")
        others = [g.choose(*layers, g.scalar(0.7))] if op in ("Add", "Sub", "Mul") else []
        y = g.emit(op, layers[-1], *others)
        layers.append(snap(g, y, activation_grid(g, dtype)) if g.chance(0.7) else y)
    g.hide_all_but(layers[-1], since)


def qlinear_softmax(g):
    x, dtype = g.pick(2, FLOAT, lambda v: v.filled), g.choose(np.uint8, np.int8)
    since, before = len(g.values), activation_grid(g, dtype)
    after = Grid(g.scalar(1 / 256), g.constant(np.iinfo(dtype).min, dtype))
    x = g.emit("com.microsoft.QuantizeLinear", x, *before, dtype=dtype)
    y = qlinear(g, "Softmax", x, *before, *after, like=x, axis=g.axis(x), opset=13)
    g.hide_all_but(g.emit("com.microsoft.DequantizeLinear", y, *after, dtype=FLOAT), since)


def qlinear_pool(g):
    x, dtype = image(g, [2]), g.choose(np.uint8, np.int8)
    since, before, after = len(g.values), activation_grid(g, dtype), activation_grid(g, dtype)
    attributes, sides = window(g, x, g.choose(2, 3), dilate=False)
    x, (batch, channels, *given) = quantize(g, x, before), x.shape
    if g.chance(0.5):
        shape, counted = [batch, channels, *sides], g.choose(0, 1)
        attributes |= {"shape": shape, "count_include_pad": counted}
        y = qlinear(g, "AveragePool", x, *before, *after, like=x, **attributes)
    else:
        x = g.emit("Transpose", x, shape=[batch, *given, channels], perm=[0, 2, 3, 1])
        y = g.emit("com.microsoft.NhwcMaxPool", x, shape=[batch, *sides, channels], **attributes)
    g.hide_all_but(dequantize(g, y, after), since)


def quantized_embedding(g):
    shape, width = [g.size([1, 2]), g.size(LENGTHS)], g.choose(4, 16, 17, 33)
    dtype, sizes = g.choose(np.uint8, np.int8), [(50, width), (max(LENGTHS), width), (2, width)]
    parts = [quantized_weight(g, size, None, dtype) for size in (*sizes, (width,), (width,))]
    tables, grids = zip(*parts, strict=True)
    scales, zeros = zip(*grids, strict=True)
    ids, segments, mask = (numbers_below(g, shape, limit) for limit in (50, 2, 2))
    g.emit_many(
        "com.microsoft.QEmbedLayerNormalization",
        [ids, segments, *tables, mask, *scales, *zeros],
        [([*shape, width], FLOAT), (shape[:1], np.int32)],
        epsilon=0.01,
    )


def quantized_lstm(g):
    """One step from a given state, since the judge cannot shake what later steps quantise.

    One sequence too: should the node be declined, the CPU provider's result for a batch would
    depend on its threads.
    """
    batch, width, hidden = 1, g.choose(1, 7, 33), g.choose(1, 5, 18)
    dtype, grids, weights = g.choose(np.uint8, np.int8), [], []
    for depth in (width, hidden):
        steps = g.data.integers(-64, 64, (1, depth, 4 * hidden))
        middle = 0 if dtype == np.int8 else 120
        weights.append(g.constant(steps + middle, dtype))
        grids += [g.constant([0.02 / depth**0.5], FLOAT), g.constant([middle], dtype)]
    x, state = g.input([1, batch, width]), g.input([1, batch, hidden])
    g.emit_many(
        "com.microsoft.DynamicQuantizeLSTM",
        [x, *weights, g.weight(1, 8 * hidden), None, state, None, None, *grids],
        [([1, 1, batch, hidden], FLOAT)],
        hidden_size=hidden,
    )


RULES = [
    qlinear_ops,
    qdq_functions,
    qlinear_softmax,
    qlinear_pool,
    quantized_embedding,
    quantized_lstm,
]
