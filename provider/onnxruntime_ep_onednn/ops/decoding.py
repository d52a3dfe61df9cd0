"""The ops that onnxruntime-genai's model builder writes round a cache of keys and values."""

from __future__ import annotations

import numpy as np

from ..builder import Unsupported
from ..graph import Node
from ..program import Type, Value, constant
from .attention import merge_heads, split_heads
from .registry import MICROSOFT, NodeBuilder, choice, op, require_default

CAUSAL_LIMITS = "more than one axis; channels last; windows of states; fed weights"
# GroupQueryAttention's inputs from the twelfth on.
UNSUPPORTED_INPUTS = ("k_scale", "v_scale", "q_norm_weight", "k_norm_weight", "query_seqlens")


def _decline_rare_forms(b: NodeBuilder, node: Node) -> None:
    for name, given in zip(UNSUPPORTED_INPUTS, node.inputs[12:], strict=False):
        if given:
            raise Unsupported(f"input {name} is not supported")
    require_default(node, qk_output=0, k_quant_type="NONE", v_quant_type="NONE")
    for name in ("kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"):
        node.attribute(name)  # which only those inputs use
    caches = filter(None, (*node.inputs[3:5], *node.outputs[1:3]))
    if any(b.type_of(name) is not b.type_of(node.inputs[0]) for name in caches):
        raise Unsupported("a cache of another type than the queries is not supported")


def _heads(b: NodeBuilder, node: Node) -> list[Value]:
    """Q, K and V, which may come packed in one tensor."""
    q, k, v = b.optional(node, 0, 3)
    heads, kv_heads = node.attribute("num_heads"), node.attribute("kv_num_heads")
    if q is None or (k is None) != (v is None) or min(heads, kv_heads) <= 0:
        raise Unsupported("its inputs or its numbers of heads are invalid")
    if k and v:
        return [split_heads(b, q, heads), split_heads(b, k, kv_heads), split_heads(b, v, kv_heads)]
    return b.split(split_heads(b, q, heads + 2 * kv_heads), 1, [heads, kv_heads, kv_heads])


@op(
    "GroupQueryAttention",
    domain=MICROSOFT,
    limits="quantised caches; norms of Q and K; `query_seqlens`; the scores",
)
def group_query_attention(b: NodeBuilder, node: Node) -> list[Value]:
    _decline_rare_forms(b, node)
    q, k, v = _heads(b, node)
    past_k, past_v, last_rows, total, cos, sin, positions, bias, sinks = b.optional(node, 3, 9)
    window, is_windowed = (
        node.attribute("local_window_size", -1),
        node.attribute("sliding_window_cache", 0),
    )
    causal = node.attribute("causal", 1)
    if not node.attribute("do_rotary", 0):
        cos = sin = positions = None
    elif cos is None or sin is None:
        raise Unsupported("do_rotary needs both tables")
    if last_rows is None or total is None or (past_k is None) != (past_v is None):
        raise Unsupported("an input is missing")
    if (is_windowed and (window <= 0 or past_k is None)) or (not causal and window != -1):
        raise Unsupported(f"local_window_size={window} does not suit its other attributes")
    if node.attribute("smooth_softmax", 0) == 1 and sinks is None:
        sinks = constant(np.zeros(node.attribute("num_heads"), np.float32))
    cache = b.type_of(node.inputs[0])  # in which alone it can be written in place
    pasts = [past and b.cast(past, cache) for past in (past_k, past_v)]
    lengths = [b.cast(value, Type.I64) for value in (last_rows, total)]
    y, *presents = b.emit_many(
        "windowed_attention" if is_windowed else "cached_attention",
        [q, k, v, *pasts, *lengths, cos, sin, positions, bias, sinks],
        [Value(Type.F32, 4), Value(cache, 4), Value(cache, 4)],
        scale=node.attribute("scale"),
        causal=causal,
        window=window,
        softcap=node.attribute("softcap"),
        interleaved=node.attribute("rotary_interleaved"),
    )
    return [merge_heads(b, y), *map(b.widen, presents)]


@op("RotaryEmbedding", domain=MICROSOFT, limits="`is_packed_batching`; a `scale`")
def rotary_embedding(b: NodeBuilder, node: Node) -> Value:
    require_default(node, is_packed_batching=0, scale=1.0)
    x, *others = b.inputs(node)
    width = node.attribute("rotary_embedding_dim", 0)
    if width % 2:
        raise Unsupported(f"rotary_embedding_dim={width} is not supported")
    return b.emit(
        "rotate",
        x,
        *others,
        rank=x.rank,
        heads=node.attribute("num_heads"),
        pairs=width // 2,
        interleaved=node.attribute("interleaved"),
    )


@op("CausalConvWithState", domain=MICROSOFT, limits=CAUSAL_LIMITS)
def causal_convolution(b: NodeBuilder, node: Node) -> list[Value]:
    (x, filters), (bias, past) = b.inputs(node, 2), b.optional(node, 2, 2)
    require_default(node, ndim=1, channels_last=0, state_window=0, state_channels_last=-1)
    require_default(
        node, state_length=0, state_update_capacity=0, input_channels=0, input_channel_offset=0
    )
    shape, dilation = b.graph.tensors[node.inputs[1]].shape or [], node.attribute("dilation", 1)
    if b.graph.tensors[node.inputs[1]].data is None or len(shape) != 3 or min(*shape, dilation) < 1:
        raise Unsupported("its weights must be a constant of three axes")
    kept = (shape[2] - 1) * dilation
    state = b.join(b.shape(x, 0, 2), kept)
    past = b.reshape(past, state, allowzero=1) if past else b.expand(constant(0, Type.F32), state)
    joined = b.concat([past, x], 2)
    y = b.product("conv", joined, filters, rank=3, group=shape[0], dilations=(dilation,))
    y = b.onto("add", y, bias and b.align(bias, y, 1))
    if choice(node, "activation", "none", "silu", "swish") != "none":
        y = b.apply("swish", y, alpha=1.0)
    return [y, b.slice(joined, 2, b.size(x, 2), None)]
