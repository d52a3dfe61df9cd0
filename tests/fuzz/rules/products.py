"""Matrix products and recurrent layers."""

import numpy as np

from tests.fuzz.graph import FLOAT, ONE, SIZES, broadcast, dim
from tests.fuzz.rules.elementwise import either_order, epilogue
from tests.fuzz.rules.views import indices, permute

COLUMNS = [*SIZES, 48, 64, 65, 100]


def features(g, rank=None):
    """A value whose last axis can meet a weight."""
    return g.pick(rank or 1, FLOAT, lambda v: v.shape[-1].fixed and v.rank == (rank or v.rank))


def project(g, x, columns, bias=True):
    depth = x.shape[-1].fixed
    y = g.emit("MatMul", x, g.weight(depth, columns, fan_in=depth), shape=x.resized(-1, columns))
    return either_order(g, "Add", y, g.weight(columns)) if bias else y


def multiply(g, a, b):
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    return g.emit("MatMul", a, b, shape=[*batch, a.shape[-2], b.shape[-1]])


def swap_last_axes(g, x):
    return permute(g, x, *range(x.rank - 2), x.rank - 1, x.rank - 2)


def linear(g):
    epilogue(g, project(g, features(g), g.choose(*COLUMNS), g.chance(0.6)))


def wide_layers(g):
    """Weights large enough for the streaming kernel."""
    hidden = project(g, features(g), g.choose(260, 1030))
    epilogue(g, project(g, hidden, g.choose(256, 289), g.chance(0.6)))


def sibling_products(g):
    x, columns = features(g), g.choose(*COLUMNS)
    siblings = [
        project(g, x, g.choose(columns, columns, 5), g.chance(0.7)) for _ in range(g.choose(2, 3))
    ]
    a, b = (epilogue(g, y) if g.chance(0.3) else y for y in siblings[:2])
    if a.shape == b.shape and g.chance(0.5):
        g.emit("Mul", a, b)


def gemm(g):
    x, columns = features(g, 2), g.choose(*COLUMNS)
    height, depth = x.shape[0], x.shape[1].fixed
    trans_a, trans_b = g.choose(0, 0, 1), g.choose(0, 1)
    weight = g.weight(*((columns, depth) if trans_b else (depth, columns)), fan_in=depth)
    addend = g.weight(columns) if g.chance(0.6) else g.input([height, g.choose(1, columns)])
    y = g.emit(
        "Gemm",
        swap_last_axes(g, x) if trans_a else x,
        weight,
        addend,
        shape=[height, columns],
        transA=trans_a,
        transB=trans_b,
        alpha=g.choose(1.0, 0.5),
        beta=g.choose(1.0, -2.0),
    )
    epilogue(g, y)


def stored_table(g, rows, width):
    table = g.array((rows, width)) / np.float32(width**0.5)
    storage = g.choose(FLOAT, FLOAT, np.float16, np.int8)
    if storage == FLOAT:
        return g.constant(table)
    if storage == np.float16:
        return g.emit("Cast", g.constant(table, storage), dtype=FLOAT, to=1)
    scale = np.abs(table).max(axis=g.choose(None, 1)) / 127
    steps = g.constant(np.round(table / np.reshape(scale, (-1, 1))), storage)
    return g.emit(
        "DequantizeLinear", steps, g.constant(scale), shape=steps.shape, dtype=FLOAT, axis=0
    )


def tied_embedding(g):
    """A table that is gathered, and often a product's weight too. The large ones get mapped."""
    rows, width = g.choose((33, 8), (100, 17), (1030, 65), (2100, 128))
    since, table = len(g.values), stored_table(g, rows, width)
    at = indices(g, [g.size([1, 2, 5, 17])], dim(rows))
    y = g.hide_all_but(g.emit("Gather", table, at, shape=[*at.shape, width]), since)
    use = g.choose("none", "MatMul", "Gemm")
    if use == "MatMul":
        multiply(g, y, swap_last_axes(g, table))
    elif use == "Gemm":
        g.emit("Gemm", y, table, shape=y.resized(1, rows), transB=1)


def product_of_activations(g):
    a = g.pick(2, FLOAT, lambda v: min(v.shape[-1]) > 0 and max(v.shape[-2]) < 70)
    if g.chance(0.3):
        b = swap_last_axes(g, a)
    else:
        batch = [g.choose(size, size, ONE) for size in a.shape[g.choose(0, 0, 1) : -2]]
        b = g.input([*batch, a.shape[-1], g.size()])
    epilogue(g, multiply(g, a, b))


def recurrent(g):
    x = g.pick(3, FLOAT, lambda v: v.rank == 3 and v.filled and v.shape[2].fixed)
    steps, batch, width = x.shape[0], x.shape[1], x.shape[2].fixed
    op, gates, states = g.choose(("LSTM", 4, 2), ("GRU", 3, 1))
    direction, count = g.choose(("forward", 1), ("reverse", 1), ("bidirectional", 2))
    hidden = g.choose(1, 3, 8, 17)
    state = [count, batch, hidden]
    operands = [
        x,
        g.weight(count, gates * hidden, width, fan_in=width),
        g.weight(count, gates * hidden, hidden, fan_in=4 * hidden),
        g.weight(count, 2 * gates * hidden) if g.chance(0.7) else None,
        None,
        *(g.input(state) if g.chance(0.4) else None for _ in range(states)),
    ]
    g.emit_many(
        op,
        operands,
        [([steps, *state], FLOAT), *[(state, FLOAT)] * states],
        hidden_size=hidden,
        direction=direction,
        linear_before_reset=g.choose(0, 1) if op == "GRU" else None,
    )


RULES = [
    linear,
    wide_layers,
    sibling_products,
    gemm,
    tied_embedding,
    product_of_activations,
    recurrent,
]
