"""The ops of com.microsoft on 8-bit tensors, apart from products."""

import numpy as np
import pytest

from tests.ops.cases import fed_or_constant
from tests.support import (
    assert_matches_cpu,
    assert_matches_numpy,
    booleans,
    build_model,
    integers,
    node,
    normal,
    open_claimed,
    positive,
    run,
)

each_type = pytest.mark.parametrize("dtype", [np.uint8, np.int8])
each_source = pytest.mark.parametrize("fed", [False, True])


def microsoft(op, *operands, **attributes):
    return node(f"com.microsoft.{op}", *operands, **attributes)


def grids(dtype, **scales_and_zeros):
    """For each name, NAME_s and NAME_z. A zero point is given as it is for uint8."""
    found = {}
    for name, (scale, zero) in scales_and_zeros.items():
        found[f"{name}_s"] = np.float32(scale)
        found[f"{name}_z"] = dtype(zero + np.iinfo(dtype).min)
    return found


@each_type
@each_source
@pytest.mark.parametrize("zeros", [("x_z", "y_z"), ('""', '""')])
@pytest.mark.parametrize(
    ("op", "alpha"), [("Sigmoid", None), ("LeakyRelu", None), ("LeakyRelu", 0.3)]
)
def test_activations(op, alpha, zeros, fed, dtype):
    body = microsoft(f"QLinear{op}", f"x, x_s, {zeros[0]}, y_s, {zeros[1]}", alpha=alpha)
    feed = {"x": np.arange(256).astype(dtype)}
    weights = grids(dtype, x=(0.047, 120), y=(0.0041, 9))
    assert_matches_cpu(body, **fed_or_constant(fed, feed, weights), tolerance=1)


@each_type
@each_source
@pytest.mark.parametrize("axis", [1, -2])
def test_concat(axis, fed, dtype):
    body = microsoft("QLinearConcat", "y_s, y_z, a, a_s, a_z, b, y_s, y_z, a, b_s, b_z", axis=axis)
    feed = {"a": integers(dtype, 2, 3, 17), "b": integers(dtype, 2, 5, 17)}
    weights = grids(dtype, a=(0.047, 120), b=(0.013, 3), y=(0.031, 99))
    assert_matches_cpu(body, **fed_or_constant(fed, feed, weights))


@each_type
@each_source
def test_where(fed, dtype):
    body = microsoft("QLinearWhere", "c, a, a_s, a_z, b, b_s, b_z, y_s, y_z")
    feed = {"c": booleans(3, 1, 33), "a": integers(dtype, 5, 33), "b": integers(dtype, 3, 5, 1)}
    weights = grids(dtype, a=(0.047, 120), b=(0.013, 3), y=(0.031, 99))
    assert_matches_cpu(body, **fed_or_constant(fed, feed, weights))


@each_type
@each_source
@pytest.mark.parametrize("step", [1 / 256, 0.00397, 0.011])
@pytest.mark.parametrize(("opset", "axis"), [(11, 1), (11, None), (13, 1), (13, None)])
def test_softmax(opset, axis, step, fed, dtype):
    body = microsoft("QLinearSoftmax", "x, x_s, x_z, y_s, y_z", opset=opset, axis=axis)
    weights = grids(dtype, x=(0.017, 120), y=(step, 0))
    feed = {"x": integers(dtype, 3, 9, 17)}
    assert_matches_cpu(body, **fed_or_constant(fed, feed, weights), tolerance=1)


@each_type
@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [3]},
        {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]},
        {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [2, 3], "strides": [3, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1},
        {"kernel_shape": [2, 3], "strides": [1, 2], "auto_pad": "SAME_LOWER"},
        {"kernel_shape": [8, 8]},
        {"kernel_shape": [2, 2, 3], "strides": [2, 1, 2]},
    ],
)
def test_average_pool(window, count_include_pad, channels_last, dtype):
    attributes = window | {"count_include_pad": count_include_pad, "channels_last": channels_last}
    body = microsoft("QLinearAveragePool", "x, x_s, x_z, y_s, y_z", **attributes)
    sides = [8] * len(window["kernel_shape"])
    x = integers(dtype, 2, *([*sides, 5] if channels_last else [5, *sides]))
    assert_matches_cpu(body, {"x": x}, grids(dtype, x=(0.047, 120), y=(0.031, 99)), tolerance=1)


@each_type
def test_channels_last_convolution_and_max_pool(dtype):
    operands = "x, x_s, x_z, w, w_s, w_z, y_s, y_z, b"
    body = microsoft("QLinearConv", operands, "c", channels_last=1, pads=[1, 0, 1, 0])
    body += microsoft("NhwcMaxPool", "c", kernel_shape=[2, 3], strides=[2, 1])
    weights = grids(dtype, x=(0.047, 120), y=(0.31, 99)) | grids(np.int8, w=(0.01, 128))
    weights["w"] = integers(np.int8, 7, 5, 3, 2, low=-64, high=64)
    weights["b"] = integers(np.int32, 7, low=-999, high=999)
    assert_matches_cpu(body, {"x": integers(dtype, 2, 8, 9, 5)}, weights, tolerance=1)


@each_type
@pytest.mark.parametrize("keepdims", [0, 1])
def test_reduce_mean(keepdims, dtype):
    """The CPU provider has no kernel for it."""
    body = microsoft("QLinearReduceMean", "x, x_s, x_z, x_s, x_z", axes=[0, -1], keepdims=keepdims)

    def mean(x):
        return np.rint(x.mean((0, -1), keepdims=bool(keepdims))).astype(dtype)

    feed = {"x": integers(dtype, 3, 4, 5)}
    assert_matches_numpy(mean, body, feed, grids(dtype, x=(0.047, 120)))


@each_type
@pytest.mark.parametrize(("shape", "axis"), [((), None), ((4,), None), ((5,), -1)])
def test_quantize_and_dequantize(shape, axis, dtype):
    body = microsoft("QuantizeLinear", "x, s, z", "q", axis=axis)
    body += microsoft("DequantizeLinear", "q, s, z", axis=axis)
    weights = {"s": positive(*shape) / np.float32(50), "z": integers(dtype, *shape)}
    assert_matches_cpu(body, {"x": normal(3, 4, 5)}, weights, outputs=["q", "y"], tolerance=0)


def embedding(dtype, segments, mask):
    shapes = {"words": (30, 24), "places": (9, 24), "kinds": (2, 24), "gamma": (24,), "beta": (24,)}
    weights = {name: integers(dtype, *shape) for name, shape in shapes.items()}
    weights |= grids(dtype, **{name: (0.01 * len(name), 100 + len(name)) for name in shapes})
    feed = {"ids": integers(np.int32, 2, 7, low=0, high=29)}
    feed |= {"kinds_ids": integers(np.int32, 2, 7, low=0, high=1)} if segments else {}
    feed |= {"mask": integers(np.int32, 2, 7, low=0, high=1)} if mask else {}
    names = ["ids", "kinds_ids", *shapes, "mask", *(f"{x}_{part}" for part in "sz" for x in shapes)]
    if not segments:
        weights = {name: value for name, value in weights.items() if "kinds" not in name}
    operands = ", ".join(name if name in feed | weights else '""' for name in names)
    return microsoft("QEmbedLayerNormalization", operands, "y, n", epsilon=0.01), feed, weights


@each_type
@pytest.mark.parametrize("mask", [False, True])
@pytest.mark.parametrize("segments", [False, True])
def test_embedding(segments, mask, dtype):
    assert_matches_cpu(*embedding(dtype, segments, mask))


@pytest.mark.parametrize("word", [-1, 30])
def test_a_word_outside_the_embedding_is_an_error(word):
    body, feed, weights = embedding(np.uint8, segments=False, mask=False)
    session = open_claimed(build_model(body, feed, weights))
    feed["ids"][1, 3] = word
    with pytest.raises(Exception, match="QEmbedLayerNormalization"):
        run(session, feed)
