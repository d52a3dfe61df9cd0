"""The fused ops that ONNX Runtime's transformer optimiser writes."""

from __future__ import annotations

from collections.abc import Sequence

from ..builder import Builder, Unsupported
from ..graph import Node
from ..program import Type, Value, constant
from .attention import LOWEST_F32, distances, merge_heads, scaled_scores, split_heads
from .quantized import dequantize, dequantized_product
from .registry import BYTES, MICROSOFT, NodeBuilder, op, require_default

ATTENTION_LIMITS = "rotary embedding; a shared past buffer"


def _attend(
    b: Builder,
    node: Node,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    bias: Value | None,
    past: Value | int,
) -> Value:
    """Operands are [batch, heads, length, size]."""
    filtered = node.attribute("mask_filter_value", -10000.0)
    added = None
    if mask is not None:
        sizes = b.join(b.size(q, 0), b.size(q, 2), b.size(k, 2))
        added = b.where(b.apply("less", 0, b.emit("key_mask", mask, sizes, rank=4)), 0, filtered)
    if node.attribute("unidirectional", 0):
        # On the CPU provider the last query sees every key, however many there are.
        queries = b.size(q, 2)
        is_last = b.apply("equal", b.unsqueeze(b.positions(queries), [1]), b.sub(queries, 1))
        seen = b.apply("or", b.apply("less_equal", distances(b, q, k, past), 0), is_last)
        added = b.where(seen, 0 if added is None else added, LOWEST_F32)
    scores = b.onto(
        "add", b.onto("add", scaled_scores(b, q, k, node.attribute("scale")), bias), added
    )
    return merge_heads(b, b.matmul(b.emit("softmax", scores, rank=4, axis=-1), v))


def _self_attention(
    b: Builder,
    node: Node,
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
) -> list[Value]:
    require_default(node, do_rotary=0, past_present_share_buffer=0)
    node.attribute("rotary_embedding_dim")
    parts = b.split(projected, 2, node.attribute("qkv_hidden_sizes") or 3)
    q, k, v = (split_heads(b, part, node.attribute("num_heads")) for part in parts)
    if past is not None:
        k, v = (
            b.concat([b.gather(past, constant(i, Type.I64)), x], 2) for i, x in enumerate((k, v))
        )
    y = _attend(b, node, q, k, v, mask, bias, 0 if past is None else b.size(past, 3))
    return [y, b.concat([b.unsqueeze(k, [0]), b.unsqueeze(v, [0])], 0)] if node.wants(1) else [y]


@op("Attention", domain=MICROSOFT, limits=ATTENTION_LIMITS)
def attention(b: NodeBuilder, node: Node) -> list[Value]:
    (x, weights), (bias, mask, past, score_bias) = b.inputs(node, 2), b.optional(node, 2, 4)
    return _self_attention(
        b, node, b.onto("add", b.matmul(x, weights), bias), mask, past, score_bias
    )


@op("QAttention", domain=MICROSOFT, types=BYTES, limits=ATTENTION_LIMITS)
def quantized_attention(b: NodeBuilder, node: Node) -> list[Value]:
    x, weights, bias, x_scale, weight_scale = b.inputs(node, 5)
    mask, x_zero, weight_zero, past = b.optional(node, 5, 4)
    projected = dequantized_product(b, x, x_scale, x_zero, weights, weight_scale, weight_zero)
    return _self_attention(b, node, b.onto("add", projected, bias), mask, past, None)


@op(
    "MultiHeadAttention", domain=MICROSOFT, limits="packed inputs; a shared past buffer; the scores"
)
def multi_head_attention(b: NodeBuilder, node: Node) -> list[Value]:
    (q,), heads = b.inputs(node, 1), node.attribute("num_heads")
    k, v, bias, mask, score_bias, past_key, past_value, *beams = b.optional(node, 1, 9)
    is_packed = any((b.likely_rank(name) or 0) > 4 for name in node.inputs[:2] if name)
    if k is None or v is None or is_packed or any(beams):
        raise Unsupported("packed inputs and a shared past buffer are not supported")
    width, k_bias, v_bias = b.size(q, 2), None, None
    if bias is not None:  # keys and values that come with their heads split have theirs added
        q = b.onto("add", q, b.slice(bias, 0, 0, width))
        k_bias = b.slice(bias, 0, width, b.mul(width, 2))
        v_bias = b.slice(bias, 0, b.mul(width, 2), None)
    k, v = split_heads(b, k, heads, k_bias), split_heads(b, v, heads, v_bias)
    past: Value | int = 0
    if past_key is not None and past_value is not None:
        k, v, past = b.concat([past_key, k], 2), b.concat([past_value, v], 2), b.size(past_key, 2)
    return [_attend(b, node, split_heads(b, q, heads), k, v, mask, score_bias, past), k, v]


@op(
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
    domain=MICROSOFT,
    limits="the statistics",
)
def skip_layer_normalization(b: NodeBuilder, node: Node) -> list[Value | None]:
    (x, skip, scale), centre = b.inputs(node, 3), node.op_type == "SkipLayerNormalization"
    shift, bias = b.optional(node, 3, 2) if centre else (None, *b.optional(node, 3, 1))
    total = b.onto("add", b.onto("add", x, bias), skip)
    normalised = b.norm(total, -1, node.attribute("epsilon", 1e-12), centre)
    return [b.onto("add", b.onto("mul", normalised, scale), shift), None, None, total]


def _look_up(b: Builder, table: Value, ids: Value) -> Value:
    """Unlike Gather, it does not count a negative id from the end."""
    return b.gather(table, b.apply("index", b.cast(ids, Type.I64), b.size(table, 0)))


def _embed(b: Builder, node: Node, operands: Sequence[Value | None]) -> list[Value]:
    ids, segment_ids, words, places, segments, scale, shift, mask, positions = operands
    assert ids and words and places
    length = b.size(ids, 1)
    positions = (
        b.reshape_to(positions, b.size(positions, 0), length) if positions else b.positions(length)
    )
    total = b.onto("add", _look_up(b, words, ids), _look_up(b, places, positions))
    if segments is not None and segment_ids is not None:
        total = b.add(total, _look_up(b, segments, b.reshape_to(segment_ids, b.shape(ids))))
    y = b.onto(
        "add", b.onto("mul", b.norm(total, -1, node.attribute("epsilon", 1e-12)), scale), shift
    )
    if mask is None:
        lengths = b.expand(constant(0, Type.I32), b.size(ids, 0))
    else:
        is_token = b.apply("equal", b.reshape_to(mask, b.shape(ids)), 1)
        lengths = b.reduce("sum", b.cast(is_token, Type.I32), [1], keepdims=0)
    return [y, lengths, total]


@op("EmbedLayerNormalization", domain=MICROSOFT, types=frozenset({Type.I32}))
def embed_layer_normalization(b: NodeBuilder, node: Node) -> list[Value]:
    node.attribute("mask_index_type")
    return _embed(b, node, b.optional(node, 0, 9))


@op("QEmbedLayerNormalization", domain=MICROSOFT, types=frozenset({Type.I32}))
def quantized_embed_layer_normalization(b: NodeBuilder, node: Node) -> list[Value]:
    """A pass moves each table's dequantize behind its gather."""
    parts = zip(*(b.optional(node, start, 5) for start in (2, 8, 13)), strict=True)
    floats = [x and scale and dequantize(b, x, scale, zero) for x, scale, zero in parts]
    return _embed(b, node, [*b.optional(node, 0, 2), *floats, *b.optional(node, 7, 1), None])
