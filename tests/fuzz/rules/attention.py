"""Attention, in the ways that exporters spell it and as ONNX's own op."""

import numpy as np

from tests.fuzz.graph import BOOL, FLOAT, INT64, in_each_feed
from tests.fuzz.rules.elementwise import either_order, epilogue
from tests.fuzz.rules.products import multiply, project, swap_last_axes
from tests.fuzz.rules.views import permute, reshape_to

LENGTHS = [1, 2, 5, 8, 15, 17, 33, 70]
LOWEST = np.finfo(np.float32).min


def tokens(g):
    def suits(value):
        if value.dtype != FLOAT or value.rank != 3 or not value.filled:
            return False
        return value.shape[2].fixed and max(value.shape[0]) < 4 and max(value.shape[1]) < 100

    return g.find(suits) or g.input([g.size([1, 2]), g.size(LENGTHS), g.choose(4, 16, 17)])


def project_to_heads(g, x, heads, size):
    """[batch, length, heads, size]"""
    return reshape_to(g, project(g, x, heads * size, g.chance(0.7)), [*x.shape[:2], heads, size])


def heads_first(g, x):
    return permute(g, x, 0, 2, 1, 3)


def repeat_heads(g, x, times):
    """What grouped attention does to its keys and values."""
    if times == 1:
        return x
    batch, heads, *rest = x.shape
    x = g.emit("Unsqueeze", x, g.constant([2], INT64), shape=[batch, heads, 1, *rest])
    x = g.emit("Expand", x, g.sizes(x.resized(2, times)), shape=x.resized(2, times))
    return reshape_to(g, x, [batch, heads * times, *rest])


def transpose_keys(g, keys, times):
    if times == 1 and g.chance(0.4):
        return permute(g, keys, 0, 2, 3, 1)
    keys = repeat_heads(g, heads_first(g, keys), times)
    if g.chance(0.5):
        return swap_last_axes(g, keys)
    batch, heads, length, size = keys.shape
    flat = swap_last_axes(g, reshape_to(g, keys, [batch * heads, length, size]))
    return reshape_to(g, flat, [batch, heads, size, length])


def scaled_scores(g, queries, keys):
    scale = queries.shape[-1].fixed ** -0.5
    place = g.choose("both", "queries", "scores", "divisor", "nowhere")
    if place == "both":
        queries, keys = (g.emit("Mul", x, g.scalar(scale**0.5)) for x in (queries, keys))
    elif place == "queries":
        queries = either_order(g, "Mul", queries, g.scalar(scale))
    scores = multiply(g, queries, keys)
    if place == "scores":
        return either_order(g, "Mul", scores, g.scalar(scale))
    return g.emit("Div", scores, g.scalar(1 / scale)) if place == "divisor" else scores


def visible(g, scores_shape, dtype):
    """A padding, causal or arbitrary mask. Every query sees the first key."""
    batch, heads, queries, keys = scores_shape
    shape = g.choose(
        [batch, 1, 1, keys], [queries, keys], [batch, 1, queries, keys], [heads, 1, keys]
    )
    causal = g.chance(0.5)
    masks = [g.array(each, BOOL) for each in in_each_feed(shape)]
    for mask in masks:
        if causal:
            mask[...] = np.tri(*mask.shape[-2:], dtype=bool)
        mask[..., 0] = True
    return g.feed(*(mask.astype(dtype) for mask in masks))


def masked(g, scores):
    spelling = g.choose("none", "where", "product", "replace", "bias")
    low = g.scalar(g.choose(LOWEST, LOWEST, -np.inf, -1e4))
    if spelling == "none":
        return scores
    if spelling == "replace":
        return g.emit("Where", visible(g, scores.shape, BOOL), scores, low, dtype=FLOAT)
    if spelling == "where":
        mask = g.emit("Where", visible(g, scores.shape, BOOL), g.scalar(0), low, dtype=FLOAT)
    elif spelling == "product":
        hidden = g.emit("Sub", g.scalar(1), visible(g, scores.shape, FLOAT))
        mask = g.emit("Mul", hidden, g.scalar(LOWEST))
    else:
        mask = g.partner(scores)
    return either_order(g, "Add", scores, mask)


def spelt_out(g, queries, keys, values, times):
    scores = scaled_scores(g, heads_first(g, queries), transpose_keys(g, keys, times))
    values = repeat_heads(g, heads_first(g, values), times)
    with_mask = masked(g, scores)
    # Softmax over the queries makes a near miss.
    axis = 2 if with_mask == scores and g.chance(0.2) else g.choose(-1, 3)
    weights = g.emit("Softmax", with_mask if with_mask.shape == scores.shape else scores, axis=axis)
    if g.chance(0.3):
        is_nan = g.emit("IsNaN", weights, dtype=BOOL)
        weights = g.emit("Where", is_nan, g.scalar(0), weights, dtype=FLOAT)
    return multiply(g, weights, values)


def as_one_node(g, queries, keys, values):
    q, k, v = (heads_first(g, x) for x in (queries, keys, values))
    mask = g.input([q.shape[2], k.shape[2]]) if g.chance(0.5) else None
    shape = q.resized(3, v.shape[3])
    return g.emit("Attention", q, k, v, mask, shape=shape, is_causal=g.choose(0, 1))


def attention(g):
    x = tokens(g)
    memory = x if g.chance(0.7) else g.input([x.shape[0], g.size([*LENGTHS, 300]), 8])
    since = len(g.values)
    key_heads, times, size = g.choose(1, 2, 3), g.choose(1, 1, 2), g.choose(1, 4, 8, 17, 32)
    queries = project_to_heads(g, x, key_heads * times, size)
    keys = project_to_heads(g, memory, key_heads, size)
    values = project_to_heads(g, memory, key_heads, g.choose(size, size, 5))
    if g.opset >= 23 and g.chance(0.3):
        y = as_one_node(g, queries, keys, values)
    else:
        y = spelt_out(g, queries, keys, values, times)
    y = reshape_to(g, heads_first(g, y), [*x.shape[:2], y.shape[1] * y.shape[3]])
    g.hide_all_but(y, since)
    if g.chance(0.5):
        epilogue(g, project(g, y, x.shape[2].fixed))


def cache(g, shape, lengths, poisons):
    """Keys or values, which hold one of `poisons` here and there past each sequence's length."""
    arrays = [g.array(each) for each in in_each_feed(shape)]
    for array, ends in zip(arrays, lengths, strict=True):
        is_unused = np.arange(array.shape[2])[:, None] >= ends[:, None, None, None]
        array[is_unused & (g.data.random(array.shape) < 0.3)] = g.choose(*poisons)
    return g.feed(*arrays)


def attention_over_a_dirty_cache(g):
    """Whether the NaN and Inf of masked places reach the result depends on the mask's spelling."""
    since, size, heads = len(g.values), g.choose(4, 8, 17), g.choose(1, 2)
    shape = [g.size([1, 2, 3]), heads, g.size([*LENGTHS[1:], 300]), size]
    lengths = [g.data.integers(1, each[2] + 1, each[0]) for each in in_each_feed(shape)]
    q = g.input([shape[0], heads, g.size(LENGTHS), size])
    k = cache(g, shape, lengths, [np.nan, np.nan, np.inf, -np.inf])
    gives_lengths = g.opset >= 24 and g.chance(0.7)
    # The CPU provider reads the values past those.
    v = cache(g, shape, lengths, [1e30] if gives_lengths else g.choose([1e30], [1e30], [np.nan]))
    in_use = [
        np.arange(each[2]) < ends[:, None, None, None]
        for each, ends in zip(in_each_feed(shape), lengths, strict=True)
    ]
    if gives_lengths:
        g.emit("Attention", q, k, v, None, None, None, g.feed(*lengths), shape=q.shape)
    elif g.opset >= 23 and g.chance(0.5):
        rows = zip(in_use, q.shape[2], strict=True)
        mask = g.feed(*(np.repeat(mask, queries, 2) for mask, queries in rows))
        g.emit("Attention", q, k, v, mask, shape=q.shape)
    else:
        scores, mask = scaled_scores(g, q, swap_last_axes(g, k)), g.feed(*in_use)
        low = g.scalar(g.choose(LOWEST, -np.inf))
        if g.chance(0.7):
            scores = g.emit("Where", mask, scores, low, dtype=FLOAT)
        else:
            scores = g.emit("Add", scores, g.emit("Where", mask, g.scalar(0), low, dtype=FLOAT))
        multiply(g, g.emit("Softmax", scores, axis=-1), v)
    g.hide(since)


RULES = [attention, attention_over_a_dirty_cache]
