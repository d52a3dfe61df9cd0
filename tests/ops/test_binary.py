import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from tests.ops.cases import (
    INDEX_TYPES,
    NEWEST_OPSET,
    NUMBER_TYPES,
    RANKS,
    SPECIAL,
    THREADS,
    WIDTHS,
    fed_or_constant,
    shape_of_rank,
)
from tests.support import (
    assert_matches_cpu,
    assert_matches_numpy,
    booleans,
    build_model,
    f32,
    i64,
    integers,
    normal,
    open_claimed,
    positive,
    run,
    sample,
)

# Each op, with the first opset in which it broadcasts floats.
BINARY = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Pow", "Greater", "Less"], 7),
    **dict.fromkeys(["Max", "Min", "Sum", "Mean"], 8),
    "Mod<fmod=1>": 10,
    "Equal": 11,
    "GreaterOrEqual": 12,
    "LessOrEqual": 12,
}
COMPARISONS = ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]
BROADCASTS = [
    *[((2, 1, width), (2, 1, width)) for width in WIDTHS],
    ((2, 3, 17), (1, 1, 1)),
    ((1, 1, 1), (2, 3, 17)),
    ((2, 1, 17), (1, 3, 1)),
    ((1, 3, 1), (2, 1, 17)),
    ((2, 3, 17), (2, 3, 1)),
    ((2, 0, 5), (1, 1, 5)),
    ((1, 1, 1), (0, 0, 0)),
]


@pytest.mark.parametrize("newest", [False, True])
@pytest.mark.parametrize("op", BINARY)
def test_every_broadcast(op, newest):
    feeds = [{"a": positive(*left), "b": positive(*right)} for left, right in BROADCASTS]
    assert_matches_cpu(f"y = {op}(a, b)", feeds, opset=NEWEST_OPSET if newest else BINARY[op])


@pytest.mark.parametrize("op", BINARY)
def test_nan_infinity_and_zero(op):
    a, b = np.meshgrid(SPECIAL, SPECIAL)
    assert_matches_cpu(f"y = {op}(a, b)", {"a": a, "b": b})


@pytest.mark.parametrize("rank", RANKS)
def test_any_rank(rank):
    shape = shape_of_rank(rank)
    every_other = [size if axis % 2 else 1 for axis, size in enumerate(shape)]
    assert_matches_cpu(
        "y = Sub(a, b)  z = Sub(c, a)",
        {"a": normal(*shape), "b": normal(*every_other), "c": normal(*shape[rank // 2 :])},
    )


@pytest.mark.parametrize("threads", THREADS)
def test_large_broadcasts(threads):
    shapes = [((701, 1), (1, 503)), ((3, 100_003), (3, 1)), ((100_003, 3), (1, 3))]
    feeds = [{"a": normal(*left), "b": normal(*right)} for left, right in shapes]
    assert_matches_cpu("y = Sub(a, b)", feeds, threads=threads)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, *INDEX_TYPES])
@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Max", "Min", *COMPARISONS])
def test_integers_are_exact_over_their_whole_range(op, dtype):
    a = integers(dtype, 3, 67)
    feeds = [{"a": a, "b": b} for b in (integers(dtype, 1, 67), a[:1], a[:1] ^ 1)]
    assert_matches_cpu(f"y = {op}(a, b)", feeds)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, *INDEX_TYPES])
@pytest.mark.parametrize("op", ["Div", "Mod", "Mod<fmod=1>"])
def test_integer_division_follows_the_signs(op, dtype):
    divisors = np.array([[-7], [-2], [1], [3], [100]]).astype(dtype)
    dividends = np.append(sample(dtype, 40), integers(dtype, 9, low=0, high=127))
    assert_matches_cpu(f"y = {op}(a, b)", {"a": dividends, "b": divisors})


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_integer_division_is_exact_at_the_limits(dtype):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max, -1, 1, 3]).astype(
        dtype
    )
    dividends = np.append(edges, integers(dtype, 100))
    divisors = np.append(edges, integers(dtype, 30))

    def expected(a, b):
        wide, divisor = a.astype(np.int64), b.astype(np.int64)
        return ((wide - np.fmod(wide, divisor)) // divisor).astype(dtype)

    feed = {"a": dividends, "b": divisors[divisors != 0, None]}
    assert_matches_numpy(expected, "y = Div(a, b)", feed)


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("shape", [(), (70,), (9, 1), (9, 70)], ids=str)
def test_the_last_divisor_being_zero_is_an_error(shape, op):
    feed = {"a": integers(np.int32, 9, 70), "b": np.ones(shape, np.int32)}
    feed["b"].flat[-1] = 0
    with pytest.raises(InvalidArgument, match="division by zero"):
        run(open_claimed(build_model(f"y = {op}(a, b)", feed)), feed)


def test_int64_division_does_not_go_through_floats():
    feed = {"a": i64(2**62 + 1, 2**53 + 1), "b": i64(3, 1)}
    assert_matches_numpy(lambda a, b: a // b, "y = Div(a, b)", feed)


@pytest.mark.parametrize("op", ["And", "Or", "Xor", "Equal"])
def test_logic(op):
    feeds = [{"a": booleans(*left), "b": booleans(*right)} for left, right in BROADCASTS]
    assert_matches_cpu(f"y = {op}(a, b)", feeds, opset=7)


@pytest.mark.parametrize("op", ["Max", "Min", "Sum", "Mean"])
def test_one_operand_or_many(op):
    assert_matches_cpu(
        f"y = {op}(a)  z = {op}(a, b, c, a)", {"a": normal(3, 1), "b": normal(5), "c": normal()}
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 7])
def test_pow_of_any_sign(exponent, fed):
    x = np.append(normal(20), f32(0, np.inf, np.nan))
    assert_matches_cpu("y = Pow(x, e)", **fed_or_constant(fed, {"x": x}, {"e": f32(exponent)}))


@pytest.mark.parametrize("base", [np.float32, *INDEX_TYPES])
@pytest.mark.parametrize("exponent", INDEX_TYPES)
def test_pow_of_mixed_types(base, exponent):
    feed = {"x": sample(base, 9, 1), "e": np.arange(6).astype(exponent)}
    assert_matches_cpu("y = Pow(x, e)", feed)


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Pow", "Max"])
@pytest.mark.parametrize("value", [0, 1])
def test_a_neutral_constant_still_broadcasts(op, value):
    constant = np.full((1, 2, 1), value, np.float32)
    assert_matches_cpu(
        f"y = {op}(x, c)  z = {op}(c, x)  u = {op}(x, one)",
        {"x": positive(5)},
        {"c": constant, "one": constant[:, :1]},
    )


@pytest.mark.parametrize("opset", [7, 16])
@pytest.mark.parametrize("slope", [(), (1,), (5,), (3, 1, 1), (2, 3, 4, 5)])
def test_prelu(slope, opset):
    assert_matches_cpu(
        "y = PRelu(x, s)", {"x": normal(2, 3, 4, 5)}, {"s": normal(*slope)}, opset=opset
    )


@pytest.mark.parametrize("dtype", [*NUMBER_TYPES, np.bool_])
def test_where_broadcasts_all_three(dtype):
    shapes = [*[(*pair, (1, 1, 1)) for pair in BROADCASTS], ((2, 1, 1), (1, 3, 1), (1, 1, 9))]
    feeds = [
        {"c": booleans(*c), "a": sample(dtype, *a), "b": sample(dtype, *b)} for c, a, b in shapes
    ]
    assert_matches_numpy(lambda c, a, b: np.where(c, a, b), "y = Where(c, a, b)", feeds)


def test_where_ignores_nan_on_the_side_that_it_does_not_take():
    assert_matches_cpu(
        "n = IsNaN(x)  y = Where(n, zero, x)", {"x": SPECIAL}, {"zero": np.float32(0)}, opset=9
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_large_odd_exponent_keeps_the_sign(dtype, fed):
    exponents = np.array([3, 2**24 - 1, 2**24, 2**24 + 1, 2**31 - 1, -(2**24) - 1], dtype)
    bases = f32(-1, 1, -2, -0.5, -0.0, 0, np.nan, -np.inf)[:, None]
    assert_matches_cpu("y = Pow(x, e)", **fed_or_constant(fed, {"x": bases}, {"e": exponents}))


@pytest.mark.parametrize("op", ["Equal", "Less", "LessOrEqual"])
def test_short_rows_are_compared_and_picked_bit_for_bit(op):
    feeds = [
        {"x": np.resize(SPECIAL, (70, width)), "t": np.resize(SPECIAL, width)} for width in WIDTHS
    ]
    assert_matches_cpu(f"m = {op}(x, t) y = Where(m, x, t)", feeds, outputs=["m", "y"], tolerance=0)
