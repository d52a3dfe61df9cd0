"""The com.microsoft ops that ONNX Runtime's optimisers write, but for the QLinear ones."""

import numpy as np

from tests.fuzz.graph import FLOAT, dim, in_each_feed
from tests.fuzz.rules.attention import LENGTHS, tokens
from tests.fuzz.rules.elementwise import epilogue
from tests.fuzz.rules.images import CHANNELS, any_group, image, window
from tests.fuzz.rules.products import COLUMNS
from tests.fuzz.rules.quantized import activation_grid, quantize, quantized_weight, weight_type

INT32 = np.dtype(np.int32)


def numbers_below(g, shape, limit):
    return g.feed(*(g.data.integers(0, limit, each, INT32) for each in in_each_feed(shape)))


def ends(data, batch, queries, keys):
    return data.integers(0, keys + 2, batch)


def ends_and_starts(data, batch, queries, keys):
    return np.append(ends(data, batch, queries, keys), data.integers(0, keys // 2 + 1, batch))


def ends_and_totals(data, batch, queries, keys):
    lengths = data.integers(1, keys + 1, batch)
    return np.concatenate([lengths, np.arange(batch + 1) * queries, [0], np.cumsum(lengths)])


def each_key(data, batch, queries, keys):
    return data.integers(-1, 3, (batch, keys))


def each_pair(data, batch, queries, keys):
    return data.integers(0, 2, (batch, queries, keys))


def each_sequence(data, batch, queries, keys):
    return np.ones((data.choice([1, batch]), 1))


MASKS = [ends, ends_and_starts, ends_and_totals, each_key, each_pair]


def key_mask(g, sizes, forms):
    if g.chance(0.15):
        return None
    form = g.choose(*forms)
    return g.feed(*(np.int32(form(g.data, *each)) for each in in_each_feed(sizes)))


def score_bias(g, batch, heads, queries, keys):
    return g.input([g.choose(batch, 1), g.choose(heads, 1), queries, keys])


def attention_attributes(g, heads):
    return {
        "num_heads": heads,
        "unidirectional": g.choose(0, 1),
        "scale": g.choose(None, 0.3),
        "mask_filter_value": g.choose(None, None, -2.0, -1e30),
    }


def self_attention(g):
    x, heads, size = tokens(g), g.choose(1, 2, 3), g.choose(1, 4, 8, 17)
    batch, length, width = *x.shape[:2], x.shape[2].fixed
    since, is_quantized, has_past = len(g.values), g.chance(0.3), g.chance(0.3)
    hidden = [heads * size] * 2 + [
        heads * (size if is_quantized or has_past else g.choose(size, 5))
    ]
    past = g.input([2, batch, heads, g.size([0, 1, 7, 33]), size]) if has_past else None
    keys = length + past.shape[3] if past else length
    mask = key_mask(g, [batch, length, keys], [*MASKS, each_sequence])
    # From a fed bias of unknown length, ONNX Runtime infers a result of width 0.
    attributes, bias = attention_attributes(g, heads), g.constant(g.array(sum(hidden)))
    if is_quantized:
        grid = activation_grid(g, np.uint8)
        w, w_grid = quantized_weight(
            g, (width, sum(hidden)), g.choose(1, None), weight_type(g, np.uint8), np.uint8
        )
        scales, zeros = zip(grid, w_grid, strict=True)
        op, inputs = "QAttention", [quantize(g, x, grid), w, bias, *scales, mask, *zeros, past]
    else:
        extra = score_bias(g, batch, heads, length, keys) if not past and g.chance(0.3) else None
        w = g.weight(width, sum(hidden), fan_in=width)
        op, inputs = "Attention", [x, w, bias, mask, past, extra]
        attributes["qkv_hidden_sizes"] = None if hidden[0] == hidden[2] else hidden
    results = [([batch, length, hidden[2]], FLOAT)]
    results += [(past.resized(3, keys), FLOAT)] if past else []
    y, *_ = g.emit_many(f"com.microsoft.{op}", inputs, results, **attributes)
    g.hide_all_but(y, since)


def multi_head_attention(g):
    heads, size = g.choose(1, 2, 3), g.choose(1, 4, 8, 17)
    batch, queries, new = g.size([1, 2, 3]), g.size(LENGTHS), g.size(LENGTHS)
    form = g.choose("merged", "merged", "split", "with a past")
    value_size = g.choose(size, 5) if form == "merged" else size
    q = g.input([batch, queries, heads * size])
    k, v = (
        g.input([batch, heads, new, each] if form == "split" else [batch, new, heads * each])
        for each in (size, value_size)
    )
    keys, pasts, results = new, [], [(q.resized(2, heads * value_size), FLOAT)]
    if form == "with a past":
        past = g.size([1, 7, 33])
        keys, pasts = new + past, [g.input([batch, heads, past, size]) for _ in "kv"]
        results += [([batch, heads, keys, size], FLOAT)] * 2
    inputs = [
        g.weight(heads * (2 * size + value_size)) if g.chance(0.5) else None,
        key_mask(g, [batch, queries, keys], [ends, ends_and_totals, each_key, each_pair]),
        score_bias(g, batch, heads, queries, keys) if g.chance(0.3) else None,
    ]
    op, attributes = "com.microsoft.MultiHeadAttention", attention_attributes(g, heads)
    g.emit_many(op, [q, k, v, *inputs, *pasts], results, **attributes)


def skip_layer_norm(g):
    x, centres = tokens(g), g.chance(0.6)
    skip = g.input(g.choose(x.shape, x.shape, x.resized(0, 1), x.shape[1:]))
    vectors = [g.weight(x.shape[2].fixed) for _ in range(g.random.randint(1, 2 + centres))]
    op = f"com.microsoft.Skip{'' if centres else 'Simplified'}LayerNormalization"
    result = x.shape, FLOAT
    results = g.choose([result], [result, None, None, result])
    epilogue(g, g.emit_many(op, [x, skip, *vectors], results, epsilon=1e-3)[0])


def embed_layer_norm(g):
    def table(*shape):  # never fed, since shape inference must know its size
        return g.constant(g.array(shape))

    shape, width = [g.size([1, 2]), g.size(LENGTHS)], g.choose(4, 16, 17, 33)
    has_segments, places = g.chance(0.5), max(LENGTHS)
    inputs = [
        numbers_below(g, shape, 50),
        numbers_below(g, shape, 2) if has_segments else None,
        table(50, width),
        table(places, width),
        table(2, width) if has_segments else None,
        table(width),
        table(width),
        numbers_below(g, shape, 2) if g.chance(0.6) else None,
        numbers_below(g, shape, places) if g.chance(0.4) else None,
    ]
    results = [([*shape, width], FLOAT), (shape[:1], INT32), ([*shape, width], FLOAT)]
    g.emit_many("com.microsoft.EmbedLayerNormalization", inputs, results[: g.choose(2, 3)])


def fused_gelu(g):
    x = g.pick(1, FLOAT, lambda v: v.filled and v.shape[-1].fixed)
    op, has_bias = g.choose(("BiasGelu", True), ("FastGelu", True), ("FastGelu", False))
    g.emit(f"com.microsoft.{op}", x, *([g.weight(x.shape[-1].fixed)] if has_bias else []))


def fused_product(g):
    x = g.pick(2, FLOAT, lambda v: v.filled and v.rank < 5)
    trans_a, trans_b = g.choose(0, 1), g.choose(0, 1)
    moves_batch = x.rank > 2 and g.chance(0.3)
    *batch, rows, depth = (*x.shape[1:-1], x.shape[0], x.shape[-1]) if moves_batch else x.shape
    rows, depth = (depth, rows) if trans_a else (rows, depth)
    columns = dim(g.choose(*COLUMNS[:12]))
    matrix = [columns, depth] if trans_b else [depth, columns]
    if depth.fixed and not moves_batch:
        right = g.weight(*(size.fixed for size in matrix), fan_in=depth.fixed)
    else:
        right = g.input([*batch, *matrix])
    y = g.emit(
        "com.microsoft.FusedMatMul",
        x,
        right,
        shape=[*batch, rows, columns],
        alpha=g.choose(1.0, -0.5),
        transA=trans_a,
        transB=trans_b,
        transBatchA=int(moves_batch),
    )
    epilogue(g, y)


def fused_convolution(g):
    x = image(g, [1, 2, 2])
    group = any_group(g, x)
    channels = g.choose(*CHANNELS) if group == 1 else group * g.choose(1, 2)
    attributes, sides = window(g, x)
    filters, shape = (
        [x.shape[1].fixed // group, *attributes["kernel_shape"]],
        [x.shape[0], channels],
    )
    activation, parameters = g.choose(
        ("Relu", None),
        ("Tanh", None),
        ("Sigmoid", None),
        ("LeakyRelu", [0.1]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    )
    g.emit(
        "com.microsoft.FusedConv",
        x,
        g.weight(channels, *filters, fan_in=np.prod(filters)),
        g.weight(channels) if g.chance(0.7) else None,
        g.input([*shape, *sides]) if g.chance(0.4) else None,
        shape=[*shape, *sides],
        group=group,
        activation=activation,
        activation_params=parameters,
        **attributes,
    )


def fused_integer_product(g):
    x = g.pick(2, FLOAT, lambda v: v.filled and v.shape[-1].fixed)
    since, columns, is_dynamic = len(g.values), g.choose(*COLUMNS), g.chance(0.5)
    dtype = np.uint8 if is_dynamic else g.choose(np.uint8, np.int8)
    w, w_grid = quantized_weight(
        g, (x.shape[-1].fixed, columns), g.choose(1, None), weight_type(g, dtype), dtype
    )
    if is_dynamic:
        op, inputs = "DynamicQuantizeMatMul", [x, w, *w_grid]
    else:
        grid = activation_grid(g, dtype)
        scales, zeros = zip(grid, w_grid, strict=True)
        op, inputs = "MatMulIntegerToFloat", [quantize(g, x, grid), w, *scales, *zeros]
    bias = g.weight(columns) if g.chance(0.6) else None
    y = g.emit(f"com.microsoft.{op}", *inputs, bias, shape=x.resized(-1, columns), dtype=FLOAT)
    epilogue(g, g.hide_all_but(y, since))


RULES = [
    fused_gelu,
    fused_product,
    fused_convolution,
    skip_layer_norm,
    embed_layer_norm,
    self_attention,
    multi_head_attention,
    fused_integer_product,
]
