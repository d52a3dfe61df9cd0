"""Lanes as rows, as columns, transposed in the cache, joined and in pieces."""

import numpy as np
import pytest

from tests.ops.cases import NUMBER_TYPES, SPECIAL, THREADS, WIDTHS
from tests.support import (
    assert_matches_cpu,
    assert_matches_numpy,
    build_model,
    i64,
    integers,
    normal,
    open_claimed,
    run,
    sample,
)

# [outer, length, inner]
SHAPES = [
    *((outer, length, 1) for outer in (3, 67) for length in (*WIDTHS, 2, 4, 12, 13, 39, 40)),
    *((outer, length, inner) for outer in (2, 35) for length in (1, 5, 17) for inner in WIDTHS),
    *((1, length, inner) for length in (63, 64, 79, 20011) for inner in (1, 2, 7, 15, 17)),
    *((19, length, inner) for length in (12, 32, 33) for inner in (4, 6, 8, 18, 70)),
    (2500, 3, 1),
    (37, 128, 2),
    (37, 129, 2),
    (2, 9, 1025),
    (1, 300, 2100),
]


def feeds(dtype=np.float32):
    return [{"x": sample(dtype, *shape)} for shape in SHAPES]


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("op", ["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare"])
def test_float_reductions(op, threads):
    assert_matches_cpu(f"y = Reduce{op}(x, axes)", feeds(), {"axes": i64(1)}, threads=threads)


@pytest.mark.parametrize("op", ["Sum", "Max", "Min"])
@pytest.mark.parametrize("width", range(2, 18))
def test_a_nan_stays_in_its_narrow_column(width, op):
    tensors = [normal(3, length, width) for length in (1, 2, 7, 16, 61, 148)]
    for x in tensors:
        x[0, 0, 0] = x[1, -1, -1] = np.nan
    function = getattr(np, op.lower())
    assert_matches_numpy(
        lambda x, **_: function(x, axis=1, keepdims=True),
        f"y = Reduce{op}(x, axes)",
        [{"x": x} for x in tensors],
        {"axes": i64(1)},
    )


@pytest.mark.parametrize("op", ["Sum", "Max", "Min"])
@pytest.mark.parametrize("length", [13, 22, 76])
def test_a_row_gives_the_same_bits_beside_any_others(length, op):
    x = normal(37, length)
    x[np.arange(0, 37, 3), np.arange(13)] = np.nan
    session = open_claimed(build_model(f"y = Reduce{op}(x, axes)", {"x": x}, {"axes": i64(1)}))
    (together,) = run(session, {"x": x})
    np.testing.assert_allclose(together, getattr(np, op.lower())(x, 1, keepdims=True), atol=1e-5)
    alone = [run(session, {"x": row[None]})[0] for row in x]
    np.testing.assert_array_equal(together, np.concatenate(alone))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("op", ["Sum", "Mean", "Max", "Min"])
def test_integer_reductions(op, dtype):
    assert_matches_cpu(f"y = Reduce{op}(x, axes)", feeds(dtype), {"axes": i64(1)})


@pytest.mark.parametrize("op", ["Mean", "Max", "L1", "SumSquare"])
@pytest.mark.parametrize("axes", [(0, 2), (1, 3), (0, 2, 4), (0, 1, 4)], ids=str)
def test_axes_that_lie_apart(op, axes):
    inputs = [{"x": normal(*shape)} for shape in [(3, 17, 5, 2, 33), (40, 2, 1, 9, 3)]]
    assert_matches_cpu(f"y = Reduce{op}(x, axes)", inputs, {"axes": i64(*axes)})


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax(op, threads):
    assert_matches_cpu(f"y = {op}<axis=1>(x)", feeds(), threads=threads)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax_in_the_place_of_its_input(op):
    assert_matches_cpu(f"a = Neg(x)  s = {op}<axis=1>(a)  y = Neg(s)", feeds())


@pytest.mark.parametrize("then", ["Identity", "Neg"])
def test_softmax_along_the_lines_of_an_image_with_few_channels(then):
    body = f"t = Transpose<perm=[0,3,1,2]>(x)  s = Softmax(t)  y = {then}(s)"
    assert_matches_cpu(body, [{"x": normal(2, 9, 97, channels)} for channels in (2, 5, 8)])


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("dtype", NUMBER_TYPES)
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
def test_the_first_or_last_of_equal_extremes(op, dtype, last):
    inputs = [{"x": feed["x"].round()} for feed in feeds(dtype)]
    assert_matches_cpu(f"y = {op}<axis=1, select_last_index={last}>(x)", inputs)


@pytest.mark.parametrize("shape", [(70, 5, 1), (70, 50, 1), (2, 9, 70)], ids=str)
def test_only_a_nan_that_comes_first_is_an_extreme(shape):
    def first_or_largest(x):
        return np.where(np.isnan(x[:, 0]), 0, np.where(np.isnan(x), -np.inf, x).argmax(1))

    x = SPECIAL[abs(sample(np.int64, *shape)) % len(SPECIAL)]
    assert_matches_numpy(first_or_largest, "y = ArgMax<axis=1, keepdims=0>(x)", {"x": x})


@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_running_sums_keep_their_order(dtype, exclusive, reverse):
    body = f"y = CumSum<exclusive={exclusive}, reverse={reverse}>(x, axis)"
    assert_matches_cpu(body, feeds(dtype), {"axis": np.int64(1)}, tolerance=0)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("limits", [(3, 4, 1), (-5, 28, 2), (2**31 - 1, -(2**31), -30011)], ids=str)
def test_ranges_of_integers(limits, dtype):
    feed = {name: dtype(limit) for name, limit in zip("abc", limits, strict=True)}
    assert_matches_numpy(
        lambda **_: np.arange(*limits).astype(dtype), "y = Range(a, b, c)", feed, threads=3
    )


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint8])
def test_the_place_of_an_extreme_down_narrow_columns(dtype, op, last):
    shapes = (256, 2), (1001, 3), (2, 300, 7), (777, 15)
    tensors = [
        integers(np.uint8, *shape, high=high).astype(dtype) for shape in shapes for high in (3, 255)
    ]
    if dtype == np.float32:
        for x in tensors:
            x[..., 0, 0] = x[..., 1:40:3, 1] = np.nan
    body = f"y = {op}<axis=-2, select_last_index={last}>(x)"
    for rank in (2, 3):
        assert_matches_cpu(body, [{"x": x} for x in tensors if x.ndim == rank])


@pytest.mark.parametrize(("shape", "axis"), [((60000, 2), 0), ((3, 60001), 1), ((20000, 40), 0)])
def test_a_long_product_of_numbers_near_one_does_not_drift(shape, axis):
    assert_matches_numpy(
        lambda x: x.astype(np.float64).prod(axis).astype(np.float32),
        "y = ReduceProd<keepdims=0>(x, axes)",
        {"x": 1 + np.abs(normal(*shape)) / 10000},
        {"axes": i64(axis)},
        tolerance=2e-6,
    )


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("width", [3, 8, 9, 17, 63])
def test_a_softmax_keeps_its_joined_columns_apart(width, op):
    tensors = [normal(3, length, width) for length in (15, 16, 23, 190, 33001)]
    for x in tensors:
        x[0, 0, 0] = x[1, -1, -1] = np.nan
        x[2, -1, 0], x[2, 1, 1] = 200, -np.inf

    def exact(x):
        shifted = x.astype(float) - x.max(1, keepdims=True)
        logarithms = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
        return (np.exp(logarithms) if op == "Softmax" else logarithms).astype(np.float32)

    assert_matches_numpy(exact, f"y = {op}<axis=1>(x)", [{"x": x} for x in tensors])


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("source", ["a = Neg(x)", "n = Neg(x)  m = Abs(x)  a = Add(n, m)"])
@pytest.mark.parametrize("more", ["", "z = Add(y, a)", "z = Cast<to=7>(y)", "z = Mul(y, x)"])
def test_a_norm_in_the_place_of_its_input(more, source, threads):
    shapes = [(700, 5), (300, 35), (9, 1000), (3, 7000)]
    feeds = [{"x": normal(rows, length), "s": normal(length)} for rows, length in shapes]
    body = f"{source}  y = LayerNormalization(a, s)  {more}"
    assert_matches_cpu(body, feeds, threads=threads, tolerance=1 if "Cast" in more else 1e-4)
