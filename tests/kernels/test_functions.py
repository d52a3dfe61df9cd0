"""The vectorised functions, element by element, and the ops that a chain joins."""

import itertools

import numpy as np
import pytest

from tests.ops.cases import SPECIAL, WIDTHS
from tests.support import (
    assert_matches_cpu,
    booleans,
    build_model,
    f32,
    normal,
    open_claimed,
    run,
    sample,
)


def assert_within(steps, body, function, **feed):
    """Against float64, in steps of the last bit. A zero must have the right sign."""
    (got,) = run(open_claimed(build_model(body, feed)), feed)
    with np.errstate(all="ignore"):
        want = function(*(value.astype(float) for value in feed.values())).astype(np.float32)
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    np.testing.assert_array_equal(np.signbit(got[finite]), np.signbit(want[finite]))
    np.testing.assert_array_max_ulp(got[finite], want[finite], steps)


def of_every_magnitude(count):
    return np.sort(abs(normal(count)) * np.logspace(-42, 37, count, dtype=np.float32)) * np.sign(
        normal(count)
    )


def pairs(values):
    """Each pair fills a vector, so that no neighbour decides how it is computed."""
    return np.repeat(f32(*itertools.product(values, values)), 16, axis=0).T.copy()


@pytest.mark.parametrize(("op", "function"), [("Tan", np.tan), ("Atan", np.arctan)])
def test_tangents(op, function):
    poles = (np.arange(20000) * np.pi / 2).astype(np.float32)
    for x in (normal(5000) * 3, of_every_magnitude(5000), poles, np.repeat(SPECIAL, 16)):
        assert_within(4, f"y = {op}(x)", function, x=x)


def test_powers():
    edges = pairs([*SPECIAL, 2, -3, 0.5, 1e-42, 3e38, -3e38, 2**24 - 1])
    drawn = [(abs(normal(5000)), normal(5000) * 30), (of_every_magnitude(5000), normal(5000))]
    for x, e in (edges, *drawn, (normal(5000), (normal(5000) * 9).round())):
        assert_within(1, "y = Pow(x, e)", np.power, x=x, e=e)


def test_remainders_are_exact():
    edges = pairs([*SPECIAL, 0.1, 0.3, 1e-42, 3e38, 8e5])
    divisors = normal(5000)
    multiples = divisors * (normal(5000) * 1000).round()
    for a, b in (edges, (multiples, divisors), (of_every_magnitude(5000), divisors)):
        assert_within(0, "y = Mod<fmod=1>(a, b)", np.fmod, a=a, b=b)


@pytest.mark.parametrize(
    "body",
    [
        "p = Mul(a, b)  y = Add(p, c)",
        "p = Mul(a, b)  y = Add(c, p)",
        "p = Mul(a, b)  s = Add(p, c)  y = Sub(s, p)",
        "p = Mul(a, b)  s = Add(p, p)  y = Div(c, s)",
        "n = Neg(a)  p = Mul(n, b)  s = Add(p, c)  y = Max(s, b)",
        "d = Sub(a, b)  y = Div(d, c)",
        "m = Less(a, b)  y = Where(m, b, c)",
        "m = LessOrEqual(a, b)  y = Where(m, c, b)",
        "r = Round(a)  s = Round(b)  m = Equal(r, s)  y = Where(m, a, c)",
    ],
)
def test_operands_that_are_rows_or_one_number_for_each(body):
    feeds = [
        dict(zip("abc", (normal(*shape) for shape in shapes), strict=True))
        for width in (3, 15, 16, WIDTHS[-1])
        for shapes in itertools.product([(5, width), (5, 1), (1, width), (1, 1)], repeat=3)
    ]
    assert_matches_cpu(body, feeds, tolerance=0)


@pytest.mark.parametrize("op", ["And", "Or", "Xor", "Equal"])
def test_flags_that_are_rows_or_one_for_each(op):
    feeds = [
        {"a": booleans(*a), "b": booleans(*b)}
        for width in (3, 31, 64, 131, 700)
        for a, b in itertools.product([(5, width), (5, 1), (1, width), (1, 1)], repeat=2)
    ]
    assert_matches_cpu(f"y = {op}(a, b)", feeds)


@pytest.mark.parametrize("op", ["And", "Or"])
@pytest.mark.parametrize("operands", ["a, b", "b, a"])
def test_one_flag_decides_a_long_row_or_leaves_it(operands, op):
    flags = [np.array(False), np.array(True), np.array([[True], [False], [True]])]
    feeds = [{"a": booleans(3, 30_001), "b": np.atleast_2d(b)} for b in flags]
    assert_matches_cpu(f"y = {op}({operands})", feeds, threads=3)


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("period", [(4, 1), (1, 17), (3, 1, 17), (3, 4, 1), (3, 1, 1)], ids=str)
def test_an_operand_that_repeats_in_short_rows(period, is_fed):
    small = {"b": normal(*period)}
    feeds = [{"a": normal(n, 3, 4, 17), **(small if is_fed else {})} for n in (2, 16, 333)]
    body = "s = Sub(a, b)  y = Div(b, s)"
    assert_matches_cpu(body, feeds, {} if is_fed else small, tolerance=0, threads=3)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_a_choice_among_rows_or_one_number_for_each(dtype):
    feeds = [
        {"m": booleans(*m), "a": sample(dtype, *a), "b": sample(dtype, *b)}
        for width in (3, 16, 37)
        for m, a, b in itertools.product([(5, width), (5, 1), (1, width), (1, 1)], repeat=3)
    ]
    assert_matches_cpu("y = Where(m, a, b)", feeds, tolerance=0)


@pytest.mark.parametrize("op", ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
def test_special_values_are_compared_with_one_number(op):
    row = np.resize(np.asarray(SPECIAL, np.float32), (1, 70))
    assert_matches_cpu(f"y = {op}(a, b)", [{"a": row, "b": row.T}, {"a": row.T, "b": row}])


@pytest.mark.parametrize("columns", [1, 2, 3, 7, 13, 17, 31, 63])
def test_a_chain_changes_short_rows_in_place(columns):
    weights = {"a": normal(columns), "b": normal(columns)}
    feeds = [{"x": normal(rows, columns)} for rows in (1, 2, 5, 19, 1000)]
    assert_matches_cpu("t = Tanh(x)  m = Mul(t, a)  s = Sub(m, b)  y = Abs(s)", feeds, weights)


@pytest.mark.parametrize("shape", [(20001,), (3, 7001), (5, 6, 7, 31)], ids=str)
def test_a_long_chain_of_bytes(shape):
    feed = {"a": booleans(*shape), "b": booleans(shape[-1]), "c": booleans(*shape[:-1], 1)}
    assert_matches_cpu("p = Xor(a, b)  q = And(p, c)  y = Or(q, b)", feed, threads=3)


@pytest.mark.parametrize("op", ["Sub", "Less"])
@pytest.mark.parametrize("operands", ["t, b", "b, t", "t, t"])
def test_an_operand_of_tiny_transposed_blocks(operands, op):
    shapes = (300, 8, 4), (41, 2, 3), (3, 15, 17), (7, 1, 90), (2, 16, 17)
    feeds = [{"a": normal(n, p, q), "b": normal(n, q, p)} for n, p, q in shapes]
    assert_matches_cpu(f"t = Transpose<perm=[0,2,1]>(a)  y = {op}({operands})", feeds, tolerance=0)
