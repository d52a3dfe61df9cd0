"""ONNX's own Attention and RotaryEmbedding."""

import numpy as np
import pytest

from tests.ops.cases import NEWEST_OPSET, THREADS, WIDTHS
from tests.support import (
    assert_matches,
    assert_matches_cpu,
    booleans,
    build_model,
    i64,
    instructions,
    integers,
    node,
    normal,
    open_claimed,
    open_cpu_session,
    run,
)


def qkv(queries=5, keys=7, size=8, heads=4, key_heads=4, value_size=None):
    return {
        "q": normal(2, heads, queries, size),
        "k": normal(2, key_heads, keys, size),
        "v": normal(2, key_heads, keys, value_size or size),
    }


@pytest.mark.parametrize("opset", [23, NEWEST_OPSET])
@pytest.mark.parametrize("attributes", [{}, {"is_causal": 1}, {"scale": 0.1}, {"softcap": 2.0}])
def test_plain_cross_and_grouped(attributes, opset):
    feeds = [qkv(), qkv(7, 7), qkv(7, 3), qkv(1, 1), qkv(key_heads=2), qkv(key_heads=1)]
    feeds.append(qkv(value_size=17))
    assert_matches_cpu(node("Attention", "q, k, v", **attributes), feeds, opset=opset)


def test_every_length_and_head_size():
    feeds = [feed for width in WIDTHS for feed in (qkv(width, width), qkv(size=width))]
    assert_matches_cpu("y = Attention(q, k, v)", feeds, opset=23)


@pytest.mark.parametrize("key_heads", [4, 2])
def test_heads_packed_into_the_last_axis(key_heads):
    assert_matches_cpu(
        node("Attention", "q, k, v", q_num_heads=4, kv_num_heads=key_heads),
        {"q": normal(2, 5, 32), "k": normal(2, 7, 8 * key_heads), "v": normal(2, 7, 3 * key_heads)},
        opset=23,
    )


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("boolean", [False, True])
@pytest.mark.parametrize("shape", [(5, 7), (4, 5, 7), (2, 1, 5, 7), (2, 4, 5, 7)], ids=str)
def test_masks(shape, boolean, causal):
    mask = booleans(*shape) if boolean else normal(*shape)
    mask[..., 0] = 1
    assert_matches_cpu(
        node("Attention", "q, k, v, m", is_causal=causal), qkv(key_heads=2) | {"m": mask}, opset=23
    )


@pytest.mark.parametrize("causal", [0, 1])
def test_past_keys_and_values(causal):
    feeds = [
        qkv(new, new, key_heads=2) | {"pk": normal(2, 2, past, 8), "pv": normal(2, 2, past, 8)}
        for new, past in [(3, 0), (1, 3), (2, 17)]
    ]
    body = node("Attention", 'q, k, v, "", pk, pv', "y, nk, nv", is_causal=causal)
    assert_matches_cpu(body, feeds, opset=23)


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("causal", [0, 1])
def test_sequences_longer_than_a_block(causal, threads):
    feeds = [qkv(530, 530, 40, 2, 1), qkv(1, 1100, 64, 3, 3), qkv(130, 700, 16, 1, 1)]
    body = node("Attention", "q, k, v", is_causal=causal)
    assert_matches_cpu(body, feeds, opset=23, threads=threads)


def test_large_scores_do_not_overflow():
    feed = {name: np.round(value * 8) for name, value in qkv(40, 300, 16).items()}
    assert_matches_cpu("y = Attention<scale=1.0>(q, k, v)", feed, opset=23)


@pytest.mark.parametrize("positions", [False, True])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("rotated", [None, 4])
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved, rotated, packed, positions):
    table = (*((50,) if positions else (2, 5)), (rotated or 18) // 2)
    feed = {"x": normal(2, 5, 54) if packed else normal(2, 3, 5, 18)}
    feed |= {"cos": normal(*table), "sin": normal(*table)}
    if positions:
        feed["at"] = integers(np.int64, 2, 5, low=0, high=49)
    body = node(
        "RotaryEmbedding",
        ", ".join(feed),
        interleaved=interleaved,
        rotary_embedding_dim=rotated,
        num_heads=3 if packed else None,
    )
    assert_matches_cpu(body, feed, opset=23)


def spoilt(feed):
    """The feed, and copies with a NaN or an infinity at the last position of Q, K or V."""
    feeds = [feed]
    for name, value in [("q", np.nan), ("k", np.nan), ("k", np.inf), ("v", np.nan)]:
        feeds.append(feed | {name: feed[name].copy()})
        feeds[-1][name][0, 0, -1, 0] = value
    return feeds


@pytest.mark.parametrize("causal", [0, 1])
def test_a_nan_is_kept(causal):
    assert_matches_cpu(node("Attention", "q, k, v", is_causal=causal), spoilt(qkv()), opset=23)


@pytest.mark.parametrize("opset", [23, NEWEST_OPSET])
@pytest.mark.parametrize("hidden", [False, -np.inf, np.finfo(np.float32).min])
@pytest.mark.parametrize("queries", [2, 20])
def test_a_query_that_is_masked_from_every_key(queries, hidden, opset):
    seen = np.ones((queries, 300), bool)
    seen[-1], seen[0, :280] = False, False
    mask = seen if hidden is False else np.where(seen, 0, hidden).astype(np.float32)
    feeds = spoilt(qkv(queries, 300) | {"m": mask})
    assert_matches_cpu("y = Attention(q, k, v, m)", feeds, opset=opset)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("queries", [1, 20])
def test_the_unused_end_of_a_cache_is_not_read(queries, causal):
    feeds = [
        feed
        for lengths in [(299, 300), (3, 0), (0, 257)]
        for feed in spoilt(qkv(queries, 300) | {"n": i64(*lengths)})
    ]
    body = node("Attention", 'q, k, v, "", "", "", n', is_causal=causal)

    def with_clean_values(model, feed):
        in_use = np.arange(300)[:, None] < feed["n"].reshape(-1, 1, 1, 1)
        return run(open_cpu_session(model), feed | {"v": np.where(in_use, feed["v"], 0)})

    assert_matches(with_clean_values, body, feeds, opset=24)


@pytest.mark.parametrize("length", [-1, 8])
def test_a_length_outside_the_cache_is_refused(length):
    feed = qkv() | {"n": i64(1, length)}
    session = open_claimed(build_model('y = Attention(q, k, v, "", "", "", n)', feed, opset=24))
    with pytest.raises(Exception, match=f"{length} is out of range"):
        session.run(None, feed)


def test_every_way_of_masking_at_once_is_one_instruction():
    feed = qkv() | {"m": booleans(5, 7), "n": i64(6, 7)}
    body = 'y = Attention<is_causal=1, softcap=2.0>(q, k, v, m, "", "", n)'
    kinds = [one["kind"] for one in instructions(build_model(body, feed, opset=24))]
    assert [kind for kind in kinds if kind.endswith(("attention", "matmul", "softmax"))] == [
        "padded_attention"
    ]
