import numpy as np
import pytest

from tests.ops.cases import NEWEST_OPSET, RANKS, THREADS, WIDTHS, fed_or_constant, shape_of_rank
from tests.support import (
    assert_matches_cpu,
    assert_matches_numpy,
    build_model,
    f32,
    node,
    normal,
    open_claimed,
    positive,
    run,
)

SOFTMAXES = ["Softmax", "LogSoftmax"]


@pytest.mark.parametrize("opset", [7, 11, 13, NEWEST_OPSET])
@pytest.mark.parametrize("axis", [None, 0, 1, 3])
@pytest.mark.parametrize("op", SOFTMAXES)
def test_softmax_flattens_before_opset_13(op, axis, opset):
    feeds = [{"x": normal(2, 17, 3, 5)}, {"x": normal(2, 0, 3, 5)}, {"x": normal(1, 1, 1, 1)}]
    assert_matches_cpu(node(op, "x", axis=axis), feeds, opset=opset)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("op", SOFTMAXES)
def test_softmax_of_every_width_and_scale(op, axis):
    feeds = [{"x": normal(3, width) * scale} for width in WIDTHS for scale in (1, 1000)]
    assert_matches_cpu(node(op, "x", axis=axis), feeds)


@pytest.mark.parametrize("low", [-np.inf, np.finfo(np.float32).min])
def test_softmax_gives_masked_scores_no_weight(low):
    x = np.stack([f32(0, 1, low, low), f32(low, 2, low, low), f32(low, low, low, low)])
    assert_matches_cpu("y = Softmax(x)", {"x": np.tile(x, 5)})


@pytest.mark.parametrize("rank", RANKS[1:])
def test_any_rank(rank):
    shape = shape_of_rank(rank)
    assert_matches_cpu(
        f"y = Softmax<axis={rank // 2}>(x)  z = LayerNormalization<epsilon=0.1>(x, s)",
        {"x": normal(*shape)},
        {"s": normal(shape[-1])},
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_layer_norm(axis, fed):
    shape = (2, 3, 17)
    operands = {"s": normal(*shape[axis:]), "b": normal(*shape[axis:])}
    assert_matches_cpu(
        f"""y, mean, inverse = LayerNormalization<axis={axis}, epsilon=0.01>(x, s, b)
        z = LayerNormalization<axis={axis}>(x, s)""",
        **fed_or_constant(fed, {"x": normal(*shape)}, operands),
        opset=17,
    )


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_rows_of_every_width(op):
    feeds = [{"x": normal(rows, w), "s": normal(w)} for w in WIDTHS for rows in (0, 3, 530)]
    assert_matches_cpu(f"y = {op}(x, s)", feeds, opset=23)


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
@pytest.mark.parametrize("scale", [(1,), (5,), (3, 1), (2, 1, 5)], ids=str)
def test_a_scale_that_broadcasts(op, scale):
    assert_matches_cpu(
        f"y = {op}<axis=1>(x, s)", {"x": normal(2, 3, 5)}, {"s": normal(*scale)}, opset=23
    )


def test_layer_norm_of_values_far_from_zero():
    def exact(x):
        centred = x - x.mean(-1, keepdims=True, dtype=np.float64)
        return np.float32(centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5))

    assert_matches_numpy(
        exact,
        "y = LayerNormalization(x, s)",
        {"x": normal(3, 768) + 1000},
        {"s": np.ones(768, np.float32)},
        tolerance=1e-3,
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("opset", [7, 9, 15])
@pytest.mark.parametrize("shape", [(3, 17), (2, 17, 5), (2, 17, 3, 4), (0, 17, 2, 3, 4)], ids=str)
def test_batch_norm(shape, opset, fed):
    operands = {"s": normal(17), "b": normal(17), "m": normal(17), "v": positive(17)}
    assert_matches_cpu(
        "y = BatchNormalization<epsilon=0.01>(x, s, b, m, v)",
        **fed_or_constant(fed, {"x": normal(*shape)}, operands),
        opset=opset,
    )


@pytest.mark.parametrize("opset", [7, 22])
@pytest.mark.parametrize("image", [(33,), (5, 7), (2, 3, 4), (1, 1)], ids=str)
def test_instance_norm_in_both_layouts(image, opset):
    assert_matches_cpu(
        """y = InstanceNormalization<epsilon=0.01>(x, s, b)
        c = Conv(x, w)  z = InstanceNormalization<epsilon=0.01>(c, s, b)""",
        {"x": normal(2, 17, *image)},
        {"s": normal(17), "b": normal(17), "w": normal(17, 17, *[1] * len(image)) / 4},
        opset=opset,
    )


@pytest.mark.parametrize("groups", [1, 3, 18])
@pytest.mark.parametrize("image", [(33,), (5, 7)], ids=str)
def test_group_norm_in_both_layouts(image, groups):
    norm = f"GroupNormalization<num_groups={groups}>"
    assert_matches_cpu(
        f"y = {norm}(x, s, b)  c = Conv(x, w)  z = {norm}(c, s, b)",
        {"x": normal(2, 18, *image)},
        {"s": normal(18), "b": normal(18), "w": normal(18, 18, *[1] * len(image))},
    )


def test_group_norm_of_close_values_does_not_cancel():
    def exact(x):
        wide = x.astype(float)
        centred = wide - wide.mean(2, keepdims=True)
        return (centred / np.sqrt(wide.var(2, keepdims=True) + 1e-5)).astype(np.float32)

    feed = {"x": normal(500, 8, 1) + normal(500, 8, 2) / 100}
    weights = {"s": np.ones(8, np.float32), "b": np.zeros(8, np.float32)}
    body = "y = GroupNormalization<num_groups=8>(x, s, b)"
    assert_matches_numpy(exact, body, feed, weights, tolerance=2e-4)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_lp_norm_leaves_zeros_alone(axis, p):
    feeds = [{"x": normal(3, 4, 17)}, {"x": np.zeros((2, 2, 2), np.float32)}]
    assert_matches_cpu(node("LpNormalization", "x", axis=axis, p=p), feeds, opset=7)


@pytest.mark.parametrize("size", [1, 3, 5, 9])
@pytest.mark.parametrize("constants", ["", ", alpha=0.5, beta=0.6, bias=2.0"])
def test_lrn(size, constants):
    feeds = [{"x": normal(2, channels, 3, 5) * 5} for channels in (1, 7, 17)]
    assert_matches_cpu(f"y = LRN<size={size}{constants}>(x)", feeds, opset=7)


@pytest.mark.parametrize("threads", THREADS)
def test_large_tensors(threads):
    assert_matches_cpu(
        """a = Softmax(x)  b = LogSoftmax<axis=1>(x)  c = LayerNormalization(x, row, row)
        d = InstanceNormalization(x, channel, channel)  e = RMSNormalization(x, row)""",
        {"x": normal(3, 67, 1031)},
        {"row": normal(1031), "channel": normal(67)},
        opset=23,
        threads=threads,
    )


def test_instance_norm_of_one_large_element_is_exactly_its_bias():
    assert_matches_numpy(
        lambda x: np.full_like(x, 1.0277),
        "y = InstanceNormalization<epsilon=0.01>(x, scale, bias)",
        {"x": f32(31000).reshape(1, 1, 1, 1)},
        {"scale": f32(1.7291), "bias": f32(1.0277)},
        tolerance=0,
    )


EQUAL_VALUES = [1234.1, 40000.1, -1e30]


@pytest.mark.parametrize(
    "body",
    [
        "y, mean, inverse = LayerNormalization(x, g, g)",
        "y = com.microsoft.SkipLayerNormalization(x, x, g, g)",
    ],
)
def test_layer_norm_of_equal_values_is_the_bias(body):
    feeds = [{"x": np.full((1, 2, 768), value, np.float32)} for value in EQUAL_VALUES]
    assert_matches_cpu(body, feeds, {"g": normal(768)})


@pytest.mark.parametrize("op", ["InstanceNormalization", "GroupNormalization<num_groups=3>"])
@pytest.mark.parametrize("perm", [[0, 1, 2], [0, 2, 1]], ids=["rows", "columns"])
def test_a_channel_of_equal_values_becomes_its_bias(op, perm):
    bias, image = normal(3), np.tile(f32(*EQUAL_VALUES)[:, None], (1, 1, 777))
    assert_matches_numpy(
        lambda x: np.broadcast_to(bias[:, None], image.shape),
        f"t = Transpose<perm={perm}>(x)  y = {op}(t, b, b)",
        {"x": image.transpose(perm).copy()},
        {"b": bias},
        tolerance=0,
    )


def test_a_short_row_does_not_depend_on_equal_values_beside_it():
    x, scale = normal(40, 7), {"s": normal(7)}
    beside = x.copy()
    beside[0] = 1000.1
    session = open_claimed(build_model("y = LayerNormalization(x, s)", {"x": x}, scale))
    (alone,), (together,) = run(session, {"x": x}), run(session, {"x": beside})
    np.testing.assert_array_equal(alone[1:], together[1:])
