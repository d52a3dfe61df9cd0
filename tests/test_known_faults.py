"""The five kinds of fault that have broken other oneDNN back ends.

Guard bytes and both verifiers are on in every test, so a fault shows even if the numbers are right.
"""

import itertools

import numpy as np
import pytest

from tests.ops.cases import WIDTHS, shape_of_rank
from tests.support import (
    assert_close,
    assert_matches_cpu,
    assert_matches_numpy,
    build_model,
    i64,
    instructions,
    normal,
    open_claimed,
    open_cpu_session,
    positive,
    run,
)

pytestmark = pytest.mark.parametrize("options", [{}, {"enable_fusion": 0}], ids=["fused", "plain"])


class TestAnyRankAndLength:
    def test_a_speech_model_down_to_no_samples(self, options):
        model = build_model(
            """u = Unsqueeze(x, one)  [first] a = Conv<strides=[5]>(u, w)
            n = InstanceNormalization(a, g, g)  e = Gelu(n)  [second] b = Conv<strides=[2]>(e, v)
            t = Transpose<perm=[0,2,1]>(b)  y = MatMul(t, m)""",
            {"x": normal(1, 1)},
            {
                "one": i64(1),
                "w": normal(32, 1, 10),
                "g": normal(32),
                "v": normal(32, 32, 3),
                "m": normal(32, 9),
            },
        )
        session, reference = open_claimed(model, options), open_cpu_session(model)
        for length, refusing in [(16000, ""), (0, "first"), (20, ""), (4, "first"), (10, "second")]:
            feed = {"x": normal(1, length)}
            if refusing:
                with pytest.raises(Exception, match=rf"node '{refusing}' \(Conv\)"):
                    run(session, feed)
            else:
                assert_close(run(session, feed), reference.run(None, feed))

    @pytest.mark.parametrize("rank", range(1, 14))
    def test_every_rank_with_each_axis_empty_in_turn(self, rank, options):
        leading, w = shape_of_rank(rank - 1), normal(3, 5)
        shapes = [leading, *((*leading[:i], 0, *leading[i + 1 :]) for i in range(rank - 1))]

        def exact(x):
            e = np.exp(np.tanh(x @ w))
            return (e / e.sum(-1, keepdims=True)).T

        assert_matches_numpy(
            exact,
            "m = MatMul(x, w)  a = Tanh(m)  s = Softmax(a)  y = Transpose(s)",
            [{"x": normal(*shape, 3)} for shape in shapes],
            {"w": w},
            options=options,
        )


@pytest.mark.parametrize("channels", WIDTHS)
def test_no_channel_tail_is_lost(channels, options):
    assert_matches_cpu(
        f"""a = Conv(x, w, b)  e = Tanh(a)  j = Concat<axis=1>(e, x)  c = Conv<pads=[1,1,1,1]>(j, v)
        d = Conv<group={channels}, pads=[1,1,1,1]>(c, u, b)  p = MaxPool<kernel_shape=[1,2]>(d)
        t = ConvTranspose(p, w)  y = Softmax<axis=1>(t)""",
        [{"x": normal(1, channels, 1, 5)}, {"x": normal(2, channels, 13, 12)}],
        {
            "w": normal(channels, channels, 1, 1) / channels,
            "v": normal(channels, 2 * channels, 3, 3) / channels,
            "u": normal(channels, 1, 3, 3),
            "b": normal(channels),
        },
        outputs=["a", "d", "y"],
        options=options,
    )


# Each gives a [2, 6, 6, 6] tensor `a` in another layout, and each reads one.
PRODUCERS = [
    "a = Conv(x, w)",
    "c = Conv(x, w)  a = Transpose<perm=[0,3,1,2]>(c)",
    "c = Conv(x, w)  a = Slice(c, last, first, one, last)",
    "c = Conv(x, w)  g = GlobalAveragePool(c)  a = Expand(g, whole)",
    "p = MatMul(x, m)  a = Transpose<perm=[0,2,1,3]>(p)",
]
CONSUMERS = [
    "y = MatMul(a, m)",
    "y = MatMul(m, a)",
    "y = MatMul(a, a)",
    "f = Flatten(a)  y = Gemm(f, tall)",
    "y = Conv(a, w)",
    "y = Conv(x, a)",
    "y = AveragePool<kernel_shape=[2,2]>(a)",
    "y = Softmax<axis=2>(a)",
    "y = LayerNormalization<axis=1, epsilon=0.1>(a, m)",
    "y = ReduceSum(a, last)",
    "y = Gather<axis=1>(a, one)",
    "y = Attention(a, a, a)",
    "y = Sub(x, a)",
]


@pytest.mark.parametrize("consumer", CONSUMERS)
@pytest.mark.parametrize("producer", PRODUCERS)
def test_any_layout_may_reach_any_op(producer, consumer, options):
    weights = {"w": normal(6, 6, 1, 1) / 2, "m": normal(6, 6) / 2, "tall": normal(216, 5)}
    weights |= {"one": i64(1), "last": i64(-1), "first": i64(-99), "whole": i64(2, 6, 6, 6)}
    body = f"{producer}  {consumer}"
    assert_matches_cpu(body, {"x": normal(2, 6, 6, 6)}, weights, opset=23, options=options)


class TestOperandsOfAFusedOp:
    BODY = "[conv] a = Conv(x, w)  [add] y = Add(a, v)"

    @pytest.mark.parametrize("rank", range(6))
    def test_every_rank_and_broadcast(self, rank, options):
        full = (2, 2, 3, 4, 5)[5 - rank :]
        shapes = itertools.product(*((size, 1) for size in full))
        feeds = [{"x": normal(2, 3, 4, 5), "v": normal(*shape)} for shape in shapes]
        assert_matches_cpu(self.BODY, feeds, {"w": normal(3, 3, 1, 1)}, options=options)

    def test_a_residual_that_is_larger_than_the_convolution(self, options):
        sides = [(8, 8), (8, 1), (1, 8), (8, 8)]
        feeds = [{"x": normal(1, 16, a, a), "v": normal(1, 16, b, b)} for a, b in sides]
        assert_matches_cpu(self.BODY, feeds, {"w": normal(16, 16, 1, 1)}, options=options)

    def test_a_value_for_each_channel_fuses(self, options):
        feed = {"x": normal(1, 3, 224, 224), "v": normal(1, 3, 1, 1)}
        model = build_model(self.BODY, feed, {"w": normal(3, 3, 1, 1)})
        groups = [set(each["nodes"]) for each in instructions(model, feed, options)]
        assert ({"conv", "add"} in groups) == (options == {})

    @pytest.mark.parametrize("fed", [False, True])
    def test_a_vector_lines_up_with_the_width_and_not_the_channels(self, fed, options):
        vector, w = {"v": normal(3)}, {"w": normal(3, 3, 1, 1)}
        feed = {"x": normal(1, 3, 3, 3)} | (vector if fed else {})
        session = assert_matches_cpu(self.BODY, feed, w if fed else w | vector, options=options)
        with pytest.raises(Exception, match=r"'add' \(Add\).*\[1, 3, 224, 224\].*\[3\]"):
            run(session, feed | {"x": normal(1, 3, 224, 224)})


@pytest.mark.parametrize("left", ["Abs(a)", "MatMul(a, w)"])
@pytest.mark.parametrize(
    "op", ["Sub", "Div", "Pow", "Mod<fmod=1>", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
)
def test_operands_are_never_swapped(op, left, options):
    """The weights are the identity, so `p` is exact, and comparisons cannot flip by rounding."""
    for width in (1, 256):
        shapes = itertools.product(
            [(180, width), (1, width)], [(180, 256), (180, 1), (1, 256), (1, 1)]
        )
        assert_matches_cpu(
            f"p = {left}  y = {op}(p, b)  q = {left.replace('(a', '(c')}  z = {op}(b, q)",
            [{"a": positive(*a), "c": positive(*a), "b": positive(*b)} for a, b in shapes],
            {"w": np.eye(width, dtype=np.float32)},
            options=options,
        )
