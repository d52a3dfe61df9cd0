"""Tokens a second from a language model, beside the CPU provider and the memory's limit."""

import statistics
from collections.abc import Callable, Container
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from benchmarks.engines import CPU, OURS
from benchmarks.processor import memory_bandwidth
from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.arrays import Array, Feed
from onnxruntime_ep_onednn.tools.errors import ToolError
from onnxruntime_ep_onednn.tools.speed.timing import Spread, speedup, time_in_turns

PROMPT, CONTEXTS = 256, (128, 1024)
SPAN = 32  # a sequence starts again after so many tokens, so that its length stays near the context
PAST, PRESENT = "past_key_values.", "present."
# Rounding activations to int8 is chaotic over a whole model, so this catches only gross errors.
LEAST_CORRELATION = 0.99


@dataclass(frozen=True)
class Rate:
    tokens_a_second: dict[str, float]  # by engine
    speedup: Spread
    share_of_limit: float | None  # ours, of what reading the weights and the cache once allows


@dataclass(frozen=True)
class Decoding:
    model: str
    cache: str
    bandwidth: float  # bytes a second
    prompt: Rate
    by_context: dict[int, Rate]


class Sequence:
    """Appends tokens to a cache, which it feeds back or else binds as both past and present."""

    def __init__(self, session: ort.InferenceSession, cache: Feed, in_place: bool) -> None:
        self._session, self._first, self.cache = session, cache, cache
        self._start = self._length = next(iter(cache.values())).shape[2]
        self._inputs = {value.name for value in session.get_inputs()}
        self._binding = session.io_binding() if in_place else None
        self._buffers = []
        if self._binding is None:
            return
        for name, past in cache.items():
            room = [(0, 0), (0, 0), (0, SPAN), (0, 0)]
            self._buffers.append(buffer := ort.OrtValue.ortvalue_from_numpy(np.pad(past, room)))
            self._binding.bind_ortvalue_input(name, buffer)
            self._binding.bind_ortvalue_output(name.replace(PAST, PRESENT), buffer)

    def append(self, tokens: Array) -> Array:
        """Returns the logits."""
        if self._length + len(tokens) > self._start + SPAN:
            self._length, self.cache = self._start, self._first
        self._length += len(tokens)
        feed = _token_feed(tokens, self._length, self._inputs)
        if self._binding is None:
            presents = [name.replace(PAST, PRESENT) for name in self.cache]
            logits, *cache = self._session.run(["logits", *presents], feed | self.cache)
            self.cache = dict(zip(self.cache, cache, strict=True))
            return np.asarray(logits)
        for name, array in feed.items():
            self._binding.bind_cpu_input(name, array)
        logits = np.empty((1, len(tokens), self._session.get_outputs()[0].shape[-1]), np.float32)
        self._binding.bind_ortvalue_output("logits", ort.OrtValue.ortvalue_from_numpy(logits))
        self._session.run_with_iobinding(self._binding)
        return logits


def _tokens_and_empty_cache(folder: Path) -> tuple[Array, Feed]:
    with np.load(folder / "inputs.npz") as saved:
        return saved["tokens"], {name: saved[name] for name in saved if name.startswith(PAST)}


def _token_feed(tokens: Array, length: int, inputs: Container[str]) -> Feed:
    """`length` counts the new tokens too."""
    known = {
        "input_ids": tokens,
        "position_ids": np.arange(length - len(tokens), length),
        "attention_mask": np.ones(length, np.int64),
    }
    return {name: array[None] for name, array in known.items() if name in inputs}


def first_token(folder: Path) -> Feed:
    tokens, empty = _tokens_and_empty_cache(folder)
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    return _token_feed(tokens[:1], 1, {value.name for value in graph.input}) | empty


def measure_decoding(folder: Path, threads: int, turns: int) -> Decoding:
    model, (tokens, empty) = folder / "model.onnx", _tokens_and_empty_cache(folder)
    graph = onnx.load(model).graph
    in_place = any(node.op_type == "GroupQueryAttention" for node in graph.node)
    weight_bytes = _weight_bytes(graph)
    del graph
    opened = {
        OURS: sessions.open_onednn(model, sessions.session_options(threads), {}),
        CPU: sessions.open_cpu(model, sessions.session_options(threads)),
    }

    def race(cache: Feed, added: Array, in_place: bool, least_seconds: float | None = None) -> Rate:
        def call(session: ort.InferenceSession) -> Callable[[], Array]:
            sequence = Sequence(session, cache, in_place)
            return lambda: sequence.append(added)

        return _rate(
            {name: call(session) for name, session in opened.items()},
            len(added),
            turns,
            least_seconds,
        )

    by_context = {}
    for context in CONTEXTS:
        filled = Sequence(opened[CPU], empty, in_place=False)
        filled.append(tokens[: context - SPAN // 2])
        cache_bytes = sum(array.nbytes for array in filled.cache.values())
        least = (weight_bytes + cache_bytes * (1 if in_place else 2)) / memory_bandwidth(threads)
        by_context[context] = race(filled.cache, tokens[context : context + 1], in_place, least)
    prompt = race(empty, tokens[:PROMPT], in_place=False)
    return Decoding(
        folder.name,
        "in place" if in_place else "fed back",
        memory_bandwidth(threads),
        prompt,
        by_context,
    )


def _rate(
    calls: dict[str, Callable[[], Array]], tokens: int, turns: int, least_seconds: float | None
) -> Rate:
    correlation = np.corrcoef(calls[OURS]().ravel(), calls[CPU]().ravel())[0, 1]
    if not correlation >= LEAST_CORRELATION:
        raise ToolError(f"wrong results: the logits have a correlation of {correlation:.3f}")
    seconds = time_in_turns(calls, turns)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    return Rate(
        {name: tokens / median for name, median in medians.items()},
        speedup(seconds[OURS], seconds[CPU]),
        least_seconds and least_seconds / medians[OURS],
    )


def _weight_bytes(graph: onnx.GraphProto) -> int:
    """Of the products' weights, with floats in the fewest bits that lose nothing."""
    read = {name for node in graph.node if node.op_type.startswith("MatMul") for name in node.input}
    arrays = (
        onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name in read
    )
    return sum(array.nbytes // (2 if _fits_16_bits(array) else 1) for array in arrays)


def _fits_16_bits(array: Array) -> bool:
    if array.dtype != np.float32:
        return False
    return not (array.view(np.uint32) & 0xFFFF).any() or np.array_equal(
        array.astype(np.float16), array
    )
