"""Convolutions, pooling and Resize."""

import math

import numpy as np

from tests.fuzz.graph import FLOAT, MOST_ELEMENTS, in_each_feed, product
from tests.fuzz.rules.elementwise import epilogue
from tests.fuzz.rules.views import join

CHANNELS = [1, 3, 4, 7, 8, 9, 16, 17, 24, 32, 33]
WIDE_CHANNELS = [16, 17, 24, 32, 40, 64]
SIDES = [1, 2, 3, 5, 7, 8, 12, 13]
WINOGRAD_SIDES = [12, 13, 14, 16, 19, 28]
OUTLIERS = [-9999, 65535, 1e6, -1e7]


def image(g, ranks=(1, 2, 2, 2, 3), channels=CHANNELS, sides=SIDES):
    """A value with a fixed number of channels, and no side shorter than the first of `sides`."""

    def suits(value):
        if value.dtype != FLOAT or value.rank - 2 not in ranks or not value.filled:
            return False
        fits = channels[0] <= (value.shape[1].fixed or 0) <= 100 and max(value.shape[0]) < 5
        return fits and all(min(side) >= sides[0] for side in value.shape[2:])

    if found := g.find(suits):
        return found
    while True:
        shape = [g.size([1, 1, 2]), g.choose(*channels)]
        shape += [g.size(sides) for _ in range(g.choose(*ranks))]
        if max(product(shape)) <= MOST_ELEMENTS:
            return g.input(shape)


def window(g, x, kernel=None, dilate=True):
    """Attributes of a random window that fits the image, and the sides of its result."""
    axes = []
    for side in x.shape[2:]:
        size, stride = kernel or g.choose(1, 2, 3, 3, 5), g.choose(1, 1, 2, 3)
        dilation = g.choose(1, 1, 1, 2) if dilate else 1
        reach = (size - 1) * dilation + 1
        before, after = g.choose((0, 0), (reach // 2, reach // 2), (0, reach // 2))
        before = max(before, reach - after - min(side))
        axes.append(
            (size, stride, dilation, before, after, (side + (before + after - reach)) // stride + 1)
        )
    sizes, strides, dilations, before, after, sides = map(list, zip(*axes, strict=True))
    attributes = {"kernel_shape": sizes, "strides": strides, "pads": before + after}
    return attributes | ({"dilations": dilations} if dilate else {}), sides


def same_size_window(x, kernel):
    rank = x.rank - 2
    return {"kernel_shape": [kernel] * rank, "pads": [kernel // 2] * 2 * rank}, x.shape[2:]


def convolve(g, x, channels, geometry, group=1):
    attributes, sides = geometry
    filter_shape = [x.shape[1].fixed // group, *attributes["kernel_shape"]]
    weight = g.weight(channels, *filter_shape, fan_in=math.prod(filter_shape))
    bias = g.weight(channels) if g.chance(0.7) else None
    shape = [x.shape[0], channels, *sides]
    y = g.emit("Conv", x, weight, bias, shape=shape, group=group, **attributes)
    return epilogue(g, y, 1 - x.rank)


def any_group(g, x):
    channels = x.shape[1].fixed
    return g.choose(1, *(n for n in (1, 2, 3, 4, channels) if channels % n == 0))


def convolution(g):
    x = image(g)
    group = any_group(g, x)
    channels = g.choose(*CHANNELS) if group == 1 else group * g.choose(1, 2, 3)
    convolve(g, x, channels, window(g, x), group)


def winograd_convolution(g):
    x = image(g, [2], WIDE_CHANNELS, WINOGRAD_SIDES)
    unpadded = {"kernel_shape": [3, 3]}, [side + -2 for side in x.shape[2:]]
    convolve(g, x, g.choose(*WIDE_CHANNELS), same_size_window(x, 3) if g.chance(0.8) else unpadded)


def punch_a_hole(g, pixels):
    top, left = (g.random.randrange(side - 3) for side in pixels.shape[2:])
    pixels[..., top : top + g.choose(3, 5, 9), left : left + g.choose(3, 5, 9)] = 0


def plant_an_outlier(g, pixels):
    image, channel, y, x = map(g.random.randrange, pixels.shape)
    pixels[image, g.choose(channel, slice(None)), y, x] = g.choose(*OUTLIERS)


def blemished_image(g, blemishes, brighten=np.asarray):
    shape = [
        g.size([1, 1, 2]),
        g.choose(*WIDE_CHANNELS[:4]),
        *(g.size(WINOGRAD_SIDES) for _ in "yx"),
    ]
    images = [brighten(g.array(each)) for each in in_each_feed(shape)]
    for pixels in images:
        for _ in range(g.choose(1, 1, 3)):
            g.choose(*blemishes)(g, pixels)
    return g.feed(*images)


def convolution_beside_outliers(g):
    x = blemished_image(g, [plant_an_outlier, plant_an_outlier, punch_a_hole])
    convolve(g, x, g.choose(*WIDE_CHANNELS), same_size_window(x, 3))


def root_of_a_blur_with_holes(g):
    """No term is negative, so a sum that is turns into NaN."""
    x, channels = blemished_image(g, [punch_a_hole], np.abs), g.choose(*WIDE_CHANNELS)
    filters = g.constant(np.abs(g.array((channels, x.shape[1].fixed, 3, 3))) / 100)
    g.emit("Sqrt", g.emit("Conv", x, filters, shape=x.resized(1, channels), pads=[1] * 4))


def pointwise_then_depthwise(g):
    x = image(g, [2], sides=[*SIDES, 19, 28])
    channels = g.choose(*WIDE_CHANNELS, 7, 96)
    y = convolve(g, x, channels, same_size_window(x, 1))
    if y.shape[1].fixed == channels:
        kernel, stride = g.choose(3, 3, 5), g.choose(1, 2)
        attributes, sides = same_size_window(y, kernel)
        strided = attributes | {"strides": [stride] * 2}, [(s + -1) // stride + 1 for s in sides]
        y = convolve(g, y, channels, strided, channels)
        if g.chance(0.5):
            convolve(g, y, x.shape[1].fixed, same_size_window(y, 1))


def concat_of_convolutions(g):
    x = image(g)
    parts = [
        convolve(g, x, g.choose(*CHANNELS), same_size_window(x, g.choose(1, 3)))
        for _ in range(g.choose(1, 2, 3))
    ]
    parts = [part for part in parts if part.resized(1, 0) == x.resized(1, 0)]
    parts.insert(g.choose(0, len(parts)), g.choose(x, x, *parts))
    y = join(g, parts, 1)
    if y.shape[1].fixed and g.chance(0.5):
        convolve(g, y, g.choose(*CHANNELS), same_size_window(y, 1))


def transposed_convolution(g):
    x = image(g, [1, 2])
    group, rank = any_group(g, x), x.rank - 2
    inputs, outputs = x.shape[1].fixed, g.choose(1, 2, 3, 8)
    kernel, stride = g.choose(1, 2, 3, 4), g.choose(1, 2, 2, 3)
    pad, extra = g.random.randint(0, (kernel - 1) // 2), g.random.randrange(stride)
    sides = [(side + -1) * stride + (kernel - 2 * pad + extra) for side in x.shape[2:]]
    y = g.emit(
        "ConvTranspose",
        x,
        g.weight(inputs, outputs, *[kernel] * rank, fan_in=inputs // group),
        g.weight(outputs * group) if g.chance(0.7) else None,
        shape=[x.shape[0], outputs * group, *sides],
        group=group,
        strides=[stride] * rank,
        pads=[pad] * 2 * rank,
        output_padding=[extra] * rank,
    )
    epilogue(g, y, 1 - x.rank)


def pooled(g, x):
    op = g.choose("MaxPool", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
    if op.startswith("Global"):
        return g.emit(op, x, shape=[*x.shape[:2], *[1] * (x.rank - 2)])
    attributes, sides = window(g, x, g.choose(2, 3), dilate=False)
    counted = g.choose(0, 1) if op == "AveragePool" else None
    return g.emit(op, x, shape=[*x.shape[:2], *sides], count_include_pad=counted, **attributes)


def pool(g):
    pooled(g, image(g))


def resize(g):
    x = image(g, [2], sides=SIDES[1:])
    mode = g.choose("nearest", "linear", "linear", "cubic")
    # Powers of two are exact, so no coordinate lands on the wrong side of a tie by rounding.
    scales = [g.choose(0.5, 1, 2, 2, *([] if mode == "nearest" else [1.5, 3])) for _ in range(2)]
    sides = [
        side.map(lambda n, s=s: int(n * s)) for side, s in zip(x.shape[2:], scales, strict=True)
    ]
    coordinates = ["half_pixel", "asymmetric", "pytorch_half_pixel"]
    g.emit(
        "Resize",
        x,
        None,
        g.operand([1, 1, *scales], FLOAT),
        shape=[*x.shape[:2], *sides],
        mode=mode,
        nearest_mode=g.choose("floor", "round_prefer_floor"),
        coordinate_transformation_mode=g.choose(*coordinates),
    )


RULES = [
    convolution,
    winograd_convolution,
    convolution_beside_outliers,
    root_of_a_blur_with_holes,
    pointwise_then_depthwise,
    concat_of_convolutions,
    transposed_convolution,
    pool,
    resize,
]
