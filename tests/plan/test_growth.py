"""A cache's length stays out of the plans."""

import ctypes
import mmap

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from onnxruntime_ep_onednn import _native
from tests.decoding import OUTPUTS, group_query_attention, run_in_place, step
from tests.language import LAYERS, PASTS, first_feed, language_model, next_feed
from tests.support import (
    assert_close,
    assert_matches_cpu,
    build_model,
    i64,
    instructions,
    measures_memory,
    normal,
    open_claimed,
    open_cpu_session,
    partitions,
    resident_mb,
    run,
)

each_style = pytest.mark.parametrize("style", ["builder", "optimum"])


def planned_by(call):
    before = _native.planned_instructions()
    return call(), _native.planned_instructions() - before


@each_style
@pytest.mark.parametrize("prompts", [[[3, 1, 4, 1, 5]], [[9] * 150, [2] * 150]], ids=["one", "two"])
@pytest.mark.parametrize("fusion", [0, 1])
def test_decoding_gives_the_cpu_providers_results(style, prompts, fusion):
    model, feed = language_model(style), first_feed(prompts)
    ours, cpu = open_claimed(model, {"enable_fusion": fusion}), open_cpu_session(model)
    assert len(partitions(ours)) == 1
    for _ in range(4):
        assert_close(run(ours, feed), expected := run(cpu, feed))
        feed = next_feed(feed, expected)


@pytest.mark.parametrize(("style", "most"), [("builder", 6), ("optimum", 16)])
def test_a_new_length_plans_only_the_prologue(style, most):
    model, feed = language_model(style), first_feed([3, 1, 4])
    session, counts = open_claimed(model), []
    for _ in range(5):
        results, count = planned_by(lambda: run(session, feed))  # noqa: B023
        feed, counts = next_feed(feed, results), [*counts, count]
    assert min(counts[:2]) > most >= max(counts[2:])
    kinds = [one["kind"] for one in instructions(model)]
    assert sum(kind.endswith("_attention") for kind in kinds) == LAYERS


def growth_over_many_tokens(style):
    session, feed = open_claimed(language_model(style)), first_feed([3, 1, 4])
    for count in range(3000):
        if count == 300:
            before = resident_mb()
        feed = next_feed(feed, session.run(None, feed))
    return resident_mb() - before


@measures_memory
@each_style
def test_memory_does_not_grow_beyond_the_cache(style, alone):
    """The cache comes to 1.5 MB, and ONNX Runtime's arena holds a few."""
    assert alone(growth_over_many_tokens, style) < 16


def test_an_empty_past_of_other_sizes_is_planned_exactly():
    """Concat ignores a part that has nothing in it."""
    model, feed = language_model("optimum"), first_feed([3, 1, 4])
    odd = feed | {name: normal(1, 1, 0, 1) for name in PASTS}
    session, expected = open_claimed(model), run(open_cpu_session(model), feed)
    for given in (odd, feed, odd):
        assert_close(run(session, given), expected)


def test_pasts_that_do_not_fit_are_named():
    session, feed = open_claimed(language_model("optimum")), first_feed([3, 1, 4])
    feed = next_feed(feed, run(session, feed))
    for name, shape, message in [
        (PASTS[3], (1, 2, 2, 16), "differ in length"),
        (PASTS[2], (1, 2, 3, 8), "cannot join"),
    ]:
        with pytest.raises(InvalidArgument, match=f"node '.*{message}"):
            run(session, feed | {name: normal(*shape)})
    run(session, feed)


def test_a_present_that_another_node_reads():
    feeds = [step((length,), 1, length - 1) for length in (5, 6, 70)]
    body = group_query_attention(feeds[0], num_heads=6, kv_num_heads=2) + "m = Neg(present_k)"
    assert_matches_cpu(body, feeds, outputs=[*OUTPUTS, "m"])


def test_a_length_that_comes_of_a_product():
    feeds = [step((length,), 1, length - 1) for length in (5, 70)]
    body = "p = MatMul(f, unit) last = Cast<to=6>(p)" + group_query_attention(
        feeds[0], num_heads=6, kv_num_heads=2
    )
    for feed in feeds:
        feed["f"] = feed.pop("last").astype(np.float32)
    assert_matches_cpu(body, feeds, {"unit": np.ones((1, 1), np.float32)}, outputs=OUTPUTS)


def test_a_layer_that_reads_an_earlier_ones_present_needs_no_new_plan():
    feeds = [step((length,), 1, length - 1) | {"none": normal(1, 0, 32)} for length in (5, 6, 70)]
    first = group_query_attention(feeds[0], num_heads=6, kv_num_heads=2)
    second = """z, again_k, again_v = com.microsoft.GroupQueryAttention<num_heads=6, kv_num_heads=2>
        (y, none, none, present_k, present_v, last, total)"""
    outputs = ["z", "present_k", "present_v", "again_k", "again_v"]
    session = assert_matches_cpu(first + second, feeds, outputs=outputs)
    assert planned_by(lambda: run(session, feeds[0] | step((9,), 1, 8)))[1] == 0


def with_unreadable_end(rows, readable):
    """A cache of one head, whose rows from `readable` on cannot be touched."""
    memory = mmap.mmap(-1, rows * mmap.PAGESIZE // 16)
    cache = np.frombuffer(memory, np.float32).reshape(1, 1, rows, -1)
    cache[:] = normal(*cache.shape)
    start, size = cache[0, 0, readable:].ctypes.data, cache[0, 0, readable:].nbytes
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), ctypes.c_size_t(size), 0) == 0
    return cache


STANDARD = """present_k = {} present_v = {}
    y = Attention(q4, present_k, present_v, "", "", "", lengths)"""
IN_PLACE = {
    "GroupQueryAttention": group_query_attention(step((1,), 1, 0), num_heads=1, kv_num_heads=1),
    "TensorScatter": STANDARD.format(
        "TensorScatter(past_k, k4, at)", "TensorScatter(past_v, v4, at)"
    ),
    "ScatterND": STANDARD.format("ScatterND(past_k, place, k)", "ScatterND(past_v, place, v)"),
}


def error_of_the_new_row(op):
    size = mmap.PAGESIZE // 64
    feed = step((100,), 1, 0, heads=1, kv_heads=1, size=size)
    feed |= {f"{name}4": feed[name][None] for name in "qkv"}
    feed |= {"at": i64(99), "lengths": i64(100), "place": i64(0, 0, 99)[None, None]}
    feed |= {name: with_unreadable_end(4096, 112) for name in ("past_k", "past_v")}
    y = run_in_place(open_claimed(build_model(IN_PLACE[op], feed, outputs=OUTPUTS, opset=24)), feed)
    assert np.isfinite(y).all()
    return np.abs(feed["past_v"][0, 0, 99] - feed["v"][0, 0]).max()


@pytest.mark.parametrize("op", IN_PLACE)
def test_the_end_of_a_shared_cache_is_never_touched(op, alone):
    assert alone(error_of_the_new_row, op) == 0
