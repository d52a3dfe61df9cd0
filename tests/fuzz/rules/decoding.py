"""Quantised weights, and attention over a cache."""

import numpy as np

from tests.codes import NARROW_TYPES, packed
from tests.decoding import tables
from tests.fuzz.graph import BOOL, FLOAT, INT64, Dim, in_each_feed
from tests.fuzz.rules.attention import (
    LENGTHS,
    heads_first,
    masked,
    project_to_heads,
    scaled_scores,
    tokens,
)
from tests.fuzz.rules.contrib import INT32
from tests.fuzz.rules.elementwise import epilogue
from tests.fuzz.rules.products import COLUMNS, features, multiply, project, swap_last_axes

POSITIONS = 512


def codes(g, bits, *shape, signed=False):
    return g.data.integers(0, 2**bits, shape) - signed * 2 ** (bits - 1)


def scales(g, bits, depth, *shape):
    values = g.array(shape) / np.float32(2**bits * depth**0.5)
    return values.astype(np.float16).astype(FLOAT) if g.chance(0.5) else values


def coded_operands(g, columns, depth, bits, block):
    """Codes, scales and perhaps packed zero points."""
    blocks = -(-depth // block)
    arrays = [
        packed(codes(g, bits, columns, blocks, block), bits),
        scales(g, bits, depth, columns, blocks),
    ]
    return arrays + [packed(codes(g, bits, columns, blocks), bits)] * g.choose(0, 1)


def n_bit_product(g):
    # Rounding magnifies the last bit in which the providers differ, so it meets only an input.
    level = g.choose(0, 1, 4)
    if g.nesting > 1:  # where the CPU provider ignores a level of 4
        level = min(level, 1)
    x = g.input([g.size(), g.choose(16, 70, 257)]) if level == 4 else features(g)
    depth, columns = x.shape[-1].fixed, g.choose(*COLUMNS)
    bits, block = g.choose(2, 4, 4, 8), g.choose(16, 32, 32, 128)
    arrays = coded_operands(g, columns, depth, bits, block)
    operands = [*map(g.constant if level == 4 else g.operand, arrays), None][:3]
    bias = g.constant(g.array([columns])) if g.chance(0.4) else None
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block, "accuracy_level": level}
    y = g.emit(
        "com.microsoft.MatMulNBits", x, *operands, None, bias, shape=x.resized(-1, columns), **sizes
    )
    epilogue(g, y)


def coded_embedding(g):
    rows, bits, block = g.choose(3, 40, 100), g.choose(4, 4, 8), g.choose(16, 32)
    depth = block * g.choose(1, 2, 4)
    table, *others = coded_operands(g, rows, depth, bits, block)
    shape, others = [g.size(), g.size()], list(map(g.constant, others))
    picks = g.feed(*(g.data.integers(-rows, rows, each) for each in in_each_feed(shape)))
    coding = {"bits": bits, "block_size": block}
    flat = g.constant(table.reshape(rows, -1))
    y = g.emit(
        "com.microsoft.GatherBlockQuantized",
        flat,
        picks,
        *others,
        shape=[*shape, depth],
        dtype=FLOAT,
        **coding,
    )
    if g.chance(0.5):
        g.emit(
            "com.microsoft.MatMulNBits",
            y,
            g.constant(table),
            *others,
            shape=[*shape, rows],
            K=depth,
            N=rows,
            **coding,
        )


def blocked_weights(g):
    x, columns = features(g), g.choose(*COLUMNS)
    if g.opset < 21:
        project(g, x, columns)
        return
    depth, bits, signed = x.shape[-1].fixed, g.choose(4, 8), g.chance(0.5)
    is_transposed, block = g.chance(0.3), g.choose(16, 16, 32, 3)
    turned = (lambda array: array.T.copy()) if is_transposed else np.asarray
    type, blocks = NARROW_TYPES[bits, signed], -(-depth // block)
    arrays = [
        codes(g, bits, depth, columns, signed=signed).astype(type),
        scales(g, bits, depth, blocks, columns),
    ]
    arrays += [codes(g, bits, blocks, columns, signed=signed).astype(type)] * g.choose(0, 1)
    operands, since = [g.constant(turned(array)) for array in arrays], len(g.values)
    w = g.emit(
        "DequantizeLinear",
        *operands,
        shape=operands[0].shape,
        dtype=FLOAT,
        axis=int(is_transposed),
        block_size=block,
    )
    w = swap_last_axes(g, w) if is_transposed else w
    g.hide(since)
    epilogue(g, g.emit("MatMul", x, w, shape=x.resized(-1, columns)))


def rotation_tables(g, pairs):
    return list(map(g.constant, tables(POSITIONS, pairs).values()))


def rotary_embedding(g):
    x, heads, pairs = tokens(g), g.choose(1, 3), g.choose(1, 4, 17)
    x = project(g, x, heads * pairs * 2)
    shape = g.choose([1], x.shape[:2])
    at = g.feed(*(g.data.integers(0, 300, each) for each in in_each_feed(shape)))
    g.emit(
        "com.microsoft.RotaryEmbedding",
        x,
        at,
        *rotation_tables(g, pairs),
        shape=x.shape,
        interleaved=g.choose(0, 1),
    )


def earlier_tokens(g, x):
    """The CPU provider takes several new tokens after others only in a batch of one."""
    sizes = in_each_feed(x.shape[:2])
    return Dim(
        *(0 if batch > 1 and count > 1 else g.choose(0, 1, 7, 130, 300) for batch, count in sizes)
    )


def group_query_attention(g):
    x, kv_heads, times, size = tokens(g), g.choose(1, 2), g.choose(1, 3), g.choose(8, 16, 48)
    (batch, count, _), heads, since = x.shape, kv_heads * times, len(g.values)
    if g.chance(0.5):
        qkv = [project(g, x, (heads + 2 * kv_heads) * size), None, None]
    else:
        qkv = [project(g, x, each * size) for each in (heads, kv_heads, kv_heads)]
    window, rotates = g.choose(-1, -1, 1, 5, 64), size > 8 and g.chance(0.6)
    is_windowed, earlier = window > 0 and g.chance(0.4), earlier_tokens(g, x)
    total = earlier + count
    rows = window + g.choose(0, 3) if is_windowed else g.choose(earlier, total + 9)
    pasts = [g.input([batch, kv_heads, rows, size]) for _ in "kv"]
    last = g.feed(*(np.full(each, end - 1, INT32) for each, end in zip(batch, total, strict=True)))
    inputs = [*qkv, *pasts, last, g.feed(*map(np.int32, total))]
    inputs += rotation_tables(g, g.choose(8, size // 2)) if rotates else [None, None]
    inputs += [None, g.input([1, g.choose(1, heads), count, total]) if g.chance(0.3) else None]
    inputs += [g.weight(heads) if g.chance(0.3) else None]
    present = [batch, kv_heads, rows if is_windowed else total.map(max, rows), size], FLOAT
    y, *presents = g.emit_many(
        "com.microsoft.GroupQueryAttention",
        inputs,
        [([batch, count, heads * size], FLOAT), present, present],
        num_heads=heads,
        kv_num_heads=kv_heads,
        local_window_size=window,
        sliding_window_cache=int(is_windowed) or None,
        do_rotary=int(rotates),
        rotary_interleaved=g.choose(0, 1),
        softcap=g.choose(0.0, 0.0, 2.0),
    )
    for cache in presents if is_windowed else ():  # whose last rows may hold anything
        g.computed.remove(cache)
        first = [g.constant([number], INT64) for number in (0, 1, 2)]
        g.emit("Slice", cache, *first, shape=cache.resized(2, 1))
    g.hide_all_but(y, since)


def size_of(g, x, axis):
    shape = g.emit("Shape", x, shape=[4], dtype=INT64)
    return g.emit("Gather", shape, g.constant([axis], INT64), shape=[1])


def repeated_by_its_shape(g, x, times):
    if times == 1:
        return x
    batch, heads, length, size = (size_of(g, x, axis) for axis in range(4))
    factor, split = g.constant([times], INT64), [*x.shape[:2], times, *x.shape[2:]]
    single = g.emit("Unsqueeze", x, g.constant([2], INT64), shape=[*x.shape[:2], 1, *x.shape[2:]])
    wanted = g.emit("Concat", batch, heads, factor, length, size, shape=[5], axis=0)
    merged = g.emit("Concat", batch, g.emit("Mul", heads, factor), length, size, shape=[4], axis=0)
    expanded = g.emit("Expand", single, wanted, shape=split)
    return g.emit("Reshape", expanded, merged, shape=x.resized(1, x.shape[1] * times))


def cropped_mask(g, scores, keys):
    batch, _, queries, length = scores.shape
    masks = [
        g.array(each, BOOL) for each in in_each_feed([batch, 1, queries, length + g.choose(0, 3)])
    ]
    for mask in masks:
        mask[..., 0] = True
    mask, (zero, three) = g.feed(*masks), (g.constant([n], INT64) for n in (0, 3))
    mask = g.emit("Slice", mask, zero, size_of(g, keys, 2), three, shape=mask.resized(3, length))
    return g.emit("Add", scores, g.emit("Where", mask, g.scalar(0), g.scalar(-np.inf), dtype=FLOAT))


def attention_with_a_past(g):
    x, kv_heads, times, size = tokens(g), g.choose(1, 2), g.choose(1, 3), g.choose(4, 17, 32)
    since, earlier = len(g.values), g.size([0, *LENGTHS, 300])
    q, *added = (
        heads_first(g, project_to_heads(g, x, n, size))
        for n in (kv_heads * times, kv_heads, kv_heads)
    )
    presents = [
        g.emit(
            "Concat",
            g.input(new.resized(2, earlier)),
            new,
            shape=new.resized(2, earlier + x.shape[1]),
            axis=g.choose(2, -2),
        )
        for new in added
    ]
    k, v = (repeated_by_its_shape(g, present, times) for present in presents)
    scores = scaled_scores(g, q, swap_last_axes(g, k))
    with_mask = cropped_mask(g, scores, k) if g.chance(0.5) else masked(g, scores)
    y = multiply(
        g, g.emit("Softmax", with_mask if with_mask.shape == scores.shape else scores, axis=-1), v
    )
    for present in presents if g.chance(0.8) else ():
        g.emit("Identity", present)
    g.hide_all_but(y, since)


def cache_write(g):
    past = g.pick(3, FLOAT, lambda value: value.filled)
    if g.opset < 24:
        g.emit("Identity", past)
        return
    count, is_circular = g.choose(1, min(past.shape[-2])), g.chance(0.3)
    sizes = zip(past.shape[0], past.shape[-2], strict=True)
    starts = g.feed(
        *(
            g.data.integers(0, rows if is_circular else rows - count + 1, batch)
            for batch, rows in sizes
        )
    )
    mode = "circular" if is_circular else "linear"
    g.emit(
        "TensorScatter", past, g.input(past.resized(-2, count)), starts, shape=past.shape, mode=mode
    )


def causal_convolution(g):
    channels, taps = g.choose(1, 5, 32), g.choose(2, 4)
    x = g.input([g.size([1, 2]), channels, g.size(LENGTHS)])
    state = x.resized(2, taps - 1)
    inputs = [
        x,
        g.constant(g.array((channels, 1, taps))),
        g.weight(channels) if g.chance(0.5) else None,
    ]
    inputs += [g.input(state)] if g.chance(0.7) else []
    results = [(x.shape, FLOAT), (state, FLOAT)]
    g.emit_many(
        "com.microsoft.CausalConvWithState", inputs, results, activation=g.choose("none", "silu")
    )


RULES = [
    n_bit_product,
    coded_embedding,
    blocked_weights,
    rotary_embedding,
    group_query_attention,
    attention_with_a_past,
    cache_write,
    causal_convolution,
]
