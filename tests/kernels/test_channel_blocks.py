"""Depthwise layers and pools that turn a row-major image a few channels at a time."""

import numpy as np
import pytest

from tests.kernels.support import assert_kernel_matches_cpu
from tests.support import assert_runs_on, node, normal

pytestmark = pytest.mark.usefixtures("without_masks")


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("channels", "sides", "kernel", "window"),
    [
        (150, (70, 110), (5, 5), {"pads": [2] * 4}),
        (48, (9, 2600), (7, 5), {"pads": [9, 0, 3, 2], "strides": [1, 2]}),
        (33, (500, 70), (5, 7), {"strides": [6, 1], "dilations": [1, 2]}),
        (40, (30000, 1), (31, 1), {"pads": [40, 0, 5, 0], "dilations": [2, 1]}),
        (70, (30, 20, 28), (3, 3, 5), {"pads": [1] * 6}),
        (1100, (7, 7), (3, 3), {"pads": [1] * 4}),
        (300, (14, 13), (2, 9), {"pads": [1, 4, 0, 4], "strides": [2, 2]}),
    ],
    ids=str,
)
def test_a_depthwise_layer(channels, sides, kernel, window, fed):
    body = node("Conv", "x, w, b", "c", group=channels, **window)
    weights = {"w": normal(channels, 1, *kernel), "b": normal(channels)}
    feed = {"x": normal(2, channels, *sides)}
    for after in "Relu(c)", "Mul(c, c)":
        assert_kernel_matches_cpu(
            "depthwise_blocks", f"{body} y = {after}", feed, weights, fed, threads=7
        )


@pytest.mark.parametrize("channels", [128, 203, 530])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
    ids=str,
)
@pytest.mark.parametrize(
    ("sides", "window"),
    [
        ((7, 7), {"kernel_shape": [3, 3], "pads": [1] * 4}),
        ((13, 14), {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
        ((9, 20), {"kernel_shape": [5, 7], "pads": [2, 3, 1, 4]}),
        ((12, 11), {"kernel_shape": [2, 4], "strides": [2, 3], "pads": [1] * 4, "ceil_mode": 1}),
        ((9, 23), {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 2, 1, 2]}),
        ((500,), {"kernel_shape": [9], "strides": [2], "pads": [4, 3]}),
        ((4, 1, 9), {"kernel_shape": [3, 1, 5], "pads": [1, 0, 2] * 2}),
    ],
    ids=str,
)
def test_a_pool(sides, window, op, attributes, channels):
    body = node(op, "x", **window, **attributes)
    feed = {"x": normal(2, channels, *sides) - 3}
    assert_kernel_matches_cpu("pool_blocks", body, feed, {}, threads=3)


def test_a_maximum_keeps_nan_and_infinities():
    x = normal(1, 128, 8, 8)
    x[0, :9] = -np.inf
    x[0, ::5, 3, 4], x[0, 1::7, 0, 7] = np.nan, np.inf

    def expected(x):
        padded = np.pad(x, [(0, 0)] * 2 + [(1, 1)] * 2, constant_values=-np.inf)
        return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3)).max((4, 5))

    body = node("MaxPool", "x", kernel_shape=[3, 3], pads=[1] * 4)
    assert_runs_on("pool_blocks", expected, body, {"x": x})
