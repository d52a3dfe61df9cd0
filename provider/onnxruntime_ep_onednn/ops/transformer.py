"""The fused ops that ONNX Runtime's transformer optimiser writes."""

from __future__ import annotations

from ..builder import Builder, Unsupported
from ..graph import Node
from ..program import Type, Value, constant
from .attention import distances, merge_heads, scaled_scores, split_heads
from .quantized import dequantized_product
from .registry import BYTES, MICROSOFT, NodeBuilder, known_rank, op, require_default

LOWEST_F32 = -3.4028234663852886e38
ATTENTION_LIMITS = "rotary embedding; a shared past buffer; 4-D masks"


def _allowed_keys(b: Builder, mask: Value, q: Value, k: Value) -> Value:
    """Which keys count, shaped to broadcast to the scores."""
    rank = known_rank(mask)
    if rank in (2, 3):
        return b.unsqueeze(b.apply("less", 0, mask), [1, 2] if rank == 2 else [1])
    if rank != 1:
        raise Unsupported(f"a mask of rank {rank} is not supported")
    # Each sequence's end, then perhaps each one's start.
    batch, positions = b.size(q, 0), b.positions(b.size(k, 2))
    limits = b.concat([b.cast(mask, Type.I64), b.expand(constant(0, Type.I64), batch)], 0)
    ends, starts = b.slice(limits, 0, 0, batch), b.slice(limits, 0, batch, b.mul(batch, 2))
    before_end = b.apply("less", positions, b.reshape(ends, [-1, 1, 1, 1]))
    return b.apply(
        "and", before_end, b.apply("less_equal", b.reshape(starts, [-1, 1, 1, 1]), positions)
    )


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
    added = None if mask is None else b.where(_allowed_keys(b, mask, q, k), 0, filtered)
    if node.attribute("unidirectional", 0):
        # A lone query sees every key, however long the past.
        seen = b.apply(
            "or",
            b.apply("less_equal", distances(b, q, k, past), 0),
            b.apply("equal", b.size(q, 2), 1),
        )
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
        k.rank = v.rank = 4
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
    if k is None or v is None or known_rank(q) != 3 or known_rank(k) > 4 or any(beams):
        raise Unsupported("packed inputs and a shared past buffer are not supported")
    width = b.size(q, 2)
    if bias is not None:
        q = b.onto("add", q, b.slice(bias, 0, 0, width))
    if known_rank(k) == 3:  # otherwise they come with their heads split and their bias added
        if bias is not None:
            k = b.onto("add", k, b.slice(bias, 0, width, b.mul(width, 2)))
            v = b.onto("add", v, b.slice(bias, 0, b.mul(width, 2), None))
        k, v = split_heads(b, k, heads), split_heads(b, v, heads)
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


@op("EmbedLayerNormalization", domain=MICROSOFT, types=frozenset({Type.I32}))
def embed_layer_normalization(b: NodeBuilder, node: Node) -> list[Value]:
    ids, segment_ids, words, places, segments, scale, shift, mask, positions = b.optional(
        node, 0, 9
    )
    assert ids and words and places
    node.attribute("mask_index_type")
    total = b.add(b.gather(words, ids), b.gather(places, positions or b.positions(b.size(ids, 1))))
    if segments is not None and segment_ids is not None:
        total = b.add(total, b.gather(segments, segment_ids))
    y = b.onto(
        "add", b.onto("mul", b.norm(total, -1, node.attribute("epsilon", 1e-12)), scale), shift
    )
    if mask is None:
        lengths = b.expand(constant(0, Type.I32), b.size(ids, 0))
    else:
        lengths = b.reduce("sum", b.cast(b.apply("equal", mask, 1), Type.I32), [1], keepdims=0)
    return [y, lengths, total]
