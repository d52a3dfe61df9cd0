"""Pools, Resize and ConvTranspose, with a vector along the rows or along the channels."""

import numpy as np
import pytest

from tests.kernels.layouts import LAYOUTS, arriving, in_layout
from tests.kernels.support import assert_kernel_matches_cpu
from tests.ops.cases import WIDTHS
from tests.support import (
    assert_matches_cpu,
    assert_runs_on,
    build_model,
    f32,
    integers,
    node,
    normal,
    open_cpu_session,
    run,
    sample,
)

each_layout = pytest.mark.parametrize("layout", LAYOUTS)

POOL_WINDOWS = [
    {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]},
    {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [5, 7], "pads": [2, 3, 1, 4]},
    {"kernel_shape": [4, 5], "strides": [1, 3], "pads": [0, 2, 3, 2], "ceil_mode": 1},
    {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 2, 1, 2]},
    {"kernel_shape": [1, 9], "strides": [1, 9], "pads": [0, 4, 0, 4]},
]
POOLED = [
    *((2, channels, 6, width) for channels in (1, 3) for width in WIDTHS[2:]),
    *((1, channels, 7, 9) for channels in WIDTHS),
    (1, 2, 5, 9001),
    (1, 70, 5, 150),
    (1, 1, 700, 20),
    *((images, channels, 900 // images, 5) for images in (1, 150) for channels in (3, 17)),
]


@each_layout
@pytest.mark.parametrize("window", POOL_WINDOWS, ids=str)
@pytest.mark.parametrize("counts_pads", [0, 1])
def test_averages(counts_pads, window, layout):
    body = node("AveragePool", "x", count_include_pad=counts_pads, **window)
    graph = in_layout(layout, body, [normal(*shape) for shape in POOLED])
    assert_matches_cpu(*graph, optimise=False)


@each_layout
@pytest.mark.parametrize("window", POOL_WINDOWS, ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int8])
def test_maxima(dtype, window, layout):
    images = [integers(np.int8, *shape).astype(dtype) for shape in POOLED]
    graph = in_layout(layout, node("MaxPool", "x", **window), images)
    assert_matches_cpu(*graph, optimise=False, tolerance=0)


@each_layout
@pytest.mark.parametrize("scale", [0.2, 0.5, 0.7, 1.5, 2, 5])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode, scale, layout):
    shapes = [*((1, 3, 6, width) for width in WIDTHS[2:]), (2, 17, 9, 11), (1, 20, 5, 1300)]
    body = node("Resize", "x, , scales", mode=mode)
    graph = in_layout(layout, body, [normal(*shape) for shape in shapes])
    assert_matches_cpu(*graph, {"scales": f32(1, 1, scale, scale)}, optimise=False)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    "rule", [{}, {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}], ids=str
)
def test_planes_are_doubled_in_one_pass(rule, dtype, threads):
    feeds = [{"x": sample(dtype, 2, 3, 41, width)} for width in (16, 17, 31, 33, 64, 701)]
    assert_runs_on(
        "doubling",
        lambda x: x.repeat(2, 2).repeat(2, 3),
        node("Resize", "x, , scales", **rule),
        feeds,
        {"scales": f32(1, 1, 2, 2)},
        tolerance=0,
        threads=threads,
    )


@pytest.mark.parametrize(
    "scales", [(1, 1, 2, 2), (1, 2, 1, 2), (1, 2, 2, 1), (1, 1, 2.02, 2.02)], ids=str
)
@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
def test_twice_the_size_need_not_repeat_each_element(coordinates, rounding, scales):
    rule = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    feeds = [{"x": normal(2, 3, *sides)} for sides in ((9, 40), (1, 4), (5, 3))]
    assert_matches_cpu(node("Resize", "x, , scales", **rule), feeds, {"scales": f32(*scales)})


TRANSPOSED_WINDOWS = [
    {},
    {"strides": [2, 2], "pads": [1, 0, 0, 1]},
    {"strides": [5, 4], "output_padding": [2, 3]},
    {"strides": [2, 3], "dilations": [2, 2], "pads": [4, 5, 1, 2]},
    {"strides": [2, 2], "auto_pad": "SAME_LOWER"},
]


@each_layout
@pytest.mark.parametrize("window", TRANSPOSED_WINDOWS, ids=str)
@pytest.mark.parametrize(
    ("groups", "inputs", "outputs"),
    [
        (1, 1, 1),
        (17, 1, 1),
        (2, 3, 2),
        (1, 20, 7),
        (1, 8, 33),
        (1, 9, 16),
        (1, 9, 17),
        (2, 9, 17),
        (2, 64, 1),
        (1, 70, 3),
    ],
)
def test_transposed_convolutions(groups, inputs, outputs, window, layout):
    images = [normal(2, groups * inputs, 4, width) for width in (3, 15, 16, 17, 1100)]
    weights = {"w": normal(groups * inputs, outputs, 3, 4), "b": normal(groups * outputs)}
    body = node("ConvTranspose", "x, w, b", group=groups, **window)
    assert_matches_cpu(*in_layout(layout, body, images), weights, optimise=False)


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(
    "window",
    [{}, {"pads": [1, 2, 1, 0]}, {"output_padding": [1, 0]}, {"dilations": [1, 2]}],
    ids=str,
)
def test_a_transposed_window_as_wide_as_its_stride(window, groups):
    weights = {"w": normal(groups * 12, 20, 2, 3), "b": normal(groups * 20)}
    body = node("ConvTranspose", "x, w, b", group=groups, strides=[2, 3], **window)
    assert_matches_cpu(body, [{"x": normal(2, groups * 12, 4, n)} for n in (2, 17, 400)], weights)


@pytest.mark.parametrize("weight", [1, np.inf])
@pytest.mark.parametrize("group", [1, 6, 24])
def test_windows_that_lie_mostly_in_the_pads(group, weight):
    """Taps in the pads are skipped, unless a weight there makes NaN of their zeros."""
    w = normal(24, 24 // group, 3, 3)
    w[1, 0, 0, 0] = weight
    body = node("Conv", "x, w", group=group, dilations=[6, 6], pads=[6] * 4)
    assert_matches_cpu(body, {"x": normal(2, 24, 5, 9)}, {"w": w})


each_line = pytest.mark.parametrize(
    "sides", [(90, 1), (1, 90), (90, 1, 1), (1, 90, 1), (9, 1, 11)], ids=str
)


def along(sides):
    """A window that leaves the axes of size 1 alone."""
    taps = [3 if side > 1 else 1 for side in sides]
    pads = [n // 2 for n in taps] * 2
    return {"kernel_shape": taps, "strides": [2] * len(sides), "pads": pads}


@each_layout
@each_line
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize(("inputs", "outputs"), [(24, 24), (1, 24), (1, 48), (3, 24), (4, 24)])
def test_a_convolution_with_axes_of_size_one(inputs, outputs, dtype, sides, layout):
    op = "Conv" if dtype == np.float32 else "ConvInteger"
    body = node(op, "x, w", group=24 // inputs, **along(sides))
    weights = {"w": sample(dtype, outputs, inputs, *along(sides)["kernel_shape"])}
    assert_matches_cpu(*in_layout(layout, body, [sample(dtype, 2, 24, *sides)]), weights)


@each_layout
@each_line
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_pool_with_axes_of_size_one(op, sides, layout):
    images = [normal(2, channels, *sides) for channels in (1, 3, 24)]
    assert_matches_cpu(*in_layout(layout, node(op, "x", **along(sides)), images))


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize(("channels", "group"), [(24, 1), (24, 4), (330, 1)])
@pytest.mark.parametrize(("taps", "dilation"), [(3, 2), (3, 5), (5, 3), (7, 2)])
def test_a_dilated_depthwise_window(taps, dilation, channels, group, dtype):
    op = "Conv" if dtype == np.float32 else "ConvInteger"
    reach = (taps - 1) * dilation
    window = {"dilations": [2, dilation], "pads": [1, reach - 1, 3, 1]}
    body = node(op, "x, w", group=channels // group, **window)
    widths = 4 * dilation - 1, 4 * dilation, 7 * dilation + 1, 101
    body, feeds = in_layout(
        "channels-last", body, [sample(dtype, 2, channels, 3, n) for n in widths]
    )
    weights = {"w": sample(dtype, channels, group, 3, taps)}
    cpu = open_cpu_session(build_model(body, feeds, weights))
    assert_runs_on("depthwise", lambda **feed: run(cpu, feed)[0], body, feeds, weights, threads=3)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("sides", [(13,), (5, 9), (3, 4, 5)], ids=str)
@pytest.mark.parametrize(("inputs", "outputs"), [(2, 1), (2, 7), (3, 3), (4, 8)])
def test_small_groups_on_any_number_of_axes(inputs, outputs, sides, dtype):
    op, groups, rank = "Conv" if dtype == np.float32 else "ConvInteger", 11, len(sides)
    body = node(op, "x, w", group=groups, pads=[1] * rank + [2] * rank)
    body, feeds = in_layout("channels-last", body, [sample(dtype, 2, groups * inputs, *sides)])
    weights = {"w": sample(dtype, groups * outputs, inputs, *[3] * rank)}
    cpu = open_cpu_session(build_model(body, feeds, weights))
    assert_runs_on("depthwise", lambda **feed: run(cpu, feed)[0], body, feeds, weights, threads=3)


@each_layout
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [0, 0, 1, 2], [1, 0, 0, 0]], ids=str)
@pytest.mark.parametrize("groups", [1, 2])
def test_one_tap_with_strides(groups, pads, dtype, layout):
    op = "Conv" if dtype == np.float32 else "ConvInteger"
    images = [sample(dtype, 2, 6, *sides) for sides in ((1, 1), (8, 9), (31, 40))]
    graph = in_layout(layout, node(op, "x, w", strides=[2, 3], pads=pads, group=groups), images)
    assert_matches_cpu(*graph, {"w": sample(dtype, 20 // groups, 6 // groups, 1, 1)})


@each_layout
@pytest.mark.parametrize("pads", [[3, 3, 3, 3], [0, 2, 1, 0], [1, 0, 0, 4]], ids=str)
@pytest.mark.parametrize(("dtype", "channels"), [(np.float32, 1), (np.float32, 4), (np.uint8, 7)])
def test_small_pixels_between_side_pads(dtype, channels, pads, layout):
    op, inputs = ("Conv", "x, w") if dtype == np.float32 else ("ConvInteger", "x, w, z")
    images = [sample(dtype, 2, channels, 9, width) for width in (5, 8, 49, 200)]
    graph = in_layout(layout, node(op, inputs, strides=[1, 2], pads=pads), images)
    assert_matches_cpu(*graph, {"w": sample(dtype, 20, channels, 3, 5), "z": np.uint8(77)})


FEW_WINDOWS = [
    ((1, 1), (3, 3), {"pads": [1, 1, 1, 1]}),
    ((5, 4), (5, 4), {}),
    ((7, 6), (3, 2), {"strides": [2, 3], "dilations": [2, 1], "pads": [2, 0, 1, 1]}),
    ((9,), (4,), {"pads": [3, 0]}),
    ((2, 3, 2), (2, 1, 3), {"pads": [0, 0, 1, 1, 0, 1]}),
]


@each_layout
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(("sides", "kernel", "window"), FEW_WINDOWS, ids=str)
@pytest.mark.parametrize("op", ["Conv", "ConvInteger", "ConvTranspose"])
def test_fed_filters_that_outnumber_the_pixels(op, sides, kernel, window, groups, layout):
    dtype, last = (np.uint8, "z") if op == "ConvInteger" else (np.float32, "b")
    body = node(op, f"x, w, {last}", group=groups, **window)
    body, (feed,) = in_layout(layout, body, [sample(dtype, 2, 170, *sides)])
    feed["w"] = sample(dtype, 170, 170 // groups, *kernel)
    weights = {"z": np.uint8(99)} if op == "ConvInteger" else {"b": normal(170)}
    assert_matches_cpu(body, feed, weights, threads=3)


@pytest.mark.parametrize("sides", [(1, 1), (2, 1), (2, 3), (5, 4), (9, 20)], ids=str)
@pytest.mark.parametrize("window", [{}, {"strides": [2, 1]}, {"dilations": [1, 2]}], ids=str)
@pytest.mark.parametrize(("inputs", "group"), [(1, 1), (3, 1), (9, 1), (32, 2)])
@pytest.mark.parametrize("op", ["Conv", "ConvInteger"])
def test_windows_of_many_small_images(op, inputs, group, window, sides, force):
    force("streamed")
    dtype, last = (np.uint8, "z") if op == "ConvInteger" else (np.float32, "b")
    body = node(op, f"x, w, {last}", group=group, pads=[1, 2, 1, 2], **window)
    weights = {"w": sample(dtype, 18, inputs // group, 3, 3), "z": np.uint8(99), "b": normal(18)}
    feed = {"x": sample(dtype, 41, inputs, *sides)}
    assert_matches_cpu(body, feed, {name: weights[name] for name in ("w", last)}, threads=3)


def test_a_batch_of_small_images_with_a_long_list_of_taps(force):
    force("streamed")
    body = node("ConvInteger", "x, w, z", dilations=[2] * 3, pads=[4] * 6)
    weights = {"w": sample(np.uint8, 2, 1, 5, 5, 5), "z": np.uint8(99)}
    feed = {"x": sample(np.uint8, 1100, 1, 13, 2, 2)}
    assert_kernel_matches_cpu("streamed", body, feed, weights, threads=3)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (2, 2), (2, 6), (4, 8), (8, 8), (3, 2)])
@pytest.mark.parametrize(("taps", "stride"), [(5, 1), (7, 2), (9, 1), (15, 2), (14, 1)])
def test_a_wide_window_slides_in_parts(taps, stride, inputs, outputs, fed):
    body = node("Conv", "x, w", group=11, strides=[1, stride], pads=[1, taps // 2] * 2)
    body, feed = arriving("channels-last", body, normal(2, 11 * inputs, 3, 31))
    weights = {"w": normal(11 * outputs, inputs, 2, taps)}
    assert_kernel_matches_cpu("depthwise", body, feed, weights, fed)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("inputs", [1, 3])
@pytest.mark.parametrize(
    ("sides", "window"),
    [
        ((1, 1), {"pads": [2] * 4}),
        ((2, 9), {"pads": [2] * 4, "strides": [2, 1]}),
        ((3, 2), {"pads": [4, 5, 4, 3], "dilations": [2, 2]}),
        ((1, 2), {"pads": [9, 0, 0, 3], "strides": [7, 1]}),
    ],
    ids=str,
)
def test_taps_of_bytes_that_meet_only_pads_are_dropped(sides, window, inputs, fed):
    body = node("ConvInteger", "x, w, z", group=40, **window)
    body, feed = arriving("channels-last", body, sample(np.uint8, 3, 40 * inputs, *sides))
    weights = {"w": sample(np.uint8, 40, inputs, 5, 5), "z": np.uint8(99)}
    assert_kernel_matches_cpu("depthwise", body, feed, weights, fed)


@pytest.mark.parametrize("weight", [1, np.inf])
@pytest.mark.parametrize("outputs", [1, 2, 3, 4])
@pytest.mark.parametrize(
    ("inputs", "sides", "window"),
    [
        (40, (6, 3), {"pads": [4] * 4, "dilations": [2, 2]}),
        (21, (11, 30), {"pads": [2] * 4}),
        (700, (5, 7), {"pads": [1, 3, 2, 0], "strides": [1, 2]}),
    ],
    ids=str,
)
def test_few_filters_read_the_windows_where_they_lie(inputs, sides, window, outputs, weight):
    body, feed = arriving(
        "channels-last", node("Conv", "x, w", **window), normal(3, inputs, *sides)
    )
    w = normal(outputs, inputs, 5, 5)
    w[0, 0, 0, 0] = weight
    assert_kernel_matches_cpu("dots", body, feed, {"w": w}, threads=3)


@pytest.mark.usefixtures("without_masks")
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 1), (2, 4), (3, 1)])
@pytest.mark.parametrize("window", [{}, {"strides": [1, 2]}, {"dilations": [2, 2]}], ids=str)
@pytest.mark.parametrize(("images", "sides"), [(7, (2, 2)), (45, (5, 3)), (1001, (4, 2))], ids=str)
def test_strips_run_through_small_images(images, sides, window, inputs, outputs, dtype):
    op = "Conv" if dtype == np.float32 else "ConvInteger"
    body = node(op, "x, w", group=19, pads=[1, 2, 2, 1], **window)
    body, feed = arriving("channels-last", body, sample(dtype, images, 19 * inputs, *sides))
    weights = {"w": sample(dtype, 19 * outputs, inputs, 3, 3)}
    assert_kernel_matches_cpu("depthwise", body, feed, weights, threads=3)
