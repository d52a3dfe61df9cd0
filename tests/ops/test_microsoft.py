"""The float ops of the com.microsoft domain, which optimised models hold."""

import numpy as np
import pytest

from tests.ops.cases import WIDTHS, fed_or_constant
from tests.support import assert_matches_cpu, build_model, integers, node, normal, open_claimed


def microsoft(op, *arguments, **attributes):
    return node(f"com.microsoft.{op}", *arguments, **attributes)


def padding_mask(lengths, total):
    return np.int32(np.arange(total) < np.array(lengths)[:, None])


@pytest.mark.parametrize(
    "call",
    [
        "Gelu(x)",
        "BiasGelu(x, b)",
        "FastGelu(x)",
        "FastGelu(x, b)",
        "QuickGelu(x)",
        "QuickGelu<alpha=1.0>(x)",
    ],
)
def test_gelus(call):
    feeds = [{"x": normal(2, 3, width) * 3, "b": normal(width)} for width in WIDTHS]
    assert_matches_cpu(f"y = com.microsoft.{call}", feeds)


@pytest.mark.parametrize(
    ("attributes", "left", "right"),
    [
        ({"alpha": 0.5}, (2, 3, 8), (8, 5)),
        ({"transA": 1}, (2, 8, 3), (2, 8, 5)),
        ({"transB": 1, "alpha": -2.0}, (2, 3, 8), (5, 8)),
        ({"transA": 1, "transB": 1}, (8, 3), (5, 8)),
        ({"transA": 1}, (8,), (8, 5)),
        ({"transBatchA": 1}, (3, 2, 4, 8), (2, 4, 8, 5)),
        ({"transBatchB": 1, "transB": 1}, (2, 4, 3, 8), (5, 2, 4, 8)),
    ],
    ids=str,
)
@pytest.mark.parametrize("fed", [False, True])
def test_fused_matmul(attributes, left, right, fed):
    arguments = fed_or_constant(fed, {"a": normal(*left)}, {"b": normal(*right)})
    assert_matches_cpu(microsoft("FusedMatMul", "a, b", **attributes), **arguments)


@pytest.mark.parametrize("operands", ["x, w", "x, w, b, z"])
@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", None),
        ("Tanh", None),
        ("Sigmoid", None),
        ("LeakyRelu", [0.1]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
def test_fused_conv(activation, parameters, operands):
    attributes = {"activation": activation, "activation_params": parameters, "pads": [1] * 4}
    assert_matches_cpu(
        microsoft("FusedConv", operands, **attributes),
        {"x": normal(2, 3, 5, 6), "z": normal(2, 9, 5, 6)},
        {"w": normal(9, 3, 3, 3) / 3, "b": normal(9)},
    )


@pytest.mark.parametrize("outputs", ["y", 'y, "", "", total'])
@pytest.mark.parametrize("operands", ["x, skip, g", "x, skip, g, beta", "x, skip, g, beta, bias"])
@pytest.mark.parametrize("skip", [(2, 3, 17), (1, 3, 17), (3, 17)], ids=str)
def test_skip_layer_norm(skip, operands, outputs):
    assert_matches_cpu(
        microsoft("SkipLayerNormalization", operands, outputs, epsilon=0.01),
        {"x": normal(2, 3, 17), "skip": normal(*skip)},
        {"g": normal(17), "beta": normal(17), "bias": normal(17)},
    )


@pytest.mark.parametrize(
    ("operands", "outputs"),
    [
        ("ids, types, words, places, kinds, g, b, mask", "y, lengths"),
        ('ids, "", words, places, "", g, b', "y, lengths"),
        ("ids, types, words, places, kinds, g, b, mask, at", "y, lengths, total"),
    ],
)
def test_embed_layer_norm(operands, outputs):
    feeds = [
        {
            "ids": integers(np.int32, 2, length, low=0, high=29),
            "types": integers(np.int32, 2, length, low=0, high=1),
            "at": integers(np.int32, 2, length, low=0, high=11),
            "mask": padding_mask([length, 2], length),
        }
        for length in (5, 12)
    ]
    tables = {"words": normal(30, 17), "places": normal(12, 17), "kinds": normal(2, 17)}
    assert_matches_cpu(
        microsoft("EmbedLayerNormalization", operands, outputs),
        feeds,
        tables | {"g": normal(17), "b": normal(17)},
    )


@pytest.mark.parametrize("wrong", [-1, 5])
@pytest.mark.parametrize("name", ["ids", "types", "at"])
def test_embed_layer_norm_refuses_an_id_outside_its_table(name, wrong):
    feed = dict.fromkeys(["ids", "types", "at"], np.int32([[0, 4]]))
    body = microsoft("EmbedLayerNormalization", 'ids, types, t, t, t, g, g, "", at', "y, lengths")
    session = open_claimed(build_model(body, feed, {"t": normal(5, 4), "g": normal(4)}))
    with pytest.raises(Exception, match=f"{wrong} is out of range"):
        session.run(None, feed | {name: np.int32([[0, wrong]])})


MASKS = {
    "lengths": np.int32([5, 2]),
    "padding": padding_mask([5, 2], 5),
    "ends and starts": np.int32([4, 9, -1, 2]),
    "lengths and totals": np.int32([5, 4, 0, 5, 10, 0, 5, 10]),
    "one number for each": np.int32([[0], [1]]),
    "one number": np.int32([[0]]),
    "full": np.int32(np.tril(np.ones((2, 5, 5)))),
}


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("mask", [None, *MASKS])
@pytest.mark.parametrize("filtered", [None, -2.0])
def test_attention(mask, unidirectional, filtered):
    feed = {"x": normal(2, 5, 20)} | ({"m": MASKS[mask]} if mask else {})
    operands = "x, w, b, m" if mask else "x, w, b"
    assert_matches_cpu(
        microsoft(
            "Attention",
            operands,
            num_heads=3,
            unidirectional=unidirectional,
            mask_filter_value=filtered,
        ),
        feed,
        {"w": normal(20, 72) / 4, "b": normal(72)},
    )


@pytest.mark.parametrize("shape", [(3,), (1, 5), (2, 1, 5), (2, 1, 5, 5)], ids=str)
def test_attention_refuses_a_mask_of_another_shape(shape):
    feed = {"x": normal(2, 5, 8), "m": np.ones(shape, np.int32)}
    body = microsoft("Attention", "x, w, b, m", num_heads=2)
    session = open_claimed(build_model(body, feed, {"w": normal(8, 24), "b": normal(24)}))
    with pytest.raises(Exception, match="does not suit a batch of 2 with 5 queries"):
        session.run(None, feed)


def test_attention_with_a_bias_a_scale_and_wider_values():
    attributes = {"num_heads": 2, "scale": 0.2, "qkv_hidden_sizes": [8, 8, 12]}
    assert_matches_cpu(
        microsoft("Attention", 'x, w, b, "", "", extra', **attributes),
        {"x": normal(2, 5, 20), "extra": normal(1, 2, 5, 5)},
        {"w": normal(20, 28) / 4, "b": normal(28)},
    )


def test_attention_with_a_past():
    assert_matches_cpu(
        microsoft("Attention", 'x, w, b, "", past', "y, present", num_heads=3, unidirectional=1),
        [{"x": normal(2, n, 24), "past": normal(2, 2, 3, p, 8)} for n, p in [(3, 0), (2, 3)]],
        {"w": normal(24, 72) / 4, "b": normal(72)},
    )


@pytest.mark.parametrize(
    "operands", ["q, k, v", "q, k, v, b", 'q, k, v, "", m', "q, k, v, b, n, extra"]
)
def test_multi_head_attention(operands):
    feed = {"q": normal(2, 5, 24), "k": normal(2, 7, 24), "v": normal(2, 7, 12)}
    feed |= {"m": padding_mask([7, 3], 7), "n": np.int32([4, 7]), "extra": normal(2, 3, 5, 7)}
    assert_matches_cpu(
        microsoft("MultiHeadAttention", operands, num_heads=3), feed, {"b": normal(60)}
    )


@pytest.mark.parametrize("mask", ["lengths", "lengths and totals", "padding"])
@pytest.mark.parametrize("past", [0, 2])
def test_the_last_unidirectional_query_sees_every_key(mask, past):
    feeds = [
        {"q": normal(2, queries, 24), "m": MASKS[mask]}
        | {name: normal(2, 5 - past, 24) for name in "kv"}
        | {name: normal(2, 3, past, 8) for name in ("pk", "pv")}
        for queries in (1, 2, 5, 7)
    ]
    operands = 'q, k, v, "", m, "", pk, pv'
    assert_matches_cpu(
        microsoft("MultiHeadAttention", operands, "y, nk, nv", num_heads=3, unidirectional=1), feeds
    )


def test_multi_head_attention_on_keys_already_split_into_heads():
    feed = {"q": normal(2, 5, 24), "k": normal(2, 3, 7, 8), "v": normal(2, 3, 7, 8)}
    assert_matches_cpu(microsoft("MultiHeadAttention", "q, k, v", num_heads=3, scale=0.1), feed)


def test_multi_head_attention_with_a_past():
    feeds = [
        {name: normal(2, new, 24) for name in "qkv"}
        | {name: normal(2, 3, past, 8) for name in ("pk", "pv")}
        for new, past in [(1, 4), (3, 2)]
    ]
    operands = 'q, k, v, "", "", "", pk, pv'
    assert_matches_cpu(
        microsoft("MultiHeadAttention", operands, "y, nk, nv", num_heads=3, unidirectional=1), feeds
    )
