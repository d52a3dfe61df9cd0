"""The int8 patterns of ONNX Runtime's quantiser. Only their float results are passed on."""

import math
from dataclasses import dataclass

import numpy as np

from tests.fuzz.graph import FLOAT, Value
from tests.fuzz.rules.elementwise import either_order, epilogue
from tests.fuzz.rules.images import CHANNELS, any_group, image, pooled, same_size_window, window
from tests.fuzz.rules.products import COLUMNS, features
from tests.fuzz.rules.views import join

# Without VNNI, sums of products may saturate unless no weight exceeds this.
SAFE_WEIGHT = 50


@dataclass
class Grid:
    """A scale and a zero point."""

    scale: Value
    zero: Value

    def __iter__(self):
        return iter((self.scale, self.zero))


def activation_grid(g, dtype):
    lowest = np.iinfo(dtype).min
    zero = g.choose(lowest, lowest + 128, lowest + 117)
    return Grid(g.scalar(g.random.uniform(0.02, 0.05)), g.constant(zero, dtype))


def quantize(g, x, grid):
    return g.emit("QuantizeLinear", x, *grid, dtype=grid.zero.dtype)


def dequantize(g, x, grid, axis=None):
    return g.emit("DequantizeLinear", x, *grid, shape=x.shape, dtype=FLOAT, axis=axis)


def snap(g, x, grid):
    return dequantize(g, quantize(g, x, grid), grid)


def quantized_weight(g, shape, axis, dtype, limit=SAFE_WEIGHT):
    """Weights and their grid: one for each channel along `axis`, or one for all if that is None."""
    grid_shape = () if axis is None else (shape[axis],)
    fan_in = math.prod(shape) / shape[axis or 0]
    scale = g.data.uniform(1, 2, grid_shape) / limit / math.sqrt(fan_in)
    middle = 128 if dtype == np.uint8 else 0
    zero = np.full(grid_shape, middle + (g.choose(0, 5, -9) if middle else 0))
    weight = g.constant(g.data.integers(-limit, limit + 1, shape) + middle, dtype)
    return weight, Grid(g.constant(scale, FLOAT), g.constant(zero, dtype))


def dequantized_weight(g, shape, axis):
    axis = g.choose(axis, None)
    limit = 127 if g.exact_int8 else SAFE_WEIGHT
    weight, grid = quantized_weight(g, shape, axis, g.choose(np.int8, np.int8, np.uint8), limit)
    return dequantize(g, weight, grid, axis), grid


def dequantized_bias(g, channels, input_grid, weight_grid):
    scale = g.weights[input_grid.scale.name] * g.weights[weight_grid.scale.name]
    bias = g.constant(np.round(g.array(channels) / scale), np.int32)
    grid = Grid(g.constant(scale), g.constant(np.zeros_like(scale), np.int32))
    return dequantize(g, bias, grid, 0)


def qdq_convolution(g, x, grid):
    group = any_group(g, x)
    channels = g.choose(*CHANNELS, x.shape[1].fixed) if group == 1 else x.shape[1].fixed
    attributes, sides = window(g, x) if g.chance(0.4) else same_size_window(x, g.choose(1, 3))
    shape = (channels, x.shape[1].fixed // group, *attributes["kernel_shape"])
    weight, weight_grid = dequantized_weight(g, shape, 0)
    bias = dequantized_bias(g, channels, grid, weight_grid) if g.chance(0.7) else None
    shape = [x.shape[0], channels, *sides]
    y = g.emit("Conv", x, weight, bias, shape=shape, group=group, **attributes)
    return g.emit("Relu", y) if g.chance(0.3) else y


def qdq_network(g):
    x, dtype = image(g, [1, 2, 2]), g.choose(np.uint8, np.int8)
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
            grid = activation_grid(g, dtype)
        layers.append(snap(g, y, grid) if g.chance(0.9) else y)
    g.hide_all_but(layers[-1], since)


def qdq_product(g):
    x, dtype, columns = features(g), g.choose(np.uint8, np.int8), g.choose(*COLUMNS)
    since = len(g.values)
    weight, _ = dequantized_weight(g, (x.shape[-1].fixed, columns), 1)
    y = g.emit(
        "MatMul", snap(g, x, activation_grid(g, dtype)), weight, shape=x.resized(-1, columns)
    )
    y = snap(g, y, activation_grid(g, dtype)) if g.chance(0.6) else y
    epilogue(g, g.hide_all_but(y, since))


def integer_layer(g, x, convolve, per_channel):
    """Weights for x, their grid, and the attributes and shape of the node that applies them."""
    dtype, channels = g.choose(np.int8, np.uint8), g.choose(*CHANNELS)
    if convolve:
        attributes, sides = window(g, x)
        shape = (channels, x.shape[1].fixed, *attributes["kernel_shape"])
        keywords = attributes | {"shape": [x.shape[0], channels, *sides]}
    else:
        shape, keywords = (x.shape[-1].fixed, channels), {"shape": x.resized(-1, channels)}
    axis = (0 if convolve else 1) if per_channel else None
    return *quantized_weight(g, shape, axis, dtype), keywords


def operator_form(g):
    convolve = g.chance(0.6)
    x = image(g, [1, 2]) if convolve else g.pick(2, FLOAT, lambda v: v.filled and v.shape[-1].fixed)
    since = len(g.values)
    before, after, last = (activation_grid(g, np.uint8) for _ in range(3))
    weight, grid, keywords = integer_layer(g, x, convolve, g.chance(0.5))
    op = "QLinearConv" if convolve else "QLinearMatMul"
    y = g.emit(op, quantize(g, x, before), *before, weight, *grid, *after, **keywords)
    if g.chance(0.4):
        other = quantize(g, g.input(y.shape), before)
        y, after = g.emit("com.microsoft.QLinearAdd", y, *after, other, *before, *last), last
    g.hide_all_but(dequantize(g, y, after), since)


def dynamic_quantization(g):
    convolve = g.chance(0.3)
    x = image(g, [1, 2]) if convolve else g.pick(2, FLOAT, lambda v: v.filled and v.shape[-1].fixed)
    since, results = len(g.values), [(x.shape, np.uint8), ([], FLOAT), ([], np.uint8)]
    quantized, scale, zero = g.emit_many("DynamicQuantizeLinear", [x], results)
    for _ in range(g.choose(1, 1, 2, 3)):
        weight, grid, keywords = integer_layer(g, x, convolve, not convolve and g.chance(0.5))
        op = "ConvInteger" if convolve else "MatMulInteger"
        sums = g.emit(op, quantized, weight, zero, grid.zero, dtype=np.int32, **keywords)
        y = g.emit("Cast", sums, dtype=FLOAT, to=1)
        y = either_order(g, "Mul", y, either_order(g, "Mul", scale, grid.scale))
        epilogue(g, g.hide_all_but(y, since), 1 - y.rank if convolve else -1)
        since = len(g.values)


RULES = [qdq_network, qdq_product, operator_form, dynamic_quantization]
