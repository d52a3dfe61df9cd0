"""Convolutions with too few channels to fill a vector."""

import numpy as np
import pytest

from tests.kernels.layouts import LAYOUTS, arriving
from tests.kernels.support import assert_kernel_matches_cpu
from tests.support import (
    assert_matches_cpu,
    assert_runs_on,
    integers,
    node,
    normal,
)

pytestmark = pytest.mark.usefixtures("without_masks")


def check(body, feed, weights, fed, kernel="planar", **settings):
    assert_kernel_matches_cpu(kernel, body, feed, weights, fed, **settings)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("inputs", "outputs", "group"),
    [
        (1, 1, 1),
        (4, 3, 1),
        (70, 2, 1),
        (2, 4, 2),
        (4, 4, 2),
        (6, 4, 2),
        (40, 4, 2),
        (3, 3, 3),
    ],
)
@pytest.mark.parametrize(
    ("sides", "kernel", "window"),
    [
        ((5003,), (1,), {}),
        ((67,), (5,), {"pads": [4, 9], "dilations": [2]}),
        ((70, 3), (1, 1), {}),
        ((45, 67), (3, 2), {"pads": [1, 0, 1, 1]}),
        ((3, 2100), (2, 3), {"auto_pad": "SAME_LOWER"}),
        ((6, 7, 9), (3, 1, 2), {"pads": [2, 0, 1, 0, 1, 0]}),
    ],
    ids=str,
)
def test_few_filters(sides, kernel, window, inputs, outputs, group, fed):
    body = node("Conv", "x, w, b", "c", group=group, **window) + " y = Relu(c)"
    weights = {"w": normal(outputs, inputs // group, *kernel), "b": normal(outputs)}
    check(body, {"x": normal(2, inputs, *sides)}, weights, fed)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(("inputs", "outputs", "group"), [(34, 68, 17), (36, 36, 9), (19, 19, 19)])
def test_many_small_groups_of_a_large_image(inputs, outputs, group, fed):
    body = node("Conv", "x, w", group=group, pads=[1] * 4)
    weights = {"w": normal(outputs, inputs // group, 3, 3)}
    check(body, {"x": normal(2, inputs, 30, 41)}, weights, fed)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("inputs", "outputs", "group", "kernel"),
    [(4, 131, 1, 1), (15, 70, 1, 3), (24, 24, 6, 1), (6, 150, 2, 2)],
)
@pytest.mark.parametrize("sides", [(40,), (300,), (19, 19)], ids=str)
def test_a_shallow_layer_that_nothing_wants_channels_last(
    sides, inputs, outputs, group, kernel, fed
):
    body = node("Conv", "x, w", "c", group=group) + " y = Softmax(c)"
    weights = {"w": normal(outputs, inputs // group, *[kernel] * len(sides))}
    check(body, {"x": normal(2, inputs, *sides)}, weights, fed)


def test_a_shallow_layer_before_another_goes_channels_last():
    body = "a = Conv(x, w) b = Relu(a) c = Neg(b) y = Conv(c, v)"
    feed, weights = {"x": normal(1, 4, 300)}, {"w": normal(40, 4, 1), "v": normal(40, 40, 1)}
    check(body, feed, weights, fed=False, kernel="streamed|onednn")


each_window = pytest.mark.parametrize(
    ("sides", "kernel", "window"),
    [
        ((301,), (7,), {"strides": [3], "pads": [6, 20]}),
        ((900,), (2,), {"strides": [5]}),
        ((9, 11), (1, 1), {}),
        ((5, 250), (3, 3), {"pads": [2, 1, 0, 1]}),
        ((2, 3, 125), (2, 2, 2), {"pads": [1] * 6}),
        ((37, 41), (3, 3), {"strides": [2, 2], "pads": [1] * 4}),
        ((38, 140), (4, 2), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 260), (3, 3), {"strides": [3, 2], "dilations": [1, 2], "pads": [2, 0, 3, 1]}),
        ((30, 1), (3, 5), {"strides": [1, 2], "pads": [1, 4, 1, 9]}),
        ((13, 8, 17), (3, 2, 3), {"strides": [3, 1, 2], "dilations": [2, 1, 3], "pads": [1] * 6}),
    ],
    ids=str,
)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("inputs", "outputs", "group"), [(1, 3, 1), (2, 4, 2)])
@each_window
def test_strides_and_long_lines(sides, kernel, window, inputs, outputs, group, layout):
    body = node("Conv", "x, w, b", "c", group=group, **window) + " y = Relu(c)"
    weights = {"w": normal(outputs, inputs // group, *kernel), "b": normal(outputs)}
    graph = arriving(layout, body, normal(2, inputs, *sides))
    if layout == "row-major":
        check(*graph, weights, fed=False, threads=3)
    else:
        assert_matches_cpu(*graph, weights)


@pytest.mark.parametrize(("inputs", "outputs", "group"), [(2, 2, 1), (5, 19, 1), (24, 48, 12)])
def test_a_channels_last_image_is_turned_before_a_last_layer(inputs, outputs, group):
    body = node("Conv", "x, w", group=group, pads=[1] * 4)
    weights = {"w": normal(outputs, inputs // group, 3, 3)}
    check(*arriving("channels-last", body, normal(2, inputs, 30, 41)), weights, fed=False)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(("inputs", "outputs", "group"), [(3, 2, 1), (2, 4, 2)])
@each_window
def test_sums_of_bytes(sides, kernel, window, inputs, outputs, group, fed):
    body = node("ConvInteger", "x, w, xz, wz", group=group, **window)
    w = integers(np.uint8, outputs, inputs // group, *kernel)
    weights = {"w": w, "xz": np.uint8(131), "wz": np.uint8(7)}
    check(body, {"x": integers(np.uint8, 2, inputs, *sides)}, weights, fed, tolerance=0)


@pytest.mark.parametrize("x_type", [np.uint8, np.int8])
@pytest.mark.parametrize("w_type", [np.uint8, np.int8])
@pytest.mark.parametrize(("depth", "kernel"), [(258, "planar"), (300, "streamed|onednn")])
def test_bytes_are_summed_as_floats_only_while_that_is_exact(depth, kernel, x_type, w_type):
    x, w = integers(x_type, 2, depth, 70), integers(w_type, 3, depth, 1)
    x_zero, w_zeros = x_type(np.iinfo(x_type).min), np.array([np.iinfo(w_type).min, 3, 99], w_type)
    x[0], w[0] = np.iinfo(x_type).max, np.iinfo(w_type).max
    w[0, 0] -= 1

    def expected(x):
        centred = w[..., 0].astype(np.int32) - w_zeros[:, None]
        return centred @ (x.astype(np.int32) - x_zero)

    weights = {"w": w, "xz": x_zero, "wz": w_zeros}
    body = "y = ConvInteger(x, w, xz, wz)"
    assert_runs_on(kernel, expected, body, {"x": x}, weights, tolerance=0)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("threads", [1, 3])
@each_window
def test_many_filters_multiply_the_windows_of_bytes(sides, kernel, window, threads, fed):
    body = node("ConvInteger", "x, w, xz, wz", **window)
    weights = {"w": integers(np.uint8, 29, 3, *kernel), "xz": np.uint8(131), "wz": np.uint8(7)}
    feed = {"x": integers(np.uint8, 2, 3, *sides)}
    check(body, feed, weights, fed, "streamed|onednn", tolerance=0, threads=threads)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("outputs", [3, 29])
@pytest.mark.parametrize("sides", [(21, 33), (20, 33), (301, 1), (1, 301)], ids=str)
def test_one_tap_with_strides_over_one_channel_of_bytes(sides, outputs, layout):
    graph = arriving(
        layout, "y = ConvInteger<strides=[2,2]>(x, w)", integers(np.uint8, 2, 1, *sides)
    )
    assert_matches_cpu(*graph, {"w": integers(np.uint8, outputs, 1, 1, 1)}, optimise=False)


@pytest.mark.parametrize("x_type", [np.uint8, np.int8])
@pytest.mark.parametrize("w_type", [np.uint8, np.int8])
@pytest.mark.parametrize("zeros", ["", ", xz", ", xz, wz"])
@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel"),
    [(5, 40, "streamed|onednn"), (300, 3, "plain_bytes"), (300, 9, "streamed|onednn")],
)
def test_planes_of_any_bytes_are_multiplied_exactly(inputs, outputs, kernel, zeros, x_type, w_type):
    weights = {"w": integers(w_type, outputs, inputs, 1), "xz": x_type(99), "wz": w_type(7)}

    def expected(x):
        centred = weights["w"][..., 0].astype(np.int32) - 7 * ("wz" in zeros)
        return centred @ (x.astype(np.int32) - 99 * ("xz" in zeros))

    body, feed = f"y = ConvInteger(x, w{zeros})", {"x": integers(x_type, 2, inputs, 131)}
    assert_runs_on(kernel, expected, body, feed, weights, tolerance=0)


each_transposed_window = pytest.mark.parametrize(
    ("sides", "kernel", "window"),
    [
        ((3001,), (2,), {"strides": [2]}),
        ((9, 7), (1, 1), {}),
        ((90,), (12,), {"strides": [5], "pads": [7, 3], "output_padding": [4]}),
        ((37, 41), (3, 3), {"strides": [3, 3], "pads": [1, 4, 2, 0]}),
        ((5, 700), (4, 1), {"strides": [2, 3], "pads": [1, 0, 1, 0]}),
        ((17, 1), (2, 3), {"strides": [1, 2], "dilations": [3, 2]}),
        ((4, 9, 5), (2, 2, 2), {"strides": [2, 2, 2]}),
        ((3, 4, 70), (3, 2, 3), {"strides": [2, 1, 2], "pads": [3, 0, 1, 1, 1, 2]}),
    ],
    ids=str,
)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("inputs", "outputs", "group"), [(3, 1, 3), (9, 1, 1), (4, 11, 2)])
@each_transposed_window
def test_transposed(sides, kernel, window, inputs, outputs, group, threads):
    body = node("ConvTranspose", "x, w, b", group=group, **window)
    weights = {"w": normal(inputs, outputs, *kernel), "b": normal(outputs * group)}
    check(body, {"x": normal(2, inputs, *sides)}, weights, fed=False, threads=threads)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("inputs", "outputs", "group"), [(19, 1, 1), (66, 3, 2), (90, 16, 2)])
@each_transposed_window
def test_the_shares_of_few_outputs_are_added_in_planes(
    sides, kernel, window, inputs, outputs, group, layout, fed
):
    body = node("ConvTranspose", "x, w, b", "c", group=group, **window) + " y = Relu(c)"
    weights = {"w": normal(inputs, outputs, *kernel), "b": normal(outputs * group)}
    fed |= kernel == (1, 1)  # or it would become a Conv
    check(*arriving(layout, body, normal(2, inputs, *sides)), weights, fed, optimise=False)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("sides", "inputs", "outputs", "group"),
    [((1, 1), 3, 1, 3), ((1, 1), 66, 3, 2), ((3, 3), 4, 11, 2), ((16,), 90, 16, 1)],
    ids=str,
)
def test_tiny_planes_are_transposed_by_a_product(sides, inputs, outputs, group, fed):
    body = node("ConvTranspose", "x, w", group=group, strides=[2] * len(sides))
    weights = {"w": normal(inputs, outputs, *[3] * len(sides))}
    check(body, {"x": normal(21, inputs, *sides)}, weights, fed, kernel="streamed|onednn")


@pytest.mark.parametrize(
    "shape", [(), (6, 1, 1), (2, 6, 1, 1), (2, 1, 1, 1), (6, 1, 41), (30, 1)], ids=str
)
def test_only_a_bias_for_each_channel_is_added_in_the_registers(shape):
    body = "c = Conv<pads=[1,1,1,1], group=2>(x, w) s = Add(b, c) y = Clip(s, low, high)"
    weights = {"w": normal(6, 2, 3, 3), "low": np.float32(-1), "high": np.float32(2)}
    assert_matches_cpu(body, {"x": normal(2, 4, 30, 41), "b": normal(*shape)}, weights)


def test_a_dilated_window_over_few_channels():
    body = node("Conv", "x, w", dilations=[2, 2], pads=[6] * 4)
    check(body, {"x": normal(1, 3, 12, 40)}, {"w": normal(20, 3, 7, 7)}, fed=False)


def test_a_nan_reaches_only_the_windows_that_hold_it():
    x = normal(1, 2, 20, 20)
    x[0, 1, 7, 19] = np.nan
    check("y = Conv<pads=[1,1,1,1]>(x, w)", {"x": x}, {"w": normal(3, 2, 3, 3)}, fed=False)


def test_output_padding_adds_zeros_to_a_pointwise_window():
    """The CPU provider refuses this one."""
    w = normal(4, 3, 1, 1)

    def expected(x):
        return np.pad(np.einsum("nchw,co->nohw", x, w[..., 0, 0]), [(0, 0)] * 2 + [(0, 1)] * 2)

    body = node("ConvTranspose", "x, w", dilations=[2, 2], output_padding=[1, 1])
    assert_runs_on("planar", expected, body, {"x": normal(2, 4, 9, 7)}, {"w": w})


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("inputs", "outputs", "group"),
    [(16, 40, 1), (48, 50, 2), (336, 336, 14), (3000, 7, 1), (2000, 10, 1), (900, 80, 2)],
)
@pytest.mark.parametrize("sides", [(70,), (5, 3), (9, 130), (6, 6, 6)], ids=str)
def test_a_last_pointwise_layer_multiplies_the_planes_where_they_lie(
    sides, inputs, outputs, group, fed
):
    body = node("Conv", "x, w, b", "c", group=group) + " y = Relu(c)"
    feed = {"x": normal(2, inputs, *sides)}
    weights = {"w": normal(outputs, inputs // group, *[1] * len(sides)), "b": normal(outputs)}
    if fed:
        feed, weights = feed | weights, {}
    assert_matches_cpu(body, feed, weights)


def test_few_outputs_of_a_large_image_are_filtered_without_shares():
    weights = {"w": normal(48, 16, 4, 4)}
    check(
        "y = ConvTranspose<strides=[2,2]>(x, w)", {"x": normal(1, 48, 50, 50)}, weights, fed=False
    )


def test_few_outputs_of_many_tiny_images_are_added_up_in_pixels():
    body, feed = "y = ConvTranspose<strides=[2,2]>(x, w)", {"x": normal(160, 48, 4, 4)}
    check(body, feed, {"w": normal(48, 16, 4, 4)}, fed=False, kernel="streamed|onednn")


@pytest.mark.parametrize("after", ["Relu(c)", "Sigmoid(c)", "Mul(c, c)"])
@pytest.mark.parametrize(
    ("inputs", "outputs", "group", "pixels"), [(16, 37, 1, 900), (48, 27, 3, 70), (32, 40, 2, 5000)]
)
def test_a_product_of_planes_adds_each_channels_bias(inputs, outputs, group, pixels, after):
    body = node("Conv", "x, w, b", "c", group=group) + f" y = {after}"
    weights = {"w": normal(outputs, inputs // group, 1), "b": normal(outputs)}
    check(body, {"x": normal(3, inputs, pixels)}, weights, False, "streamed", threads=3)
