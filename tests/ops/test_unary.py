import numpy as np
import pytest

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
    normal,
    open_claimed,
    positive,
    run,
    sample,
)

# Each op, with the first opset that has it.
UNARY = {
    **dict.fromkeys(
        [
            "Abs",
            "Ceil",
            "Cos",
            "Elu",
            "Exp",
            "Floor",
            "HardSigmoid",
            "Identity",
            "LeakyRelu",
            "Log",
            "Neg",
            "Reciprocal",
            "Relu",
            "Selu",
            "Sigmoid",
            "Sin",
            "Softplus",
            "Softsign",
            "Sqrt",
            "Tanh",
        ],
        7,
    ),
    "Elu<alpha=0.3>": 7,
    "HardSigmoid<alpha=0.4, beta=0.1>": 7,
    "LeakyRelu<alpha=-1.5>": 7,
    "LeakyRelu<alpha=2.0>": 7,
    "Selu<alpha=2.0, gamma=3.0>": 7,
    "Erf": 9,
    "IsNaN": 9,
    "Sign": 9,
    "IsInf": 10,
    "IsInf<detect_negative=0>": 10,
    "IsInf<detect_positive=0>": 10,
    "Round": 11,
    "Celu": 12,
    "Celu<alpha=2.0>": 12,
    "HardSwish": 14,
    "Mish": 18,
    "Gelu": 20,
    'Gelu<approximate="tanh">': 20,
    "Swish": 24,
    "Swish<alpha=1.702>": 24,
}


@pytest.mark.parametrize("newest", [False, True])
@pytest.mark.parametrize("op", UNARY)
def test_every_length(op, newest):
    feeds = [{"x": normal(length) * 3} for length in [*WIDTHS, 0, 1000]]
    # The CPU provider has Swish in its first opset alone.
    opset = NEWEST_OPSET if newest and not op.startswith("Swish") else UNARY[op]
    assert_matches_cpu(f"y = {op}(x)", feeds, opset=opset)


@pytest.mark.parametrize("op", UNARY)
def test_nan_and_infinity(op):
    assert_matches_cpu(f"y = {op}(x)", {"x": np.tile(SPECIAL, 5)}, opset=UNARY[op])


@pytest.mark.parametrize("op", UNARY)
def test_large_magnitudes(op):
    feeds = [{"x": f32(value, -value)} for value in (10, 20, 50, 87, 100, 1e4, 1e30)]
    assert_matches_cpu(f"y = {op}(x)", feeds, opset=UNARY[op])


@pytest.mark.parametrize(
    ("op", "exact", "low", "high"),
    [
        ("Exp", np.exp, -80, 88),
        ("Log", np.log, 1e-30, 1e30),
        ("Softplus", lambda x: np.logaddexp(x, 0), -30, 100),
        ("Tanh", np.tanh, -1e-3, 1e-3),
        ("Sqrt", np.sqrt, 0, 1e6),
        ("Reciprocal", np.reciprocal, 1e-3, 1e6),
    ],
)
def test_small_results_keep_their_relative_accuracy(op, exact, low, high):
    feed = {"x": np.linspace(low, high, 1001, dtype=np.float32)}
    (got,) = run(open_claimed(build_model(f"y = {op}(x)", feed)), feed)
    np.testing.assert_allclose(got, exact(feed["x"].astype(np.float64)), rtol=1e-5)


def test_round_takes_halves_to_even():
    x = f32(0.5, 1.5, 2.5, -0.5, -1.5, 0.49999997, 8388609, -3e9)
    assert_matches_numpy(lambda x: np.round(x), "y = Round(x)", {"x": x}, tolerance=0)


@pytest.mark.parametrize("rank", RANKS)
def test_any_rank(rank):
    assert_matches_cpu("y = Tanh(x)", {"x": normal(*shape_of_rank(rank))})


@pytest.mark.parametrize("threads", THREADS)
def test_a_long_chain_over_many_tiles(threads):
    assert_matches_cpu(
        "a = Log(x)  b = Tanh(a)  c = Mul(b, x)  d = Erf(c)  e = Sub(d, a)  y = Sigmoid(e)",
        [{"x": positive(3, 100_003)}, {"x": positive(70_001, 3)}],
        threads=threads,
    )


@pytest.mark.parametrize("dtype", [np.int8, *INDEX_TYPES])
@pytest.mark.parametrize("op", ["Abs", "Neg", "Sign"])
def test_integers(op, dtype):
    x = np.append(sample(dtype, 40), dtype(np.iinfo(dtype).max - 2))
    assert_matches_cpu(f"y = {op}(x)", {"x": x})


@pytest.mark.parametrize("dtype", [np.int8, np.int32])
def test_relu_on_integers(dtype):
    assert_matches_cpu("y = Relu(x)", {"x": sample(dtype, 40)})


def test_not():
    assert_matches_cpu("y = Not(x)", [{"x": booleans(n)} for n in [0, *WIDTHS]], opset=7)


@pytest.mark.parametrize("limits", ["", "<min=-0.5>", "<max=0.5>", "<min=0.0, max=0.7>"])
def test_clip_with_attributes(limits):
    assert_matches_cpu(f"y = Clip{limits}(x)", {"x": normal(3, 17)}, opset=10)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("dtype", NUMBER_TYPES)
def test_clip_with_operands(dtype, fed):
    assert_matches_cpu(
        'a = Clip(x, low, high)  b = Clip(x, low)  c = Clip(x, "", high)  d = Clip(x, high, low)',
        **fed_or_constant(fed, {"x": sample(dtype, 3, 17)}, {"low": dtype(1), "high": dtype(2)}),
    )


def test_clip_keeps_nan():
    assert_matches_cpu("y = Clip(x, a, b)", {"x": SPECIAL}, {"a": f32(0)[0], "b": f32(6)[0]})


@pytest.mark.parametrize("opset", [7, 10, 12, 13, 22])
def test_dropout_passes_its_input_on(opset):
    assert_matches_cpu("y = Dropout(x)", {"x": normal(3, 5)}, opset=opset, optimise=False)


def test_dropout_keeps_every_element_in_its_mask():
    assert_matches_cpu(
        "y, mask = Dropout(x, ratio, training)",
        {"x": normal(3, 5)},
        {"ratio": np.float32(0.5), "training": False},
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("opset", [11, 12, 21])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"low": 0},
        {"high": 0},
        {"low": np.inf},
        {"low": 1, "high": -1},
        {"low": np.nan, "high": 1},
        {"low": -1, "high": np.nan},
    ],
    ids=str,
)
def test_clip_with_missing_crossed_and_nan_limits(limits, dtype, opset, fed):
    operands = ", ".join(name if name in limits else '""' for name in ("low", "high"))
    given = {name: dtype(value) for name, value in limits.items()}
    arguments = fed_or_constant(fed, {"x": SPECIAL.astype(dtype)}, given)
    assert_matches_cpu(f"y = Clip(x, {operands})", **arguments, opset=opset, tolerance=0)


def test_crossed_attributes_of_clip_give_the_upper_limit():
    assert_matches_numpy(
        lambda x: np.full_like(x, -1), "y = Clip<min=1.0, max=-1.0>(x)", {"x": normal(9)}, opset=10
    )


@pytest.mark.parametrize("op", ["Sin", "Cos", "Erf", "Tanh", "Sigmoid"])
def test_a_function_that_is_bounded_by_one_never_passes_it(op):
    feed = {"x": np.linspace(-20, 20, 1_000_001, dtype=np.float32)}
    (y,) = open_claimed(build_model(f"y = {op}(x)", feed)).run(None, feed)
    assert np.abs(y).max() == 1
