"""Convolutions and pools of small row-major planes."""

import numpy as np
import pytest

from tests.kernels.layouts import arriving
from tests.kernels.support import assert_kernel_matches_cpu
from tests.support import node, normal

WINDOWS = [
    ((1, 1), (3, 3), {"pads": [1] * 4}),
    ((4, 4), (3, 3), {"pads": [1] * 4}),
    ((7, 23), (3, 3), {}),
    ((9, 37), (3, 2), {"pads": [1, 0, 2, 1], "strides": [2, 2]}),
    ((30, 1), (5, 3), {"pads": [4, 1, 2, 1], "strides": [1, 3]}),
    ((5, 6), (3, 3), {"pads": [2] * 4, "dilations": [2, 2]}),
    ((41,), (4,), {"pads": [3, 3], "strides": [19]}),
    ((3, 4, 5), (2, 3, 3), {"pads": [1, 1, 1, 0, 1, 1], "strides": [1, 2, 1]}),
]


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("inputs", "outputs", "group"),
    [(1, 1, 1), (1, 77, 1), (40, 2, 1), (7, 7, 7), (3, 15, 3), (8, 8, 2), (6, 27, 3)],
)
@pytest.mark.parametrize(("sides", "kernel", "window"), WINDOWS, ids=str)
def test_convolutions(sides, kernel, window, inputs, outputs, group, fed, force):
    force("masked")
    body = node("Conv", "x, w, b", "c", group=group, **window) + " r = Relu(c)  y = Mul(r, c)"
    weights = {"w": normal(outputs, inputs // group, *kernel), "b": normal(outputs)}
    assert_kernel_matches_cpu("masked", body, {"x": normal(3, inputs, *sides)}, weights, fed)


def test_windows_that_lie_wholly_in_the_pads_give_the_bias(force):
    force("masked")
    weights = {"w": normal(5, 2, 2, 2), "b": normal(5)}
    assert_kernel_matches_cpu(
        "masked", node("Conv", "x, w, b", pads=[9] * 4), {"x": normal(2, 2, 3, 3)}, weights
    )


@pytest.mark.parametrize(
    ("op", "counting"),
    [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})],
    ids=str,
)
@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(("sides", "kernel", "window"), WINDOWS, ids=str)
def test_pools(sides, kernel, window, ceil_mode, op, counting, force):
    force("masked")
    body = node(op, "x", kernel_shape=list(kernel), ceil_mode=ceil_mode, **window, **counting)
    assert_kernel_matches_cpu("masked", body, {"x": normal(5, 7, *sides) - 3}, {})


def test_what_is_not_finite_stays_in_its_own_windows(force):
    force("masked")
    x = normal(2, 3, 5, 6)
    x[0, 1, 2, 0], x[0, 2, 4, 5], x[1, 0, 0, 0] = np.nan, np.inf, np.nan
    body = node("Conv", "x, w", group=3, pads=[1] * 4)
    assert_kernel_matches_cpu("masked", body, {"x": x}, {"w": abs(normal(3, 1, 3, 3))})


@pytest.mark.parametrize(
    ("body", "image", "filters"),
    [
        (node("Conv", "x, w", pads=[1] * 4), (900, 1, 5, 5), (8, 1, 3, 3)),
        (node("Conv", "x, w", pads=[6] * 4, dilations=[2, 2]), (8, 400, 4, 4), (2, 400, 7, 7)),
        (node("MaxPool", "x", kernel_shape=[3, 3], pads=[1] * 4), (900, 3, 6, 6), None),
    ],
)
def test_it_is_chosen_for_many_small_planes(body, image, filters):
    weights = {"w": normal(*filters) / 9} if filters else {}
    assert_kernel_matches_cpu("masked", body, {"x": normal(*image)}, weights)


@pytest.mark.parametrize(("groups", "outputs"), [(8, 8), (1, 2)])
def test_a_last_layer_turns_small_images_of_narrow_pixels(groups, outputs):
    body = node("Conv", "x, w", group=groups, dilations=[2, 2], pads=[2] * 4)
    body, feed = arriving("channels-last", body, normal(300, 8, 9, 7))
    assert_kernel_matches_cpu("masked", body, feed, {"w": normal(outputs, 8 // groups, 3, 3)})
