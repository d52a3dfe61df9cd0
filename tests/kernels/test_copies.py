"""Each loop of a copy, for each size of element, at sizes round the vector widths."""

import itertools

import numpy as np
import pytest

from tests.kernels.layouts import LAYOUTS, in_layout
from tests.ops.cases import INDEX_TYPES, THREADS, WIDTHS
from tests.support import assert_matches_cpu, assert_matches_numpy, i64, integers, sample

SIDES = [2, 4, 5, *WIDTHS, 130]
each_size = pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64])


@each_size
def test_transposed_matrices(dtype):
    shapes = [
        *itertools.product(SIDES, SIDES),
        (300, 517),
        (136, 300),
        (1027, 40),
        (41, 256),
        (150, 1024),
    ]
    shapes += [shape for few in range(2, 17) for shape in ((few, 9001), (9001, few))]
    assert_matches_cpu("y = Transpose(x)", [{"x": integers(dtype, *shape)} for shape in shapes])


@each_size
@pytest.mark.parametrize("order", list(itertools.permutations(range(4)))[1:], ids=str)
def test_every_order_of_skewed_axes(order, dtype):
    shapes = [(2, 3, 700, 2), (300, 2, 3, 4), (3, 70, 5, 8), (5, 3, 2, 1100)]
    feeds = [{"x": integers(dtype, *shape)} for shape in shapes]
    assert_matches_cpu(f"y = Transpose<perm={list(order)}>(x)", feeds, threads=3)


@each_size
@pytest.mark.parametrize("step", [1, 2, 3, -1, -2])
def test_rows_with_a_step(step, dtype):
    start, end = (1, 10**6) if step > 0 else (-1, -(10**6))
    weights = {"starts": i64(start), "ends": i64(end), "axes": i64(1), "steps": i64(step)}
    feeds = [{"x": integers(dtype, 3, width)} for width in (*range(2, 140), 1025, 1026)]
    assert_matches_cpu("y = Slice(x, starts, ends, axes, steps)", feeds, weights)


@each_size
def test_each_element_repeated(dtype):
    feeds = [
        {"x": integers(dtype, rows, 1), "shape": i64(rows, columns)}
        for rows, columns in itertools.product([1, 7, 65, 130], SIDES)
    ]
    assert_matches_cpu("y = Expand(x, shape)", feeds)


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("index_type", INDEX_TYPES)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather_elements_of_a_view_split_within_rows(axis, index_type, threads):
    feeds = [
        {
            "stored": integers(np.int16, 41, 43, 47),
            "i": integers(index_type, *shape, low=-41, high=40),
        }
        for shape in [(47, 43, 41), (40, 37, 2), (1, 1, 41), (33, 1, 1)]
    ]
    body = f"x = Transpose(stored)  y = GatherElements<axis={axis}>(x, i)"
    assert_matches_cpu(body, feeds, threads=threads)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize(
    "shape", [(2, 3, 700, 9), (1, 2, 5, 3000), (3, 1, 300, 2), (3, 4, 8, 9)], ids=str
)
def test_rows_get_their_edges_a_tile_at_a_time(shape, mode, dtype):
    before, after = (0, 1, 2, 3), (1, 0, 1, 20)
    assert_matches_numpy(
        lambda x: np.pad(x, list(zip(before, after, strict=True)), mode).T,
        f'p = Pad<mode="{mode}">(x, pads)  y = Transpose(p)',
        {"x": sample(dtype, *shape)},
        {"pads": i64(*before, *after)},
        tolerance=0,
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
@pytest.mark.parametrize("then", ["Identity", "Neg"])
def test_an_image_is_padded_for_the_caller_or_for_another_op(then, mode, layout):
    images = [integers(np.int32, *shape) for shape in [(1, 19, 40, 50), (2, 3, 4, 5)]]
    body, feeds = in_layout(layout, f'p = Pad<mode="{mode}">(x, pads)  y = {then}(p)', images)
    assert_matches_cpu(body, feeds, {"pads": i64(0, 1, 2, 3, 0, 0, 1, 2)})


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
@pytest.mark.parametrize("slice_size", [1, 2, 4, 5])
def test_short_slices_are_scattered(slice_size, reduction):
    rows = np.arange(50)[:, None] * 7 % (50 if reduction == "none" else 13)
    feed = {
        "x": sample(np.float32, 60, slice_size),
        "i": rows,
        "u": sample(np.float32, 50, slice_size),
    }
    assert_matches_cpu(f'y = ScatterND<reduction="{reduction}">(x, i, u)', feed)


@each_size
@pytest.mark.parametrize("threads", THREADS)
def test_stacks_of_small_transposed_matrices(threads, dtype):
    sides = 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 22, 40
    feeds = [{"x": integers(dtype, 301, *shape)} for shape in itertools.product(sides, sides)]
    assert_matches_cpu("y = Transpose<perm=[0,2,1]>(x)", feeds, threads=threads)


@each_size
@pytest.mark.parametrize("channels", [2, 3, 4, 7, 40])
def test_channels_that_are_reversed_as_they_are_turned(channels, dtype):
    body = "t = Transpose<perm=[0,3,1,2]>(x)  y = Slice(t, last, before, axis, last)"
    weights = {"last": np.int64([-1]), "before": np.int64([-99]), "axis": np.int64([1])}
    assert_matches_cpu(body, {"x": integers(dtype, 3, 19, 23, channels)}, weights, threads=3)


@each_size
@pytest.mark.parametrize("mode", ["DCR", "CRD"])
@pytest.mark.parametrize("block", [2, 3, 4])
def test_short_lines_are_interleaved(block, mode, dtype):
    order = [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3]
    channels = (block, block, 2) if mode == "DCR" else (2, block, block)
    feeds = [{"x": integers(dtype, 19, *channels, 9, width)} for width in (2, 4, 5, 16, 17, 70)]
    assert_matches_cpu(f"y = Transpose<perm={order}>(x)", feeds, threads=3)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_gathered_slices_of_every_short_size(dtype):
    feeds = [
        {"x": sample(dtype, 3, 9, width), "i": integers(np.int64, 70, low=-9, high=8)}
        for width in range(1, 67)
    ]
    assert_matches_cpu("y = Gather<axis=1>(x, i)", feeds, tolerance=0)
