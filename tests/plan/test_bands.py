"""Layers that run band by band give what they give one after another."""

import numpy as np
import pytest

from onnxruntime_ep_onednn import _native
from tests.support import (
    assert_close,
    assert_matches_cpu,
    build_model,
    integers,
    measures_memory,
    node,
    normal,
    open_claimed,
    resident_mb,
    run,
)


@pytest.fixture
def small_cache():
    _native.imagine_cache(256 << 10)
    yield
    _native.imagine_cache(0)


def block(kernel=3, group=48, rank=2, **window):
    body = (
        "a = Conv(x, w, b)  r = Relu(a) "
        + node("Conv", "r, v, b", "d", group=group, **window)
        + " t = Tanh(d)  y = Conv(t, u)"
    )
    ones = [1] * rank
    weights = {
        "w": normal(48, 8, *ones),
        "b": normal(48),
        "v": normal(48, 48 // group, *[kernel] * rank) / 9,
        "u": normal(8, 48, *ones),
    }
    return body, weights


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("group", [48, 12, 2])
@pytest.mark.parametrize(
    "window",
    [
        {"pads": [1] * 4},
        {"pads": [0, 1, 4, 0], "strides": [2, 2]},
        {"kernel": 5, "pads": [9] * 4, "dilations": [2, 1]},
        {"kernel": 1, "strides": [3, 1]},
    ],
    ids=str,
)
def test_expand_slide_and_project(window, group, threads, small_cache):
    body, weights = block(group=group, **window)
    feeds = [{"x": normal(1, 8, 101, 37)}, {"x": normal(7, 8, 19, 30)}]
    assert_matches_cpu(body, feeds, weights, threads=threads)


@pytest.mark.parametrize("sides", [(5000,), (31, 9, 11)])
def test_one_axis_and_three(sides, small_cache):
    body, weights = block(rank=len(sides), pads=[1] * 2 * len(sides))
    assert_matches_cpu(body, {"x": normal(2, 8, *sides)}, weights)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("window", [{}, {"strides": [2]}, {"dilations": [40]}], ids=str)
def test_a_band_that_ends_inside_a_line_is_not_read_past(window, threads, small_cache):
    weights = {"w": normal(1500, 4, 1), "v": normal(1500, 1, 3)}
    body = f"a = Conv(x, w)  {node('Conv', 'a, v', group=1500, **window)}"
    assert_matches_cpu(body, {"x": normal(1, 4, 2001)}, weights, threads=threads)


@pytest.mark.parametrize("more", ["z = Add(y, x)", "z = Add(r, t)"])
def test_a_residual_and_an_activation_with_a_second_reader(more, small_cache):
    body, weights = block(pads=[1] * 4)
    assert_matches_cpu(f"{body}  {more}", {"x": normal(1, 8, 70, 70)}, weights)


def test_quantised_layers(small_cache):
    grid = "s, z, {}, ws, wz, s, z"
    body = f"""a = QLinearConv(x, {grid.format("w")})
        d = QLinearConv<group=96, pads=[1,1,1,1]>(a, {grid.format("v")})
        y = QLinearConv(d, {grid.format("u")})"""
    shapes = {"w": (96, 8, 1, 1), "v": (96, 1, 3, 3), "u": (8, 96, 1, 1)}
    weights = {name: integers(np.int8, *shape, low=-64, high=64) for name, shape in shapes.items()}
    weights |= {"s": np.float32(1), "z": np.uint8(121), "ws": np.float32(1 / 256), "wz": np.int8(0)}
    assert_matches_cpu(body, {"x": integers(np.uint8, 2, 8, 61, 50)}, weights)


def held_mb(body, feed, weights):
    model = build_model(body + "  z = ReduceMax(y)", feed, weights)
    session = open_claimed(model)
    before = resident_mb()
    results = run(session, feed)
    held = resident_mb() - before
    assert_close(results, run(open_claimed(model, {"enable_fusion": 0}), feed))
    return held


def held_by_a_block():
    body, weights = block(pads=[1] * 4)
    return held_mb(body, {"x": normal(1, 8, 2000, 200)}, weights)


def held_by_a_transposed_convolution():
    body = "y = ConvTranspose<strides=[2, 2]>(x, w)"
    return held_mb(body, {"x": normal(1, 20, 400, 100)}, {"w": normal(20, 20, 6, 6)})


@measures_memory
def test_the_wide_activations_never_exist_in_whole(alone):
    assert alone(held_by_a_block) < 50  # one of them is 73 MB


@measures_memory
def test_the_shares_of_a_transposed_convolution_never_exist_in_whole(alone):
    assert alone(held_by_a_transposed_convolution) < 60  # they are 110 MB


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("more", ["", "z = Conv(y, u)", "z = Conv(y, v)"])
@pytest.mark.parametrize(
    ("taps", "window"),
    [
        (2, {"strides": [2, 2]}),
        (1, {"strides": [3, 2], "output_padding": [2, 1]}),
        (4, {"strides": [2, 2], "pads": [1, 1, 4, 0], "group": 2}),
        (3, {"strides": [3, 1], "dilations": [4, 1], "pads": [9, 0, 0, 1]}),
    ],
    ids=str,
)
def test_a_transposed_convolution(taps, window, more, threads, small_cache):
    outputs = 34 // window.get("group", 1)
    weights = {"w": normal(20, outputs, taps, taps), "b": normal(34)}
    weights |= {"u": normal(5, 34, 1, 1), "v": normal(5, 34, 2, 2)}
    feeds = [{"x": normal(1, 20, 101, 23)}, {"x": normal(9, 20, 11, 30)}]
    body = f"{node('ConvTranspose', 'x, w, b', 't', **window)}  y = Relu(t)  {more}"
    assert_matches_cpu(body, feeds, weights, threads=threads)


@pytest.mark.parametrize("sides", [(5000,), (31, 9, 11)])
def test_a_transposed_convolution_is_added_to_its_own_image(sides, small_cache):
    rank = len(sides)
    body = f"r = Relu(x)  {node('ConvTranspose', 'r, w', 't', pads=[1] * 2 * rank)}  y = Add(t, r)"
    assert_matches_cpu(body, {"x": normal(2, 20, *sides)}, {"w": normal(20, 20, *[3] * rank)})


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("kernel", "group"), [(1, 1), (3, 1), (3, 35)])
@pytest.mark.parametrize("shape", [(1, 35, 61, 70), (5, 35, 29, 31)], ids=str)
def test_a_layer_between_two_changes_of_layout(shape, kernel, group, threads, small_cache):
    body = node("Conv", "x, w", group=group, pads=[kernel // 2] * 4)
    weights = {"w": normal(140, 35 // group, kernel, kernel)}
    assert_matches_cpu(
        body, {"x": normal(*shape)}, weights, options={"winograd": 0}, threads=threads
    )
