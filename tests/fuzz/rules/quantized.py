"""The int8 patterns of ONNX Runtime's quantiser. Only their float results are passed on."""

import math
from dataclasses import dataclass

import numpy as np

from tests.fuzz.graph import FLOAT, Value, in_each_feed
from tests.fuzz.reference import reference_saturates
from tests.fuzz.rules.elementwise import either_order, epilogue
from tests.fuzz.rules.images import CHANNELS, any_group, image, pooled, same_size_window, window
from tests.fuzz.rules.products import COLUMNS, features, multiply, swap_last_axes
from tests.fuzz.rules.views import join

BYTES = (np.uint8, np.int8)


@dataclass
class Grid:
    """A scale and a zero point."""

    scale: Value
    zero: Value

    def __iter__(self):
        return iter((self.scale, self.zero))


def activation_grid(g, dtype):
    lowest = np.iinfo(dtype).min
    zero = lowest + g.choose(0, 128, 117, 255, g.random.randrange(256))
    return Grid(
        g.scalar(g.choose(0.005, 0.02, 0.02) * g.random.uniform(1, 2.5)), g.constant(zero, dtype)
    )


def quantize(g, x, grid):
    return g.emit("QuantizeLinear", x, *grid, dtype=grid.zero.dtype)


def dequantize(g, x, grid, axis=None):
    return g.emit("DequantizeLinear", x, *grid, shape=x.shape, dtype=FLOAT, axis=axis)


def snap(g, x, grid):
    return dequantize(g, quantize(g, x, grid), grid)


def weight_type(g, activations):
    """Most of the CPU provider's integer ops have no kernel for int8 by uint8."""
    return g.choose(*BYTES) if activations == np.uint8 else np.int8


def quantized_weight(g, shape, axis, dtype, activations=None, one_zero=False):
    """Weights and their grid: one for each channel along `axis`, or one for all if that is None.

    `activations` is the type that an integer op multiplies them by. Seven bits never saturate.
    """
    saturates = (activations, dtype) == (np.uint8, np.int8) and reference_saturates()
    limit = 128 if g.full_range and not saturates else 64
    grid_shape = () if axis is None else (shape[axis],)
    fan_in = math.prod(shape) / shape[axis or 0]
    scale = g.data.uniform(1, 2, grid_shape) / limit / math.sqrt(fan_in)
    middle = 128 if dtype == np.uint8 else 0
    shift = g.choose(0, 0, 0, 10, limit)
    zeros = g.data.integers(-shift, max(shift, 1), () if one_zero else grid_shape)
    steps = g.data.integers(-limit, limit, shape)
    if g.chance(0.2):
        steps = np.where(steps < 0, -limit, limit - 1)
    zero = g.constant(np.full(grid_shape, zeros + middle), dtype)
    return g.constant(steps + middle, dtype), Grid(g.constant(scale, FLOAT), zero)


def dequantized_weight(g, shape, axis):
    axis = g.choose(axis, None)
    weight, grid = quantized_weight(g, shape, axis, g.choose(np.int8, *BYTES))
    return dequantize(g, weight, grid, axis), grid


def dequantized_bias(g, channels, input_grid, weight_grid):
    scale = g.weights[input_grid.scale.name] * g.weights[weight_grid.scale.name]
    bias = g.constant(np.round(g.array(channels) / scale), np.int32)
    grid = Grid(g.constant(scale), g.constant(np.zeros_like(scale), np.int32))
    return dequantize(g, bias, grid, 0)


def group_and_channels(g, x):
    group = any_group(g, x)
    if group == 1:
        return group, g.choose(*CHANNELS, x.shape[1].fixed)
    return group, g.choose(x.shape[1].fixed, group * g.choose(1, 2, 3))


def qdq_convolution(g, x, grid):
    group, channels = group_and_channels(g, x)
    attributes, sides = window(g, x) if g.chance(0.4) else same_size_window(x, g.choose(1, 3))
    shape = (channels, x.shape[1].fixed // group, *attributes["kernel_shape"])
    weight, weight_grid = dequantized_weight(g, shape, 0)
    bias = dequantized_bias(g, channels, grid, weight_grid) if g.chance(0.7) else None
    shape = [x.shape[0], channels, *sides]
    y = g.emit("Conv", x, weight, bias, shape=shape, group=group, **attributes)
    return g.emit("Relu", y) if g.chance(0.3) else y


def qdq_network(g):
    x, dtype = image(g, [1, 2, 2]), g.choose(*BYTES)
    since, grid = len(g.values), activation_grid(g, dtype)
    layers = [snap(g, x, grid)]
    for _ in range(g.random.randint(1, 4)):
        x, kind = layers[-1], g.choose("conv", "conv", "conv", "add", "pool", "concat")
        other = g.choose(*(layer for layer in layers if layer.shape == x.shape))
        if kind == "conv":
            y = qdq_convolution(g, x, grid)
        elif kind == "pool":
            y = pooled(g, x)
        else:
            y = either_order(g, "Add", x, other) if kind == "add" else join(g, [x, other], 1)
        if kind in ("conv", "add") or g.chance(0.3):
            grid = activation_grid(g, g.choose(dtype, dtype, *BYTES))
        layers.append(snap(g, y, grid) if g.chance(0.9) else y)
    g.hide_all_but(layers[-1], since)


def qdq_product(g):
    x, dtype, columns = features(g), g.choose(*BYTES), g.choose(*COLUMNS)
    since = len(g.values)
    weight, _ = dequantized_weight(g, (x.shape[-1].fixed, columns), 1)
    y = g.emit(
        "MatMul", snap(g, x, activation_grid(g, dtype)), weight, shape=x.resized(-1, columns)
    )
    y = snap(g, y, activation_grid(g, dtype)) if g.chance(0.6) else y
    epilogue(g, g.hide_all_but(y, since))


def qdq_product_of_activations(g):
    a = g.pick(2, FLOAT, lambda v: min(v.shape[-1]) > 0 and max(v.shape[-2]) < 70)
    since = len(g.values)
    b = snap(g, g.input([*a.shape[:-2], g.size(), a.shape[-1]]), activation_grid(g, np.uint8))
    y = multiply(g, snap(g, a, activation_grid(g, np.uint8)), swap_last_axes(g, b))
    y = snap(g, y, activation_grid(g, np.uint8)) if g.chance(0.6) else y
    epilogue(g, g.hide_all_but(y, since))


def integer_layer(g, x, types, convolve, per_channel):
    """Weights for x, their grid, and the attributes and shape of the node that applies them."""
    activations, dtype = types
    if convolve:
        (group, channels), (attributes, sides) = group_and_channels(g, x), window(g, x)
        shape = (channels, x.shape[1].fixed // group, *attributes["kernel_shape"])
        keywords = attributes | {"group": group, "shape": [x.shape[0], channels, *sides]}
    else:
        channels = g.choose(*CHANNELS)
        shape, keywords = (x.shape[-1].fixed, channels), {"shape": x.resized(-1, channels)}
    axis = (0 if convolve else 1) if per_channel else None
    # The CPU provider's convolutions want the same zero point for every channel.
    return *quantized_weight(g, shape, axis, dtype, activations, one_zero=convolve), keywords


def layer_input(g, convolve):
    if convolve:
        return image(g, [1, 2])
    return g.pick(2, FLOAT, lambda v: v.filled and v.shape[-1].fixed)


def integer_bias(g, channels):
    return g.constant(g.data.integers(-5000, 5000, channels), np.int32) if g.chance(0.6) else None


def integer_sums(g):
    """Fed bytes over their whole range, whose sums must be exact."""
    convolve, dtype = g.chance(0.5), g.choose(*BYTES)
    like, limits = layer_input(g, convolve), np.iinfo(dtype)
    since = len(g.values)
    x = g.feed(
        *(
            g.data.integers(limits.min, limits.max + 1, each, dtype)
            for each in in_each_feed(like.shape)
        )
    )
    # The CPU provider's ConvInteger swaps the operands, so there int8 by uint8 may saturate.
    takes_any_pair = convolve and not reference_saturates()
    types = dtype, g.choose(*BYTES) if takes_any_pair else weight_type(g, dtype)
    weight, grid, keywords = integer_layer(g, x, types, convolve, not convolve and g.chance(0.5))
    zeros = [activation_grid(g, dtype).zero, grid.zero][: g.choose(0, 1, 2, 2)]
    op = "ConvInteger" if convolve else "MatMulInteger"
    g.emit(op, x, weight, *zeros, dtype=np.int32, **keywords)
    g.hide(since)


def operator_form(g):
    convolve, dtype = g.chance(0.6), g.choose(*BYTES)
    x = layer_input(g, convolve)
    since = len(g.values)
    before, after, last = (activation_grid(g, dtype) for _ in range(3))
    types = dtype, weight_type(g, dtype)
    weight, grid, keywords = integer_layer(g, x, types, convolve, g.chance(0.5))
    operands = [quantize(g, x, before), *before, weight, *grid]
    bias = integer_bias(g, weight.shape[0 if convolve else 1].fixed)
    if convolve:
        op = g.choose("QLinearConv", "QLinearConv", "com.microsoft.QLinearConv")
        y = g.emit(op, *operands, *after, bias, **keywords)
    elif x.rank == 2 and g.chance(0.7):
        y = g.emit(
            "com.microsoft.QGemm", *operands, bias, *after, alpha=g.choose(1.0, 0.5), **keywords
        )
    else:
        y = g.emit("QLinearMatMul", *operands, *after, **keywords)
    if g.chance(0.4):
        op = f"com.microsoft.QLinear{g.choose('Add', 'Mul')}"
        other = quantize(g, g.input(y.shape), before)
        y, after = g.emit(op, y, *after, other, *before, *last), last
    elif convolve and g.chance(0.3):
        shape = [*y.shape[:2], *[1] * (y.rank - 2)]
        y, after = (
            g.emit("com.microsoft.QLinearGlobalAveragePool", y, *after, *last, shape=shape),
            last,
        )
    g.hide_all_but(dequantize(g, y, after), since)


def dynamic_quantization(g):
    convolve = g.chance(0.3)
    x = layer_input(g, convolve)
    since, results = len(g.values), [(x.shape, np.uint8), ([], FLOAT), ([], np.uint8)]
    quantized, scale, zero = g.emit_many("DynamicQuantizeLinear", [x], results)
    for _ in range(g.choose(1, 1, 2, 3)):
        types = np.uint8, g.choose(*BYTES)
        weight, grid, keywords = integer_layer(
            g, x, types, convolve, not convolve and g.chance(0.5)
        )
        op = "ConvInteger" if convolve else "MatMulInteger"
        sums = g.emit(op, quantized, weight, zero, grid.zero, dtype=np.int32, **keywords)
        y = g.emit("Cast", sums, dtype=FLOAT, to=1)
        y = either_order(g, "Mul", y, either_order(g, "Mul", scale, grid.scale))
        epilogue(g, g.hide_all_but(y, since), 1 - y.rank if convolve else -1)
        since = len(g.values)


RULES = [
    qdq_network,
    qdq_product,
    qdq_product_of_activations,
    integer_sums,
    operator_form,
    dynamic_quantization,
]
