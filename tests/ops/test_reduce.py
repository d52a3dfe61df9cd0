import numpy as np
import pytest

from tests.ops.cases import (
    INDEX_TYPES,
    NEWEST_OPSET,
    RANKS,
    THREADS,
    WIDTHS,
    fed_or_constant,
    shape_of_rank,
)
from tests.support import (
    assert_matches_cpu,
    assert_matches_numpy,
    booleans,
    f32,
    i64,
    integers,
    node,
    normal,
    positive,
    sample,
)

REDUCTIONS = [
    f"Reduce{kind}"
    for kind in [
        "L1",
        "L2",
        "LogSum",
        "LogSumExp",
        "Max",
        "Mean",
        "Min",
        "Prod",
        "Sum",
        "SumSquare",
    ]
]
ARG_OPS = ["ArgMax", "ArgMin"]


@pytest.mark.parametrize("axes", [None, [0], [1], [2], [0, 2], [2, 1]], ids=str)
@pytest.mark.parametrize("op", REDUCTIONS)
def test_axes_as_an_attribute(op, axes):
    body = node(op, "x", axes=axes) + node(op, "x", "z", axes=axes, keepdims=0)
    assert_matches_cpu(body, [{"x": positive(2, 3, 17)}, {"x": positive(9, 1, 2)}], opset=7)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("axes", [[], [-1], [0, -2]], ids=str)
@pytest.mark.parametrize("op", REDUCTIONS)
def test_axes_as_an_operand(op, axes, fed):
    assert_matches_cpu(
        f"y = {op}(x, a)  z = {op}<keepdims=0, noop_with_empty_axes=1>(x, a)",
        **fed_or_constant(fed, {"x": positive(2, 3, 5)}, {"a": i64(*axes)}),
        opset=NEWEST_OPSET,
    )


def test_fed_axes_change_between_runs():
    feeds = [{"x": normal(3, 3, 3), "a": i64(*axes)} for axes in [(0,), (2,), (0, 1), (0,)]]
    assert_matches_cpu("r = ReduceSum<keepdims=0>(x, a)  y = Neg(r)", feeds, opset=13)


@pytest.mark.parametrize("op", [*REDUCTIONS, *ARG_OPS])
def test_every_width(op):
    along = "axis={}" if op in ARG_OPS else "axes=[{}]"
    assert_matches_cpu(
        f"y = {op}<{along.format(0)}>(x)  z = {op}<{along.format(1)}>(x)",
        [{"x": positive(5, width) if "Log" in op else normal(5, width)} for width in WIDTHS],
        opset=11,
    )


@pytest.mark.parametrize("op", REDUCTIONS)
def test_empty_tensors(op):
    feeds = [{"x": normal(2, 0, 3), "a": i64(axis)} for axis in (0, 1)]
    assert_matches_cpu(f"y = {op}(x, a)", feeds[:1] if op == "ReduceMean" else feeds)


@pytest.mark.parametrize("rank", RANKS)
def test_any_rank(rank):
    assert_matches_cpu(
        "y = ReduceSum(x, a)  z = ReduceMax<keepdims=0>(x)",
        {"x": normal(*shape_of_rank(rank))},
        {"a": i64(*range(0, rank, 2))},
    )


@pytest.mark.parametrize("dtype", INDEX_TYPES)
@pytest.mark.parametrize("kind", ["L1", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"])
def test_integers(kind, dtype):
    assert_matches_cpu(f"y = Reduce{kind}(x, a)", {"x": sample(dtype, 17, 5)}, {"a": i64(1)})


@pytest.mark.parametrize(("kind", "exact"), [("Sum", np.sum), ("Max", np.max), ("Min", np.min)])
def test_large_integers_stay_exact(kind, exact):
    feed = {"x": integers(np.int64, 33, low=2**55, high=2**55 + 99)}
    assert_matches_numpy(lambda x: exact(x), f"y = Reduce{kind}<keepdims=0>(x)", feed)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.bool_])
def test_extremes_of_narrow_types(dtype):
    x = booleans(40, 3) if dtype is np.bool_ else integers(dtype, 40, 3)
    assert_matches_cpu("y = ReduceMax(x, a)  z = ReduceMin(x, a)", {"x": x}, {"a": i64(1)})


@pytest.mark.parametrize(
    ("kind", "exact"),
    [("Max", np.max), ("Min", np.min), ("Sum", np.sum), ("LogSumExp", np.logaddexp.reduce)],
)
def test_infinities(kind, exact):
    x = np.tile(f32(-np.inf, np.inf, 1), (17, 1)).T.copy()
    x[2, 5] = -np.inf
    body = f"y = Reduce{kind}<keepdims=0>(x, a)"
    assert_matches_numpy(lambda x: exact(x, axis=1), body, {"x": x}, {"a": i64(1)})


def test_log_sum_exp_does_not_overflow():
    assert_matches_cpu("y = ReduceLogSumExp(x, a)", {"x": normal(3, 17) * 1000}, {"a": i64(1)})


def test_a_long_sum_keeps_its_accuracy():
    feed = {"x": positive(4_000_000)}
    assert_matches_numpy(
        lambda x: np.float32(x.mean(dtype=np.float64)), "y = ReduceMean<keepdims=0>(x)", feed
    )


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2], [0, 1, 2]], ids=str)
def test_large_tensors(axes, threads):
    assert_matches_cpu(
        f"y = ReduceMean(x, a)  z = ReduceMax(x, a)  i = ArgMax<axis={axes[0]}>(x)",
        {"x": positive(37, 61, 131)},
        {"a": i64(*axes)},
        threads=threads,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int32])
@pytest.mark.parametrize("axis", [None, 1, -1])
@pytest.mark.parametrize("op", ARG_OPS)
def test_arg_ops_break_ties(op, axis, dtype):
    assert_matches_cpu(
        node(op, "x", axis=axis) + node(op, "x", "z", axis=axis, keepdims=0, select_last_index=1),
        {"x": integers(np.int8, 4, 9, 33, low=0, high=2).astype(dtype)},
    )


def test_arg_max_of_nothing_but_minus_infinity():
    assert_matches_cpu("y = ArgMax<axis=1>(x)", {"x": np.full((2, 17), -np.inf, np.float32)})


@pytest.mark.parametrize("dtype", [np.float32, *INDEX_TYPES])
@pytest.mark.parametrize("reverse", [0, 1])
@pytest.mark.parametrize("exclusive", [0, 1])
def test_cumsum(exclusive, reverse, dtype):
    feeds = [
        {"x": sample(dtype, *shape), "a": np.int32(axis)}
        for shape in [(3, 5, 17), (2, 0, 1)]
        for axis in (0, 1, -1)
    ]
    assert_matches_cpu(node("CumSum", "x, a", exclusive=exclusive, reverse=reverse), feeds)


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("axis", [0, 1])
def test_large_cumsum(axis, threads):
    assert_matches_cpu(
        "y = CumSum(x, a)", {"x": normal(301, 523)}, {"a": i64(axis)}, opset=11, threads=threads
    )


def test_the_logarithm_of_a_tiny_probability_stays_finite():
    assert_matches_cpu("p = Softmax(x)  y = Log(p)", {"x": np.float32([0, -50, -75, -85])})


@pytest.mark.parametrize("dtype", INDEX_TYPES)
@pytest.mark.parametrize("op", ["Sum", "Mean", "Prod", "L1", "SumSquare"])
@pytest.mark.parametrize("axis", [0, 1])
def test_integers_widen_and_then_saturate(op, dtype, axis):
    half = np.iinfo(dtype).max // 2 + 1
    lanes = [[half] * 4, [-half] * 4, [half, half, -half, 0], [-2 * half, 0, 0, 0], [-7, 1, 2, 1]]
    lanes.append([half, -half, half, half])
    x = np.array(lanes, dtype)
    assert_matches_cpu(f"y = Reduce{op}(x, a)", {"x": x if axis else x.T.copy()}, {"a": i64(axis)})


@pytest.mark.parametrize("op", ["Sum", "Mean", "Max", "Min"])
def test_a_long_lane_of_integers_saturates_only_as_a_whole(op):
    there_and_back = np.repeat(np.int32([2**30, 1 - 2**30]), 100_000)
    assert_matches_cpu(f"y = Reduce{op}(x)", [{"x": there_and_back}, {"x": abs(there_and_back)}])


@pytest.mark.parametrize("dtype", INDEX_TYPES)
def test_a_running_sum_wraps(dtype):
    most = np.iinfo(dtype).max
    assert_matches_cpu("y = CumSum(x, a)", {"x": np.array([most, most, -most], dtype)}, {"a": 0})
