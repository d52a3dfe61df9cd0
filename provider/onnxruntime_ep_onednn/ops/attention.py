"""ONNX's Attention and RotaryEmbedding, as plain instructions that a pass fuses again."""

from __future__ import annotations

import math

from ..builder import Builder, Unsupported
from ..graph import Node
from ..program import Type, Value, constant
from .registry import NodeBuilder, op

LOWEST_F32 = -3.4028234663852886e38


def split_heads(b: Builder, x: Value, heads: int, bias: Value | None = None) -> Value:
    """[batch, length, heads * size] plus the bias, as [batch, heads, length, size].

    An x that has four axes already stays as it is.
    """
    return b.emit("split_heads", x, *filter(None, [bias]), rank=4, heads=heads)


def merge_heads(b: Builder, x: Value, like: Value | None = None) -> Value:
    """Unless `like` has four axes."""
    return (
        b.emit("merge_heads", x, like, rank=like.rank) if like else b.emit("merge_heads", x, rank=3)
    )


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


def _bias(b: NodeBuilder, node: Node, q: Value, k: Value, past: Value | int) -> Value | None:
    """All that is added to the scores."""
    (mask,) = b.optional(node, 3, 1)
    if mask is not None:
        if mask.type not in (Type.BOOL, Type.F32):
            raise Unsupported(f"a mask of {mask.type!s} is not supported")
        mask = b.where(mask, 0, -math.inf) if mask.type is Type.BOOL else mask
        pads = b.join(0, b.apply("max", b.sub(b.size(k, 2), b.size(mask, -1)), 0))
        mask = b.emit(
            "pad", mask, pads, constant(-math.inf, Type.F32), b.integers([-1]), mode="constant"
        )

    allowed = []
    behind, ahead = node.attribute("left_window_size", -1), node.attribute("right_window_size", -1)
    ahead = 0 if node.attribute("is_causal", 0) else ahead
    if ahead >= 0:
        allowed.append(b.apply("less_equal", distances(b, q, k, past), ahead))
    if behind >= 0:
        allowed.append(b.apply("less_equal", -behind, distances(b, q, k, past)))
    for condition in allowed:
        mask = b.where(condition, 0 if mask is None else mask, -math.inf)
    return mask


def _is_older(node: Node) -> bool:
    return node.version < 25


def _hiding_bias(node: Node) -> float:
    return LOWEST_F32 if _is_older(node) else -math.inf


def _lengths(b: NodeBuilder, node: Node, q: Value, k: Value) -> tuple[Value | None, Value | int]:
    """The keys that are in use, if that is given, and the position of the first query."""
    past_key, _, lengths = b.optional(node, 4, 3)
    past: Value | int = 0 if past_key is None else b.size(past_key, 2)
    if lengths is None:
        return None, past
    if _is_older(node):
        lengths = b.apply("index", lengths, b.add(b.size(k, 2), 1))
    lengths = b.reshape_to(lengths, b.size(q, 0), 1, 1, 1)
    return lengths, b.sub(lengths, b.size(q, 2)) if past_key is None else past


def _masked(
    b: NodeBuilder, node: Node, scores: Value, q: Value, k: Value
) -> tuple[Value, Value | None]:
    """The masked scores, and which queries have no key, if any can have none.

    As on the CPU provider, a mask is added, so a NaN under it counts; the unused end of a cache is
    never read; and a query has no key if its mask is nowhere above the lowest float. That provider
    runs later versions by ONNX's definition, where only -inf hides a key and any length is valid.
    """
    (mask,), (lengths, past) = b.optional(node, 3, 1), _lengths(b, node, q, k)
    bias = _bias(b, node, q, k, past)
    scores = b.onto("add", scores, bias)
    if lengths is not None:
        in_use = b.apply("less", b.positions(b.size(k, 2)), lengths)
        scores, bias = b.where(in_use, scores, -math.inf), b.where(in_use, bias or 0, -math.inf)
    if bias is None or not (mask or lengths or node.attribute("left_window_size", -1) >= 0):
        return scores, None
    return scores, b.apply("less_equal", b.reduce("max", bias, [-1]), _hiding_bias(node))


def _padded(b: NodeBuilder, node: Node, q: Value, k: Value, v: Value) -> Value:
    """Attends to the rows of a cache that are in use."""
    lengths, past = _lengths(b, node, q, k)
    bias = _bias(b, node, q, k, past)
    if bias is not None and any(node.inputs[3:4]):
        bias = b.where(b.apply("less_equal", bias, _hiding_bias(node)), -math.inf, bias)
    cache = b.type_of(node.inputs[1])
    if b.type_of(node.inputs[2]) is cache:  # so that it need not be widened
        k, v = b.cast(k, cache), b.cast(v, cache)
    attributes = {"scale": node.attribute("scale"), "softcap": node.attribute("softcap")}
    return b.emit("padded_attention", q, k, v, lengths, bias, rank=4, **attributes)


@op("Attention", limits="integer masks")
def attention(b: NodeBuilder, node: Node) -> list[Value]:
    (x, k, v), (past_key, past_value) = b.inputs(node, 3), b.optional(node, 4, 2)
    q = split_heads(b, x, node.attribute("q_num_heads", 0))
    k, v = (split_heads(b, one, node.attribute("kv_num_heads", 0)) for one in (k, v))
    if past_key is not None and past_value is not None:
        k, v = b.concat([past_key, k], 2), b.concat([past_value, v], 2)
    node.attribute("softmax_precision")  # always f32
    stage = node.attribute("qk_matmul_output_mode", 0)
    if any(node.inputs[6:]) and not node.wants(3):
        return [merge_heads(b, _padded(b, node, q, k, v), like=x), k, v]

    scores = scaled_scores(b, q, _repeat_heads(b, k, q), node.attribute("scale"))
    cap = node.attribute("softcap", 0.0)
    capped = b.scale(b.apply("tanh", b.div(scores, cap)), cap) if cap > 0 else scores
    masked, has_no_key = _masked(b, node, capped, q, k)
    finite = b.where(has_no_key, 0, masked) if has_no_key else masked
    weights = b.emit("softmax", finite, rank=4, axis=-1)
    y = b.matmul(weights, _repeat_heads(b, v, q))
    if has_no_key:  # zeroing the result, not the weights, leaves the pattern that a pass fuses
        factor = b.where(has_no_key, 0, 1)
        y, weights = b.mul(y, factor), b.mul(weights, factor)
    return [merge_heads(b, y, like=x), k, v, (scores, capped, masked, weights)[stage]]


@op("RotaryEmbedding")
def rotary_embedding(b: NodeBuilder, node: Node) -> Value:
    (given, cos, sin), (positions,) = b.inputs(node, 3), b.optional(node, 3, 1)
    x = split_heads(b, given, node.attribute("num_heads", 0))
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
    return merge_heads(b, y, like=given)
