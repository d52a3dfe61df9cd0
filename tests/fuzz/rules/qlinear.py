"""Runs of ops on 8-bit tensors, in operator form and in QDQ form. Only floats are passed on."""

import numpy as np

from tests.fuzz.graph import BOOL, FLOAT
from tests.fuzz.rules.quantized import activation_grid, dequantize, quantize, snap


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


RULES = [qlinear_ops, qdq_functions]
