"""Ops that move data or only look at it differently, and arithmetic on shapes."""

import numpy as np

from tests.fuzz.graph import FLOAT, INT64, ONE, dim, in_each_feed, product
from tests.fuzz.rules.elementwise import either_order


def permute(g, x, *order):
    return g.emit("Transpose", x, shape=[x.shape[axis] for axis in order], perm=list(order))


def reshape_to(g, x, shape):
    """Reshape by a constant with a -1 in it where one will do, or else by fed sizes."""
    varying = [size for size in map(dim, shape) if not size.fixed]
    if x.filled and len(varying) == 1:
        sizes = g.constant([dim(size).fixed or -1 for size in shape], INT64)
    else:
        sizes = g.sizes(shape)
    return g.emit("Reshape", x, sizes, shape=shape, allowzero=None if x.filled else 1)


def cut(g, x, axis, start, end, step=1):
    size = x.shape[axis].map(lambda size: len(range(size)[start:end:step]))
    operands = [g.operand([number], INT64) for number in (start, end, axis, step)]
    return g.emit("Slice", x, *operands, shape=x.resized(axis, size))


def join(g, parts, axis):
    size = sum((part.shape[axis] for part in parts), dim(0))
    return g.emit("Concat", *parts, shape=parts[0].resized(axis, size), axis=axis)


def indices(g, shape, limit):
    """Indices into an axis of size `limit`, from both ends."""
    arrays = [
        g.data.integers(-size, size, each)
        for each, size in zip(in_each_feed(shape), limit, strict=True)
    ]
    if limit.fixed and np.shape(arrays[0]) == np.shape(arrays[1]) and g.chance(0.5):
        return g.constant(arrays[0])
    return g.feed(*arrays)


def transpose(g):
    x = g.pick(2)
    permute(g, x, *g.random.sample(range(x.rank), x.rank))


def reshape(g):
    x = g.pick(1)
    shape = list(x.shape)
    axis = g.random.randrange(x.rank)
    factors = [n for n in (2, 3, 4, 8) if all(size % n == 0 for size in shape[axis])]
    if factors and g.chance(0.5):
        factor = g.choose(*factors)
        shape[axis : axis + 1] = g.random.sample([shape[axis] // factor, dim(factor)], 2)
    elif g.chance(0.8):
        end = axis + g.choose(2, 2, 3)
        shape[axis:end] = [product(shape[axis:end])]
    else:
        shape.reverse()
    reshape_to(g, x, shape)


def stale_rank(g):
    """A value whose rank cannot be inferred, and is declared wrongly. Another rule reads it."""
    x = g.pick(0, FLOAT, lambda v: v.filled)
    sizes = g.feed(*(np.array(each, INT64) for each in in_each_feed(x.shape)))
    g.unsized.add(sizes.name)
    y = g.emit("Reshape", x, sizes, shape=x.shape)
    g.stale_ranks[y.name] = g.choose(*(rank for rank in range(1, 5) if rank != x.rank))
    g.choose(*g.rules)(g)


def add_or_drop_an_axis(g):
    x = g.pick()
    shape = list(x.shape)
    if ONE in shape and g.chance(0.5):
        op, axis = "Squeeze", shape.index(ONE)
        del shape[axis]
    else:
        op, axis = "Unsqueeze", g.random.randint(0, x.rank)
        shape.insert(axis, ONE)
    g.emit(op, x, g.operand([axis], INT64), shape=shape)


def slice_an_axis(g):
    x = g.pick(1, suits=lambda v: v.filled)
    limits = g.choose((1, 9999), (0, -1), (0, 9999, 2), (-3, 9999), (1, 6, 3), (-1, -9999, -1))
    cut(g, x, g.axis(x), *limits)


def split(g):
    x = g.pick(1)
    axis = g.axis(x)
    half = x.shape[axis] // 2
    sizes = [half, x.shape[axis] + half * -1]
    results = [(x.resized(axis, size), x.dtype) for size in sizes]
    g.emit_many("Split", [x, g.sizes(sizes)], results, axis=axis)


def expand(g):
    x = g.pick()
    shape = [g.size([1, 2, 3]) if size == ONE else size for size in (ONE, *x.shape)]
    g.emit("Expand", x, g.sizes(shape), shape=shape)


def tile(g):
    x = g.pick(1)
    repeats = [1] * x.rank
    repeats[axis := g.axis(x)] = g.choose(2, 3)
    shape = x.resized(axis, x.shape[axis] * repeats[axis])
    g.emit("Tile", x, g.operand(repeats, INT64), shape=shape)


def concat(g):
    x = g.pick(1)
    axis = g.axis(x)

    def suits(other):
        alike = (other.rank, other.dtype) == (x.rank, x.dtype)
        return alike and other.resized(axis, 0) == x.resized(axis, 0)

    parts = [x, g.find(suits), g.input(x.resized(axis, g.size([0, 1, 3, 8])), x.dtype)]
    join(g, g.random.sample(parts, g.choose(2, 3)), axis)


def gather(g):
    x = g.pick(1, suits=lambda v: v.filled)
    axis = g.random.randrange(x.rank)
    if g.chance(0.3):
        shape = x.resized(axis, g.size([1, 2, 5]))
        g.emit("GatherElements", x, indices(g, shape, x.shape[axis]), shape=shape, axis=axis)
    else:
        at = indices(g, [g.size([1, 2, 3]) for _ in range(g.choose(0, 1, 2))], x.shape[axis])
        g.emit("Gather", x, at, shape=[*x.shape[:axis], *at.shape, *x.shape[axis + 1 :]], axis=axis)


def move_a_row(g):
    x = g.pick(1, suits=lambda v: v.filled)
    row = g.emit("GatherND", x, indices(g, [1, 1], x.shape[0]), shape=x.resized(0, 1))
    g.emit("ScatterND", x, indices(g, [1, 1], x.shape[0]), row, shape=x.shape)


def pad(g):
    x = g.pick(1, FLOAT, lambda v: v.filled)
    mode = g.choose("constant", "constant", "edge", "reflect")
    pads = np.zeros((2, x.rank), INT64)
    for axis in {g.axis(x), g.axis(x)}:
        most = min(3, min(x.shape[axis]) - 1) if mode == "reflect" else 3
        pads[:, axis] = g.data.integers(0, most + 1, 2)
    shape = [size + int(extra) for size, extra in zip(x.shape, pads.sum(0), strict=True)]
    g.emit("Pad", x, g.operand(pads.ravel()), g.scalar(g.choose(0, 1.5)), shape=shape, mode=mode)


def triangle(g):
    x = g.pick(2, FLOAT)
    g.emit("Trilu", x, g.operand(g.choose(-1, 0, 2), INT64), upper=g.choose(0, 1))


def views_meet_again(g):
    """Two views of one buffer in one op, which goes wrong if the op works in place."""
    x = g.emit("Tanh", g.pick(1, FLOAT, lambda v: v.filled))
    axis = g.axis(x)
    if x.rank > 1 and x.shape[-1] == x.shape[-2]:
        views = x, permute(g, x, *range(x.rank - 2), x.rank - 1, x.rank - 2)
    elif g.chance(0.4):
        views = cut(g, x, axis, 1, 9999), cut(g, x, axis, 0, -1)
    else:
        views = x, cut(g, x, axis, *g.choose((0, 1), (-1, -9999, -1)))
    either_order(g, g.choose("Sub", "Mul"), *views)


def shape_arithmetic(g):
    x = g.pick(1, FLOAT, lambda v: v.filled)
    since = len(g.values)
    shape = g.emit("Shape", x, shape=[x.rank], dtype=INT64)
    last = g.emit("Gather", shape, g.constant(-1, INT64), shape=[])
    zero, one = g.constant(0, INT64), g.constant(1, INT64)
    if g.chance(0.5):
        steps = g.emit("Range", zero, last, one, shape=x.shape[-1:])
        other = g.emit("Sin", g.emit("Cast", steps, dtype=FLOAT, to=1))
    else:
        rest = g.emit("Div", g.emit("Size", x, shape=[], dtype=INT64), last)
        sizes = [
            g.emit("Unsqueeze", size, g.constant([0], INT64), shape=[1]) for size in (last, rest)
        ]
        flat_shape = [x.shape[-1], product(x.shape[:-1])]
        flat = g.emit("Reshape", x, join(g, sizes, 0), shape=flat_shape)
        other = g.emit("Reshape", permute(g, flat, 1, 0), shape, shape=x.shape)
    g.hide_all_but(either_order(g, "Sub", x, other), since)


RULES = [
    transpose,
    reshape,
    add_or_drop_an_axis,
    slice_an_axis,
    split,
    expand,
    tile,
    concat,
    gather,
    move_a_row,
    pad,
    triangle,
    views_meet_again,
    shape_arithmetic,
    stale_rank,
]
