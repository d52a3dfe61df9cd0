"""GroupQueryAttention, com.microsoft's RotaryEmbedding, and TensorScatter."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from tests.decoding import (
    ALIASES,
    OUTPUTS,
    group_query_attention,
    reference,
    rotated,
    run_in_place,
    step,
    tables,
)
from tests.support import (
    assert_close,
    assert_matches,
    assert_matches_cpu,
    assert_matches_numpy,
    build_model,
    i64,
    integers,
    node,
    normal,
    open_claimed,
    open_cpu_session,
    run,
    sample,
)

HEADS = {"num_heads": 6, "kv_num_heads": 2}
EXACT = 5e-6
# The lengths, the queries and the cache's rows: prompts, steps fed back, and a buffer with room.
STEPS = [
    ((1,), 1, 0),
    ((5, 5), 5, 0),
    ((70, 3, 41), 70, 90),
    ((8,), 1, 7),
    ((700,), 1, 699),
    ((300, 1, 120), 1, 512),
    ((12,), 4, 8),
    ((333,), 61, 400),
]


def check(feeds, weights=None, threads=2, tolerance=EXACT, **attributes):
    """Against NumPy, and against the CPU provider."""
    weights, attributes = weights or {}, HEADS | attributes
    body = group_query_attention(feeds[0] | weights, **attributes)
    keywords = {"outputs": OUTPUTS, "threads": threads, "tolerance": tolerance}
    assert_matches(
        lambda _, feed: reference(feed | weights, **attributes), body, feeds, weights, **keywords
    )
    assert_matches_cpu(body, feeds, weights, **keywords)


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"scale": 0.05, "softcap": 1.5},
        {"local_window_size": 1},
        {"local_window_size": 100},
        {"smooth_softmax": 1},
        {"causal": 0},
    ],
    ids=str,
)
def test_attributes(attributes, threads):
    check([step(*sizes) for sizes in STEPS], threads=threads, **attributes)


@pytest.mark.parametrize(
    ("heads", "kv_heads", "size"), [(1, 1, 8), (4, 4, 40), (20, 1, 64), (2, 1, 256)]
)
def test_heads(heads, kv_heads, size):
    feeds = [step(*sizes, heads, kv_heads, size) for sizes in STEPS]
    check(feeds, num_heads=heads, kv_num_heads=kv_heads)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("has_positions", [False, True])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("pairs", [8, 16])
def test_rotation(pairs, interleaved, has_positions, packed):
    feeds = [step(*sizes, size=32) for sizes in STEPS]
    for feed in feeds:
        if has_positions:
            feed["positions"] = integers(np.int64, *feed["q"].shape[:2], low=0, high=600)
        if packed:
            feed["q"] = np.concatenate([feed.pop(name) for name in "qkv"], 2)
    check(feeds, tables(700, pairs), do_rotary=1, rotary_interleaved=interleaved)


@pytest.mark.parametrize("for_each", [(False, False), (True, False), (True, True)])
def test_bias_and_sinks(for_each):
    feeds = [step(*sizes) for sizes in STEPS]
    for feed in feeds:
        batch, heads = np.where(for_each, (len(feed["q"]), 6), 1)
        feed["bias"] = normal(batch, heads, feed["q"].shape[1], feed["total"])
    check(feeds, {"sinks": normal(6)}, softcap=3.0, local_window_size=200)


def test_a_query_that_the_bias_hides_every_key_from():
    feed = step((200,), 2, 198) | {"bias": np.zeros((1, 1, 2, 200), np.float32)}
    feed["bias"][0, 0, 0] = -np.inf
    check([feed])


def test_no_past():
    feed = step((9, 4), 9, 0)
    check([{name: value for name, value in feed.items() if name not in ALIASES.values()}])


def test_a_layer_that_shares_an_earlier_ones_cache():
    feeds = [step(*sizes) for sizes in [((9,), 9, 9), ((30,), 1, 30), ((30, 12), 1, 64)]]
    for feed in feeds:
        feed["k"], feed["v"] = feed["k"][:, :0], feed["v"][:, :0]
    assert_matches_cpu(group_query_attention(feeds[0], **HEADS), feeds, outputs=["y"])


def test_float16():
    def halves(feed):
        return {n: x.astype(np.float16) if x.dtype == np.float32 else x for n, x in feed.items()}

    check(
        [halves(step(*sizes)) for sizes in STEPS],
        halves(tables(700, 8)),
        tolerance=4e-3,
        do_rotary=1,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("lengths", "queries"), [((5, 5), 5), ((300, 1, 120), 1), ((333,), 61)])
def test_one_buffer_is_written_in_place_and_read_only_to_its_length(lengths, queries, dtype):
    feed = {
        n: x.astype(dtype) if x.dtype == np.float32 else x
        for n, x in step(lengths, queries, 400).items()
    }
    y, *presents = reference(feed, **HEADS)
    for name, present in zip(ALIASES.values(), presents, strict=True):
        for at, length in enumerate(lengths):
            feed[name][at, :, length - queries :] = present[at, :, length:] = np.nan
    session = open_claimed(build_model(group_query_attention(feed, **HEADS), feed, outputs=OUTPUTS))
    assert_close([run_in_place(session, feed), feed["past_k"], feed["past_v"]], [y, *presents])


def test_keys_and_values_bound_to_each_others_past():
    feed = step((30,), 1, 64)
    y, present_k, present_v = reference(feed, **HEADS)
    session = open_claimed(build_model(group_query_attention(feed, **HEADS), feed, outputs=OUTPUTS))
    got = run_in_place(session, feed, {"present_k": "past_v", "present_v": "past_k"})
    assert_close([got, feed["past_v"], feed["past_k"]], [y, present_k, present_v])


def test_a_past_that_is_read_again_stays_old():
    feed = step((30,), 1, 64)
    body = group_query_attention(feed, **HEADS) + "m = ReduceMax(y) old = Add(past_k, m)"
    model = build_model(body, feed, outputs=["old", *OUTPUTS[1:]])
    expected = run(open_cpu_session(model), feed)[0]
    assert_close([run_in_place(open_claimed(model), feed)], [expected])


def resident(length, capacity, window):
    dropped = capacity - window + 1
    return length - dropped * max(-((capacity - length) // dropped), 0)


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("capacity", [6, 7, 10])
@pytest.mark.parametrize("chunks", [[1] * 25, [4, 1, 3, 1, 1, 17, 1, 2], [23, 1, 1]], ids=str)
def test_a_windowed_cache_gives_what_a_whole_one_does(chunks, capacity, in_place):
    attributes, weights = HEADS | {"local_window_size": 6, "do_rotary": 1}, tables(40, 8)
    whole = {name: normal(1, 2, 0, 16) for name in ALIASES.values()}
    cache = {name: np.full((1, 2, capacity, 16), np.nan, np.float32) for name in whole}
    feeds = [
        step((total,), count, 0) | {"bias": normal(1, 1, count, total)}
        for count, total in zip(chunks, np.cumsum(chunks), strict=True)
    ]
    body = group_query_attention(feeds[0] | weights, sliding_window_cache=1, **attributes)
    session = open_claimed(build_model(body, feeds, weights, outputs=OUTPUTS))
    for feed in feeds:
        expected, *presents = reference(feed | whole | weights, **attributes)
        whole = dict(zip(whole, presents, strict=True))
        if in_place:
            y = run_in_place(session, feed | cache)
        else:
            y, cache["past_k"], cache["past_v"] = run(session, feed | cache)
        rows = resident(int(feed["total"]), capacity, 6)
        assert_close(
            [y, *(one[:, :, :rows] for one in cache.values())],
            [expected, *(one[:, :, -rows:] for one in presents)],
            EXACT,
        )


@pytest.mark.parametrize(("lengths", "queries"), [((20, 20), 20), ((20, 3, 11), 1), ((31,), 9)])
def test_a_ragged_windowed_cache_is_the_cpu_providers(lengths, queries):
    feed = step(lengths, queries, 8)
    body = group_query_attention(feed, sliding_window_cache=1, local_window_size=6, **HEADS)
    model = build_model(body, feed, outputs=OUTPUTS)
    got, expected = run(open_claimed(model), feed), run(open_cpu_session(model), feed)
    for at, length in enumerate(lengths):
        rows = resident(length, 8, 6)
        valid = [[y[at, :length], k[at, :, :rows], v[at, :, :rows]] for y, k, v in (got, expected)]
        assert_close(*valid)


def two_layers(feed, **attributes):
    """The second has a cache of its own, `short_k` and `short_v`."""
    first = group_query_attention(feed, **HEADS, **attributes)
    second = first.replace("(q,", "(y,").replace("y,", "z,", 1).replace("past_", "short_")
    return first + second.replace("present_", "next_")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"last": np.int32([40]), "total": np.int32(45)},
            "total length of 45 does not fit a cache of 32",
        ),
        ({"last": np.int32([32])}, "seqlens_k is 32, which does not fit a cache of 32"),
        ({"last": np.int32([-1])}, "seqlens_k is -1"),
        ({"last": np.int32([2**31 - 1])}, "seqlens_k is 2147483647"),
        ({"total": np.int32(0)}, "total length of 0"),
        ({"last": np.int32([9, 9])}, "one seqlens_k for each"),
        ({"last": np.int32([55]), "total": np.int32(56)}, "rotation table has 50 positions"),
        ({"short_v": normal(1, 2, 31, 16)}, "differ in length"),
        ({"short_k": normal(1, 2, 32, 8)}, r"cache does not suit.*\[1, 2, 32, 8\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_length_leaves_every_cache_as_it_was(change, message):
    feed, weights = step((10,), 1, 64), tables(50, 8)
    body = two_layers(feed | weights, do_rotary=1)
    feed |= {"short_k": normal(1, 2, 32, 16), "short_v": normal(1, 2, 32, 16)}
    aliases = ALIASES | {"next_k": "short_k", "next_v": "short_v"}
    model = build_model(body, feed, weights, outputs=["z", *aliases])
    session, before = open_claimed(model), {name: x.copy() for name, x in feed.items()}
    with pytest.raises(RuntimeError, match=rf"node '[yz]' \(GroupQueryAttention\): .*{message}"):
        run_in_place(session, feed | change, aliases)
    assert_close(feed.values(), before.values(), 0)
    expected = run(open_cpu_session(model), feed)[0]
    assert_close([run_in_place(session, feed, aliases)], [expected])


@pytest.mark.parametrize("position", [-1, 50])
def test_a_position_outside_the_table_is_refused(position):
    feed, weights = step((10,), 1, 9) | {"positions": i64(position)[None]}, tables(50, 8)
    body = group_query_attention(feed | weights, do_rotary=1, **HEADS)
    with pytest.raises(InvalidArgument, match="rotation table has 50 positions"):
        run(open_claimed(build_model(body, feed, weights)), feed)


def rotary(**attributes):
    return node("com.microsoft.RotaryEmbedding", "x, at, cos, sin", **attributes)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    "at", [i64(7), i64(3, 1, 4, 1, 5, 9).reshape(2, 3)], ids=["offset", "each"]
)
@pytest.mark.parametrize(
    ("shape", "pairs", "attributes"),
    [
        ((2, 3, 120), 20, {}),
        ((2, 3, 120), 4, {"num_heads": 3, "rotary_embedding_dim": 8}),
        ((2, 3, 3, 40), 20, {}),
        ((2, 3, 3, 40), 17, {"num_heads": 3, "rotary_embedding_dim": 34}),
    ],
)
def test_rotary_embedding(shape, pairs, attributes, at, interleaved):
    weights, feed = tables(10, pairs), {"x": normal(*shape), "at": at}

    def expected(x, at):
        rows = at[:, None] if at.ndim == 2 else at + np.arange(3)
        heads = x if x.ndim == 4 else x.reshape(2, 3, 3, 40).swapaxes(1, 2)
        y = rotated(heads, weights["cos"][rows], weights["sin"][rows], interleaved)
        return y if x.ndim == 4 else y.swapaxes(1, 2).reshape(x.shape)

    body = rotary(interleaved=interleaved, **attributes)
    assert_matches_numpy(expected, body, feed, weights, tolerance=1e-6)
    assert_matches_cpu(body, feed, weights)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("pairs", [1, 3, 4, 12, 31])
@pytest.mark.parametrize(("rank", "length"), [(3, 701), (4, 701), (4, 1)])
def test_rotary_embedding_of_any_width_on_several_threads(rank, length, pairs, interleaved):
    x = normal(3, 5, length, 2 * pairs) if rank == 4 else normal(3, length, 5 * 2 * pairs)
    feed = {"x": x, "at": integers(np.int64, 3, length, low=0, high=700)}
    assert_matches_cpu(rotary(interleaved=interleaved), feed, tables(701, pairs), threads=3)


def test_rotary_embedding_with_a_table_as_wide_as_the_head():
    feed = {"x": normal(2, 3, 120), "at": i64(2)}
    assert_matches_cpu(rotary(num_heads=3, rotary_embedding_dim=8), feed, tables(10, 20))


@pytest.mark.parametrize("at", [i64(8), i64(-1), i64(2**63 - 1), i64(0, 10, 0)[None]])
def test_rotary_embedding_refuses_a_position_outside_its_table(at):
    feed = {"x": normal(1, 3, 16), "at": at}
    with pytest.raises(InvalidArgument, match=r"node 'y' .* rotation table has 10 positions"):
        run(open_claimed(build_model(rotary(), feed, tables(10, 8))), feed)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.int64])
@pytest.mark.parametrize(
    ("mode", "starts"), [("linear", None), ("linear", (0, 6)), ("circular", (8, 22))]
)
@pytest.mark.parametrize(("shape", "axis"), [((2, 3, 9, 5), -2), ((2, 9), 1), ((2, 9, 4, 3), 1)])
def test_tensor_scatter(shape, axis, mode, starts, dtype):
    rows = sample(dtype, *(3 if size == 9 else size for size in shape))
    feed = {"past": sample(dtype, *shape), "rows": rows} | ({"at": i64(*starts)} if starts else {})
    expected = feed["past"].copy()
    for entry, start in enumerate(starts or (0, 0)):
        expected.swapaxes(1, axis)[entry, (start + np.arange(3)) % 9] = rows.swapaxes(1, axis)[
            entry
        ]
    body = node("TensorScatter", ", ".join(feed), axis=axis, mode=mode)
    session = assert_matches_numpy(lambda **_: expected, body, feed, opset=24, tolerance=0)
    run_in_place(session, feed, {"y": "past"})
    assert_close([feed["past"]], [expected], 0)


@pytest.mark.parametrize(
    ("body", "at"),
    [
        ("y = TensorScatter(past, rows, at)", i64(0, 7)),
        ("y = TensorScatter(past, rows, at)", i64(0, -1)),
        ("y = ScatterND(past, at, rows)", i64(0, 0, 0, 1, 0, 2, 1, 0, 1, 1, 1, 9).reshape(2, 3, 2)),
    ],
)
def test_a_write_outside_a_cache_leaves_it_as_it_was(body, at):
    feed = {"past": normal(2, 9, 5), "rows": normal(2, 3, 5), "at": at}
    before, session = feed["past"].copy(), open_claimed(build_model(body, feed, opset=24))
    with pytest.raises(RuntimeError, match=r"node 'y' .*(do not fit|out of range)"):
        run_in_place(session, feed, {"y": "past"})
    assert_close([feed["past"]], [before], 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("queries", [1, 40])
def test_the_standard_ops_decode_in_place(queries, dtype):
    body = """present_k = TensorScatter(past_k, k, at) present_v = TensorScatter(past_v, v, at)
        y = Attention<is_causal=1>(q, present_k, present_v, "", "", "", lengths)"""
    sizes = {
        "q": (6, queries),
        "k": (2, queries),
        "v": (2, queries),
        "past_k": (2, 400),
        "past_v": (2, 400),
    }
    feed = {name: sample(dtype, 2, *size, 16) for name, size in sizes.items()}
    feed |= {"at": i64(300, 7), "lengths": i64(300, 7) + queries}
    model = build_model(body, feed, outputs=OUTPUTS, opset=24)
    expected = run(open_cpu_session(model), feed)
    for name, present in zip(ALIASES.values(), expected[1:], strict=True):
        for entry, start in enumerate(feed["at"]):
            feed[name][entry, :, start:] = present[entry, :, start + queries :] = np.nan
    y = run_in_place(open_claimed(model), feed)
    assert_close([y, feed["past_k"], feed["past_v"]], expected)


@pytest.mark.parametrize("inputs", ["x, w", "x, w, b, past"])
@pytest.mark.parametrize("attributes", [{}, {"activation": "silu", "dilation": 2}])
def test_causal_convolution(attributes, inputs):
    kept = 2 * attributes.get("dilation", 1)
    feeds = [{"x": normal(2, 20, length), "past": normal(2, 20, kept)} for length in (1, 70)]
    body = node("com.microsoft.CausalConvWithState", inputs, "y, present", **attributes)
    assert_matches_cpu(body, feeds, {"w": normal(20, 1, 3), "b": normal(20)})
