"""Winograd's algorithm gives each result to the precision of that result's own window."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.support import assert_runs_on, build_model, instructions, normal, open_claimed, run

BODY = "y = Conv<pads=[1,1,1,1]>(x, w)"


def convolve(x, w, pad=1):
    padded = np.pad(x.astype(float), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    return np.einsum(
        "nchwij,fcij->nfhw", sliding_window_view(padded, (3, 3), (2, 3)), w.astype(float)
    )


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize(
    ("channels", "filters", "side", "kernel"),
    [
        (16, 16, 16, "winograd4"),
        (17, 70, 19, "winograd4"),
        (33, 40, 10, "winograd2"),
        (49, 56, 9, "winograd2"),
        (16, 16, 9, "streamed|onednn"),
        (700, 33, 14, "winograd4"),
    ],
)
def test_ordinary_images(channels, filters, side, kernel, threads):
    w = normal(filters, channels, 3, 3)
    feed = {"x": normal(1, channels, side, side)}
    assert_runs_on(
        kernel, lambda x: np.float32(convolve(x, w)), BODY, feed, {"w": w}, threads=threads
    )


@pytest.mark.parametrize(("channels", "filters"), [(16, 16), (40, 70), (700, 65)])
def test_the_stages_that_many_threads_share(channels, filters, imagine_threads):
    imagine_threads(64)
    w, r = normal(filters, channels, 3, 3), normal(2, filters, 14, 14)
    assert_runs_on(
        "winograd4",
        lambda x: np.float32(np.tanh((convolve(x, w) + r) / 64)),
        "c = Conv<pads=[1,1,1,1]>(x, w)  s = Add(c, r)  d = Div(s, k)  y = Tanh(d)",
        {"x": normal(2, channels, 14, 14)},
        {"w": w, "r": r, "k": np.float32(64)},
    )


def test_the_option_sums_every_convolution_directly():
    w, feed = normal(16, 16, 3, 3), {"x": normal(1, 16, 16, 16)}
    assert_runs_on(
        "streamed",
        lambda x: np.float32(convolve(x, w)),
        BODY,
        feed,
        {"w": w},
        options={"winograd": 0},
    )


def spoilt(channels, side, kind):
    x = normal(2, channels, side, side)
    if kind == "hole":
        x[..., 2:7, 3:8] = 0
    elif kind == "faint half":
        x[..., side // 2 :] *= 1e-6
    else:
        for at in range(0, side, 3):
            x[at % 2, at % 16, at, side - 1 - at] = kind
    return x


@pytest.mark.parametrize("kind", ["hole", "faint half", 300, -9999, 1e7, 1e36, np.inf, np.nan])
@pytest.mark.parametrize("pad", [0, 1, 2, 3])
@pytest.mark.parametrize(
    ("channels", "side", "threads", "kernel"),
    [
        (48, 7, 1, "winograd2"),
        (24, 18, 2, "winograd4"),
        (24, 23, 2, "winograd4"),
        (24, 23, 64, "winograd4"),
    ],
)
def test_an_outlier_or_a_hole_changes_no_result_whose_window_misses_it(
    channels, side, threads, kernel, pad, kind, imagine_threads
):
    imagine_threads(threads)
    x, w = spoilt(channels, side + 2 - 2 * pad, kind), normal(channels + 4, channels, 3, 3)
    model = build_model(f"y = Conv<pads={[pad] * 4}>(x, w)", {"x": x}, {"w": w})
    assert instructions(model, {"x": x})[0]["kernel"] == kernel
    (y,) = run(open_claimed(model), {"x": x})
    with np.errstate(invalid="ignore"):
        exact, size = convolve(x, w, pad), convolve(np.abs(x), np.abs(w), pad)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(y[~finite], exact[~finite])
    assert (np.abs(y[finite] - exact[finite]) <= 3e-5 * size[finite]).all()


@pytest.mark.parametrize(("loudness", "bound"), [(0, 1e-5), (10, 5e-5), (40, 5e-5), (1e6, 5e-5)])
@pytest.mark.parametrize(("side", "kernel"), [(7, "winograd2"), (23, "winograd4")])
@pytest.mark.parametrize("channels", [48, 128])
def test_the_error_beside_an_outlier_is_bounded(channels, side, kernel, loudness, bound):
    x, w = normal(2, channels, side, side), normal(52, channels, 3, 3)
    for at in range(0, side, 3):
        x[at % 2, at, at, side - 1 - at] = loudness * channels**0.5
    model = build_model(BODY, {"x": x}, {"w": w})
    assert instructions(model, {"x": x})[0]["kernel"] == kernel
    (y,) = run(open_claimed(model), {"x": x})
    assert (np.abs(y - convolve(x, w)) <= bound * convolve(np.abs(x), np.abs(w))).all()


@pytest.mark.parametrize("axis", [2, 3, 4])
def test_a_volume_of_one_plane(axis):
    x, w = normal(2, 24, 16, 16), normal(32, 24, 3, 3)
    pads = [int(each != axis) for each in (2, 3, 4)] * 2
    assert_runs_on(
        "winograd4",
        lambda **_: np.expand_dims(np.float32(convolve(x, w)), axis),
        f"y = Conv<pads={pads}>(x, w)",
        {"x": np.expand_dims(x, axis)},
        {"w": np.expand_dims(w, axis)},
    )


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize(("groups", "inputs", "filters"), [(2, 16, 16), (5, 24, 70), (40, 33, 40)])
def test_each_group_is_as_precise_as_if_it_were_alone(
    groups, inputs, filters, threads, imagine_threads
):
    imagine_threads(threads)
    x, w = normal(1, groups, inputs, 16, 19), normal(groups, filters, inputs, 3, 3)
    x[:, 0] *= 1e6  # which must not hide the outlier of the last group
    x[0, -1, :, 5, 5] = 1e6
    expected = [convolve(x[:, group], w[group]) for group in range(groups)]
    feed, weights = {"x": x.reshape(1, -1, 16, 19)}, {"w": w.reshape(-1, inputs, 3, 3)}
    model = build_model(f"y = Conv<pads=[1,1,1,1], group={groups}>(x, w)", feed, weights)
    assert "winograd4" in {one["kernel"] for one in instructions(model, [feed])}
    (y,) = run(open_claimed(model), feed)
    for group, ours in enumerate(np.split(y, groups, axis=1)):
        size = convolve(abs(x[:, group]), abs(w[group]))
        assert (abs(ours - expected[group]) <= 1e-4 * size).all()
