"""Ops that give another view of a tensor, and ops that make or read a shape."""

import itertools

import numpy as np
import pytest

from tests.ops.cases import (
    ALL_TYPES,
    INDEX_TYPES,
    NEWEST_OPSET,
    RANKS,
    THREADS,
    WIDTHS,
    fed_or_constant,
    shape_of_rank,
)
from tests.support import assert_matches_cpu, i64, node, normal, sample

LONGEST = np.iinfo(np.int64).max


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("opset", [7, NEWEST_OPSET])
@pytest.mark.parametrize("shape", [(24,), (-1, 4), (0, -1), (0, 0, -1, 2), (4, 1, 6, 1)])
def test_reshape(shape, opset, fed):
    assert_matches_cpu(
        "y = Reshape(x, s)  t = Transpose(x)  z = Reshape(t, s)",
        **fed_or_constant(fed, {"x": normal(2, 3, 4)}, {"s": i64(*shape)}),
        opset=opset,
    )


def test_reshape_to_and_from_a_scalar():
    assert_matches_cpu(
        "y = Reshape(x, none)  z = Reshape(s, ones)",
        {"x": normal(1, 1), "s": normal()},
        {"none": i64(), "ones": i64(1, -1)},
    )


def test_reshape_of_an_empty_tensor():
    assert_matches_cpu(
        "y = Reshape<allowzero=1>(x, zero)  z = Reshape(x, rest)",
        {"x": normal(0, 3, 4)},
        {"zero": i64(3, 4, 0), "rest": i64(-1, 6)},
    )


def test_a_fed_shape_changes_while_the_input_shapes_stay():
    feeds = [{"x": normal(6, 4), "s": i64(*s)} for s in [(4, 6), (2, 12), (-1, 3), (4, 6)]]
    assert_matches_cpu("r = Reshape(x, s)  y = Softmax(r)", feeds)


@pytest.mark.parametrize("axis", [None, -3, -1, 0, 2, 3])
def test_flatten(axis):
    feeds = [{"x": normal(2, 3, 4)}, {"x": normal(2, 0, 4)}]
    assert_matches_cpu(node("Flatten", "x", axis=axis), feeds)


@pytest.mark.parametrize("op", ["Squeeze", "Unsqueeze"])
@pytest.mark.parametrize("axes", [[0], [2, 0], [-2]])
def test_squeeze_and_unsqueeze_with_an_attribute(op, axes):
    assert_matches_cpu(node(op, "x", axes=axes), {"x": normal(1, 3, 1, 2)}, opset=11)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("op", ["Squeeze", "Unsqueeze"])
@pytest.mark.parametrize("axes", [[0], [2, 0], [-2]])
def test_squeeze_and_unsqueeze_with_an_operand(op, axes, fed):
    arguments = fed_or_constant(fed, {"x": normal(1, 3, 1, 2)}, {"a": i64(*axes)})
    assert_matches_cpu(f"y = {op}(x, a)", **arguments)


@pytest.mark.parametrize("opset", [7, 13])
def test_squeeze_without_axes_gives_a_rank_that_follows_the_input(opset):
    feeds = [{"x": normal(*shape)} for shape in [(1, 3, 1), (2, 3, 4), (1, 1, 1)]]
    assert_matches_cpu("s = Squeeze(x)  y = Neg(s)", feeds, opset=opset)


@pytest.mark.parametrize("perm", list(itertools.permutations(range(4))), ids=str)
def test_transpose(perm):
    feeds = [{"x": normal(2, 17, 3, 9)}, {"x": normal(2, 1, 0, 9)}]
    assert_matches_cpu(node("Transpose", "x", perm=list(perm)), feeds, optimise=False)


@pytest.mark.parametrize("rank", RANKS)
def test_transpose_reverses_any_rank(rank):
    assert_matches_cpu("y = Transpose(x)", {"x": normal(*shape_of_rank(rank))}, optimise=False)


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("dtype", ALL_TYPES)
def test_transpose_in_tiles(dtype, threads):
    shapes = [*zip(WIDTHS, reversed(WIDTHS), strict=True), (517, 1031)]
    feeds = [{"x": sample(dtype, *shape)} for shape in shapes]
    assert_matches_cpu("y = Transpose(x)", feeds, threads=threads)


@pytest.mark.parametrize("axes", [None, [2, 0]])
def test_slice_with_attributes(axes):
    body = node("Slice", "x", starts=[1, -2], ends=[1000, -1], axes=axes)
    assert_matches_cpu(body, {"x": normal(4, 5, 6)}, opset=9)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("start", "end", "step"),
    [
        (1, 4, 1),
        (0, LONGEST, 2),
        (-100, 100, 3),
        (3, 3, 1),
        (4, 1, 1),
        (100, 200, 1),
        (-1, -LONGEST, -1),
        (100, 0, -2),
        (1, 4, -1),
        (-100, -200, -1),
        (0, 5, LONGEST),
    ],
)
def test_slice(start, end, step, fed):
    operands = {"s": i64(start, 1), "e": i64(end, 3), "a": i64(-1, 0), "d": i64(step, 1)}
    assert_matches_cpu(
        "y = Slice(x, s, e, a, d)  z = Exp(y)",
        **fed_or_constant(fed, {"x": normal(4, 2, 19)}, operands),
        outputs=["y", "z"],
    )


@pytest.mark.parametrize("dtype", INDEX_TYPES)
def test_slice_defaults_its_axes_and_steps(dtype):
    assert_matches_cpu(
        'y = Slice(x, s, e)  z = Slice(x, s, e, "", s)',
        {"x": normal(4, 5, 6)},
        {"s": dtype([1, 2]), "e": dtype([3, 5])},
        opset=10,
    )


@pytest.mark.parametrize(
    ("split", "opset"),
    [
        ("Split(x)", 7),
        ("Split<axis=1, split=[1, 3, 4]>(x)", 7),
        ("Split<axis=-1, split=[0, 8, 0]>(x)", 11),
        ("Split(x)", 13),
        ("Split<num_outputs=3>(x)", 18),
        ("Split<axis=1, num_outputs=3>(x)", 18),
    ],
)
def test_split(split, opset):
    assert_matches_cpu(f"a, b, c = {split}", {"x": normal(6, 8)}, opset=opset)


@pytest.mark.parametrize("fed", [False, True])
def test_split_by_an_operand(fed):
    arguments = fed_or_constant(fed, {"x": normal(6, 8)}, {"s": i64(5, 0, 3)})
    assert_matches_cpu("a, b, c = Split<axis=1>(x, s)", **arguments)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("shape", [(), (1,), (17,), (2, 1, 5), (2, 3, 0), (1, 1, 1, 1)])
def test_expand(shape, fed):
    arguments = fed_or_constant(fed, {"x": normal(3, 1)}, {"s": i64(*shape)})
    assert_matches_cpu("y = Expand(x, s)", **arguments, opset=8, optimise=False)


@pytest.mark.parametrize("dtype", ALL_TYPES)
def test_views_of_every_type(dtype):
    assert_matches_cpu(
        """e = Expand(x, big)  t = Transpose(e)  s = Slice(t, one, big1)  r = Reshape(s, flat)
        u = Unsqueeze(r, one)  y = Flatten(u)""",
        {"x": sample(dtype, 3, 1, 5)},
        {"big": i64(3, 4, 5), "one": i64(1), "big1": i64(9), "flat": i64(-1, 2)},
    )


@pytest.mark.parametrize("rank", [0, 1, 4, 13])
@pytest.mark.parametrize("op", ["Shape", "Size"])
def test_shape_and_size(op, rank):
    assert_matches_cpu(f"y = {op}(x)", {"x": normal(*shape_of_rank(rank))}, optimise=False)


@pytest.mark.parametrize(("start", "end"), [(1, None), (None, -1), (-2, 100), (-100, 1), (2, 1)])
def test_part_of_a_shape(start, end):
    body = node("Shape", "x", start=start, end=end)
    assert_matches_cpu(body, {"x": normal(2, 0, 4)}, optimise=False)


@pytest.mark.parametrize(
    "value",
    ["", *[f"<value={t}[1] {{1}}>" for t in ("float", "int32", "int64", "uint8", "bool")]],
)
def test_constant_of_shape(value):
    feeds = [{"s": i64(*shape)} for shape in [(2, 17), (0, 3), (300, 301)]]
    assert_matches_cpu(f"y = ConstantOfShape{value}(s)", feeds, opset=9)


def test_constant_of_an_empty_shape_is_a_scalar():
    assert_matches_cpu("y = ConstantOfShape<value=float[1] {2.5}>(s)", {"s": i64()})


@pytest.mark.parametrize("opset", [11, NEWEST_OPSET])
@pytest.mark.parametrize("dtype", [np.float32, *INDEX_TYPES])
def test_range(dtype, opset):
    limits = [(0, 5, 1), (10, -3, -4), (2, 2, 1), (5, 0, 1), (1, 4000, 3), (0.5, 3.1, 1.25)]
    feeds = [{"a": dtype(a), "b": dtype(b), "d": dtype(d)} for a, b, d in limits]
    assert_matches_cpu("y = Range(a, b, d)", feeds, opset=opset)


def test_shape_arithmetic_follows_each_input():
    assert_matches_cpu(
        """s = Shape(x)  h = Gather(s, one)  w = Gather(s, two)  n = Mul(h, w)
        u = Unsqueeze(n, axis)  t = Concat<axis=0>(rest, u)  f = Reshape(x, t)  m = Softmax(f)
        y = Reshape(m, s)  c = Cast<to=1>(n)  r = Sqrt(c)  z = Div(x, r)""",
        [{"x": normal(*shape)} for shape in [(2, 4, 6), (2, 6, 4), (1, 8, 8), (2, 4, 6)]],
        {"one": np.int64(1), "two": np.int64(2), "axis": i64(0), "rest": i64(-1)},
    )


def test_shapes_that_follow_from_values_computed_mid_run():
    """Text to speech predicts how long its output is, and then runs convolutions of that length."""
    assert_matches_cpu(
        """d = MatMul(x, m)  r = Round(d)  total = ReduceSum<keepdims=0>(r)  n = Cast<to=7>(total)
        steps = Range(zero, n, one)  f = Cast<to=1>(steps)  s = Sin(f)  u = Unsqueeze(s, axes)
        c = Conv<pads=[1, 1]>(u, w)  y = Relu(c)""",
        [{"x": np.full((1, 4), value, np.float32)} for value in (1, 3, 50, 1)],
        {
            "m": np.ones((4, 2), np.float32),
            "zero": np.int64(0),
            "one": np.int64(1),
            "axes": i64(0, 1),
            "w": normal(8, 1, 3),
        },
    )


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_slice_with_extreme_bounds(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    bounds = [least, -6, -1, 0, 5, 2**31 - 1, most - 1, most]
    feeds = [
        {"x": normal(5)} | dict(zip("set", np.array(limits, dtype)[:, None], strict=True))
        for limits in itertools.product(bounds, bounds, [least, -2, -1, 1, most])
    ]
    assert_matches_cpu("y = Slice(x, s, e, a, t)", feeds, {"a": np.zeros(1, dtype)})
