"""GroupQueryAttention in NumPy, and a session that is given one buffer as past and present."""

import numpy as np
import onnxruntime as ort

from tests.support import node, normal

INPUTS = [
    "q",
    "k",
    "v",
    "past_k",
    "past_v",
    "last",
    "total",
    "cos",
    "sin",
    "positions",
    "bias",
    "sinks",
]
OUTPUTS = ["y", "present_k", "present_v"]
ALIASES = {"present_k": "past_k", "present_v": "past_v"}


def group_query_attention(given, **attributes):
    """The node, with whichever of its inputs are among the names that are given."""
    names = ", ".join(name if name in given else '""' for name in INPUTS)
    return node("com.microsoft.GroupQueryAttention", names, ", ".join(OUTPUTS), **attributes)


def tables(positions, pairs):
    angles = np.arange(positions)[:, None] * 100.0 ** -(np.arange(pairs) / pairs)
    return {"cos": np.cos(angles).astype(np.float32), "sin": np.sin(angles).astype(np.float32)}


def step(lengths, queries, rows, heads=6, kv_heads=2, size=16):
    """A feed for sequences of these lengths, with the new tokens, and a cache of so many rows."""
    batch = len(lengths)
    feed = {"q": normal(batch, queries, heads * size)}
    feed |= {name: normal(batch, queries, kv_heads * size) for name in "kv"}
    feed |= {name: normal(batch, kv_heads, rows, size) for name in ALIASES.values()}
    return feed | {"last": np.int32(lengths) - 1, "total": np.int32(max(lengths))}


def rotated(x, cos, sin, interleaved=False):
    pairs, y = cos.shape[-1], x.copy()
    real, imaginary = (
        (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2))
        if interleaved
        else (slice(0, pairs), slice(pairs, 2 * pairs))
    )
    y[..., real] = x[..., real] * cos - x[..., imaginary] * sin
    y[..., imaginary] = x[..., real] * sin + x[..., imaginary] * cos
    return y


def attended(q, k, v, seen, bias=0, sinks=-np.inf, scale=None, softcap=0):
    """For one of the batch, with operands of [heads, length, size]."""
    k, v = (np.repeat(one.astype(float), len(q) // len(k), 0) for one in (k, v))
    scores = q @ k.swapaxes(1, 2) * (scale or q.shape[-1] ** -0.5)
    scores = np.tanh(scores / softcap) * softcap if softcap else scores
    weights = np.exp(np.where(seen, scores + bias, -np.inf))
    total = weights.sum(-1, keepdims=True) + np.exp(np.reshape(sinks, (-1, 1, 1)))
    return weights / np.where(total, total, 1) @ v


def reference(feed, num_heads, kv_num_heads, **attributes):
    """The three outputs, for a cache that is not windowed."""
    if "k" not in feed:
        edges = np.array([num_heads, num_heads + kv_num_heads]) * feed["q"].shape[2]
        parts = np.split(feed["q"], edges // (num_heads + 2 * kv_num_heads), 2)
        feed = feed | dict(zip("qkv", parts, strict=True))
    batch, queries, width = feed["q"].shape
    size, total = width // num_heads, int(feed["total"])
    rows = max(total, feed["past_k"].shape[2] if "past_k" in feed else 0)
    presents = np.zeros((2, batch, kv_num_heads, rows, size), feed["q"].dtype)
    y = np.zeros((batch, queries, num_heads, size), feed["q"].dtype)
    for at, last in enumerate(feed["last"]):
        q, k, v = (
            feed[n][at].reshape(queries, -1, size).swapaxes(0, 1).astype(np.float32) for n in "qkv"
        )
        first = 0 if total == queries else last + 1 - queries
        places = np.arange(first, first + queries)
        if attributes.get("do_rotary"):
            given = feed.get("positions")
            turns = (
                places
                if given is None
                else given.flat[0] + places
                if total == queries
                else given[at]
            )
            turn = feed["cos"][turns], feed["sin"][turns], attributes.get("rotary_interleaved")
            q, k = rotated(q, *turn), rotated(k, *turn)
        for present, name, new in zip(presents, ALIASES.values(), (k, v), strict=True):
            present[at, :, :first] = feed[name][at, :, :first] if first else 0
            present[at, :, first : first + queries] = new
        keys = np.arange(last + 1)
        newest = places[:, None] if attributes.get("causal", 1) else last
        window = attributes.get("local_window_size", -1)
        seen = (keys <= newest) & (keys > newest - window if window >= 0 else True)
        bias = feed["bias"][at % len(feed["bias"]), ..., : last + 1] if "bias" in feed else 0
        sinks = feed.get("sinks", 0 if attributes.get("smooth_softmax") else -np.inf)
        limits = {name: attributes[name] for name in ("scale", "softcap") if name in attributes}
        y[at] = attended(q, *presents[:, at, :, : last + 1], seen, bias, sinks, **limits).swapaxes(
            0, 1
        )
    return [y.reshape(batch, queries, width), *presents]


def run_in_place(session, feed, aliases=ALIASES):
    """Runs with each of these outputs bound to its input's own array. Returns the first output."""
    binding = session.io_binding()
    values = {name: ort.OrtValue.ortvalue_from_numpy(np.asarray(x)) for name, x in feed.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        if output.name in aliases:
            binding.bind_ortvalue_output(output.name, values[aliases[output.name]])
        else:
            binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0].numpy()
