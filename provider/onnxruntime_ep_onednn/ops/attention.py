"""ONNX's Attention and RotaryEmbedding, as plain instructions that a pass fuses again."""

from __future__ import annotations

import math

from ..builder import Builder, Unsupported
from ..graph import Node
from ..program import Type, Value, constant
from .registry import NodeBuilder, known_rank, op


def split_heads(b: Builder, x: Value, heads: int) -> Value:
    """[batch, length, heads * size] as [batch, heads, length, size]."""
    split = b.reshape_to(x, b.shape(x, 0, 2), heads, b.div(b.size(x, 2), heads))
    return b.transpose(split, (0, 2, 1, 3))


def merge_heads(b: Builder, x: Value) -> Value:
    x = b.transpose(x, (0, 2, 1, 3))
    return b.reshape_to(x, b.shape(x, 0, 2), b.mul(b.size(x, 2), b.size(x, 3)))


def scaled_scores(b: Builder, q: Value, k: Value, scale: float | None) -> Value:
    scores = b.matmul(q, b.transpose(k, (0, 1, 3, 2)))
    if scale:
        return b.scale(scores, scale)
    return b.div(scores, b.apply("sqrt", b.cast(b.size(q, 3), Type.F32)))


def distances(b: Builder, q: Value, k: Value, past: Value | int) -> Value:
    """How far each key lies ahead of each query, of which the first is at position `past`."""
    queries = b.add(b.unsqueeze(b.positions(b.size(q, 2)), [1]), past)
    return b.sub(b.positions(b.size(k, 2)), queries)


def _repeat_heads(b: Builder, x: Value, q: Value) -> Value:
    times = b.div(b.size(q, 1), b.size(x, 1))
    repeated = b.expand(b.unsqueeze(x, [2]), b.join(times, 1, 1))
    result = b.reshape_to(repeated, b.size(x, 0), b.size(q, 1), b.shape(x, 2))
    result.rank = 4
    return result


def _bias(b: NodeBuilder, node: Node, q: Value, k: Value) -> Value | None:
    """All that is added to the scores."""
    mask, past_key, _, lengths = b.optional(node, 3, 4)
    if mask is not None:
        if mask.type not in (Type.BOOL, Type.F32):
            raise Unsupported(f"a mask of {mask.type!s} is not supported")
        mask = b.where(mask, 0, -math.inf) if mask.type is Type.BOOL else mask
        pads = b.join(0, b.apply("max", b.sub(b.size(k, 2), b.size(mask, -1)), 0))
        mask = b.emit(
            "pad", mask, pads, constant(-math.inf, Type.F32), b.integers([-1]), mode="constant"
        )

    allowed = []
    past: Value | int = 0 if past_key is None else b.size(past_key, 2)
    if lengths is not None:
        lengths = b.reshape(lengths, [-1, 1, 1, 1])
        allowed.append(b.apply("less", b.positions(b.size(k, 2)), lengths))
        past = b.sub(lengths, b.size(q, 2)) if past_key is None else past
    behind, ahead = node.attribute("left_window_size", -1), node.attribute("right_window_size", -1)
    ahead = 0 if node.attribute("is_causal", 0) else ahead
    if ahead >= 0:
        allowed.append(b.apply("less_equal", distances(b, q, k, past), ahead))
    if behind >= 0:
        allowed.append(b.apply("less_equal", -behind, distances(b, q, k, past)))
    for condition in allowed:
        mask = b.where(condition, 0 if mask is None else mask, -math.inf)
    return mask


@op("Attention", limits="inputs of unknown rank; integer masks")
def attention(b: NodeBuilder, node: Node) -> list[Value]:
    (q, k, v), (past_key, past_value) = b.inputs(node, 3), b.optional(node, 4, 2)
    q_heads, kv_heads = node.attribute("q_num_heads"), node.attribute("kv_num_heads")
    merged = known_rank(q) == 3
    if merged and not (q_heads and kv_heads):
        raise Unsupported("the numbers of heads are missing")
    if merged:
        q, k, v = (
            split_heads(b, q, q_heads),
            split_heads(b, k, kv_heads),
            split_heads(b, v, kv_heads),
        )
    if past_key is not None and past_value is not None:
        k, v = b.concat([past_key, k], 2), b.concat([past_value, v], 2)

    stages = [scaled_scores(b, q, _repeat_heads(b, k, q), node.attribute("scale"))]
    cap = node.attribute("softcap", 0.0)
    stages.append(b.scale(b.apply("tanh", b.div(stages[-1], cap)), cap) if cap > 0 else stages[-1])
    stages.append(b.onto("add", stages[-1], _bias(b, node, q, k)))
    node.attribute("softmax_precision")  # always f32
    weights = b.emit("softmax", stages[-1], rank=4, axis=-1)
    stages.append(b.where(b.apply("is_nan", weights), 0, weights))  # a query with no key gives 0
    y = b.matmul(stages[-1], _repeat_heads(b, v, q))
    return [
        merge_heads(b, y) if merged else y,
        k,
        v,
        stages[node.attribute("qk_matmul_output_mode", 0)],
    ]


@op("RotaryEmbedding", limits="an input of unknown rank")
def rotary_embedding(b: NodeBuilder, node: Node) -> Value:
    (x, cos, sin), (positions,) = b.inputs(node, 3), b.optional(node, 3, 1)
    heads, merged = node.attribute("num_heads", 0), known_rank(x) == 3
    if merged and not heads:
        raise Unsupported("num_heads is missing")
    x = split_heads(b, x, heads) if merged else x
    if positions is not None:
        cos, sin = b.gather(cos, positions), b.gather(sin, positions)
    cos, sin = b.unsqueeze(cos, [1]), b.unsqueeze(sin, [1])

    width = node.attribute("rotary_embedding_dim", 0)
    turned = b.slice(x, 3, 0, width) if width else x
    interleaved = node.attribute("interleaved", 0)
    if interleaved:
        pairs = b.reshape_to(turned, b.shape(x, 0, 3), b.div(b.size(turned, 3), 2), 2)
        cos, sin = b.unsqueeze(cos, [4]), b.unsqueeze(sin, [4])
    first, second = b.split(pairs if interleaved else turned, -1, 2)
    real = b.sub(b.onto("mul", first, cos), b.onto("mul", second, sin))
    imaginary = b.add(b.onto("mul", first, sin), b.onto("mul", second, cos))
    y = b.reshape_to(b.concat([real, imaginary], -1), b.shape(turned))
    y = b.concat([y, b.slice(x, 3, width, None)], 3) if width else y
    return merge_heads(b, y) if merged else y
