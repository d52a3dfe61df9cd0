"""Reductions, Softmax, and normalisations both as one node and spelt out."""

from tests.fuzz.graph import BOOL, FLOAT, INT64, ONE
from tests.fuzz.rules.elementwise import either_order, epilogue


def reduce_over(g, op, x, axes, keepdims=1):
    reduced = {axis % x.rank for axis in axes}
    shape = [ONE if axis in reduced else size for axis, size in enumerate(x.shape)]
    if not keepdims:
        shape = [size for axis, size in enumerate(x.shape) if axis not in reduced]
    if g.opset < 18 and op != "ReduceSum":
        return g.emit(op, x, shape=shape, axes=axes, keepdims=keepdims)
    return g.emit(op, x, g.operand(axes, INT64), shape=shape, keepdims=keepdims)


def reduce(g):
    x = g.pick(1, suits=lambda v: v.filled and v.dtype != BOOL)
    kinds = ["Sum", "Max", "Min"]
    if x.dtype == FLOAT:
        kinds += ["Mean", "Mean", "L1", "L2", "LogSumExp", "SumSquare"]
    axes = g.random.sample(range(-x.rank, 0), g.random.randint(1, min(x.rank, 3)))
    reduce_over(g, f"Reduce{g.choose(*kinds)}", x, axes, g.choose(0, 1))


def arg_extreme(g):
    x = g.pick(1, FLOAT, lambda v: v.filled)
    axis = g.axis(x)
    op, last = g.choose("ArgMax", "ArgMin"), g.choose(0, 1)
    g.emit(op, x, shape=x.resized(axis, 1), dtype=INT64, axis=axis, select_last_index=last)


def cumsum(g):
    x = g.pick(1, suits=lambda v: v.dtype != BOOL)
    axis = g.operand(g.axis(x), INT64)
    g.emit("CumSum", x, axis, exclusive=g.choose(0, 1), reverse=g.choose(0, 1))


def softmax(g):
    x = g.pick(1, FLOAT)
    g.emit(g.choose("Softmax", "Softmax", "LogSoftmax"), x, axis=g.choose(-1, g.axis(x)))


def rows(g):
    """The input of a normalisation, often straight from a residual add."""
    x = g.pick(1, FLOAT, lambda v: v.filled and (v.shape[-1].fixed or 0) > 2)
    return either_order(g, "Add", x, g.input(x.shape)) if g.chance(0.5) else x


def divide_by_root_mean_square(g, x, axis):
    square = g.emit("Pow", x, g.scalar(2)) if g.chance(0.7) else g.emit("Mul", x, x)
    mean = reduce_over(g, "ReduceMean", square, [axis])
    root = g.emit("Sqrt", either_order(g, "Add", mean, g.scalar(g.choose(1e-5, 1e-2))))
    if g.chance(0.6):
        return g.emit("Div", x, root)
    inverse = g.emit("Reciprocal", root) if g.chance(0.5) else g.emit("Div", g.scalar(1), root)
    return either_order(g, "Mul", x, inverse)


def layer_norm(g):
    x = rows(g)
    scale, bias = (g.weight(x.shape[-1].fixed) for _ in range(2))
    if g.chance(0.5):
        y = g.emit("LayerNormalization", x, scale, g.choose(bias, bias, None), epsilon=1e-3)
    else:
        # Statistics over two different axes make a near miss.
        axis = g.choose(-1, -1, x.rank - 1, g.axis(x))
        centred = g.emit("Sub", x, reduce_over(g, "ReduceMean", x, [axis]))
        y = divide_by_root_mean_square(g, centred, g.choose(axis, -1))
        if g.chance(0.8):
            y = either_order(g, "Add", either_order(g, "Mul", y, scale), bias)
    epilogue(g, y)


def rms_norm(g):
    x = rows(g)
    scale = g.weight(x.shape[-1].fixed)
    if g.opset >= 23 and g.chance(0.5):
        epilogue(g, g.emit("RMSNormalization", x, scale, epsilon=1e-3))
    else:
        epilogue(g, either_order(g, "Mul", divide_by_root_mean_square(g, x, -1), scale))


def channel_norm(g):
    x = g.pick(3, FLOAT, lambda v: v.filled and v.shape[1].fixed)
    channels = x.shape[1].fixed
    operands = [x, g.weight(channels), g.weight(channels)]
    op = g.choose("Batch", "Instance", "Group" if g.opset >= 21 else "Instance")
    if all(min(size) == 1 for size in x.shape[2:]):
        op = "Batch"  # over one large element, the CPU provider's arithmetic cancels badly
    groups = None
    if op == "Batch":
        operands += [g.weight(channels), g.operand(abs(g.array(channels)) + 0.5)]
    elif op == "Group":
        groups = g.choose(*(n for n in (1, 2, 3, 4, channels) if channels % n == 0))
    y = g.emit(f"{op}Normalization", *operands, shape=x.shape, epsilon=1e-2, num_groups=groups)
    epilogue(g, y, 1 - x.rank)


RULES = [reduce, arg_extreme, cumsum, softmax, layer_norm, rms_norm, channel_norm]
