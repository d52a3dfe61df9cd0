"""One buffer, bound as a state and as its update, with more than one partition."""

import graphlib

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from onnxruntime_ep_onednn.graph import Graph, Node, Tensor
from onnxruntime_ep_onednn.partition import partition
from onnxruntime_ep_onednn.states import protect_states
from tests.support import (
    assert_close,
    build_model,
    i64,
    left_to_cpu,
    normal,
    open_cpu_session,
    open_session,
    partitions,
    report,
)

FEED = {"x": normal(4, 8), "h": normal(4, 8)}
WEIGHTS = {"w": normal(8, 8), "v": normal(8, 3), "s": i64(4, 8)}
CUT = "a = MatMul(x, w)  k = Sin(a)  j = MatMul(k, w) "  # Sin and Cos stay on the CPU provider


def open_cut(body, claim="auto"):
    model = build_model(body, FEED, WEIGHTS, outputs=["y", "next"], static=True)
    options = {
        "exclude_ops": ",".join(op for op in ("Sin", "Cos", "Reshape") if op in body),
        "claim": claim,
    }
    return model, open_session(model, options, optimise=False)


def run_in_place(session):
    state, binding = FEED["h"].copy(), session.io_binding()
    binding.bind_cpu_input("x", FEED["x"])
    binding.bind_input("h", "cpu", 0, np.float32, state.shape, state.ctypes.data)
    binding.bind_output("y")
    binding.bind_output("next", "cpu", 0, np.float32, state.shape, state.ctypes.data)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


# The nodes, and the op types in each partition. The CPU provider starts with the last leaf.
CASES = {
    "update last": (CUT + "y = Add(j, h)  next = Sub(h, a)", ["MatMul", "Add MatMul Sub"]),
    "update first": (CUT + "next = Sub(h, a)  y = Add(j, h)", ["MatMul", "Add MatMul Sub"]),
    "chain": (
        CUT + "t = Mul(h, a)  next = Tanh(t)  y = Add(j, h)",
        ["MatMul Mul", "Add MatMul Tanh"],
    ),
    "update that ignores the state": (
        CUT + "next = Tanh(a)  y = Add(j, h)",
        ["MatMul", "Add MatMul Tanh"],
    ),
    "update that is read": (
        CUT + "next = Sub(h, a)  u = Neg(next)  t = Add(j, h)  y = Mul(t, u)",
        ["MatMul", "Add MatMul Mul Neg Sub"],
    ),
    "update that the CPU provider reads": (
        CUT + "next = Sub(h, a)  u = Cos(next)  t = Add(j, h)  y = Mul(t, u)",
        ["MatMul", "Add MatMul Sub", "Mul"],
    ),
    "heavy update": (
        "a = MatMul(x, w)  next = MatMul(a, w)  k = Sin(a)  j = MatMul(k, w)  y = Add(j, h)",
        ["MatMul", "Add MatMul MatMul"],
    ),
    "reader on the CPU provider that a partition waits for": (
        "a = MatMul(x, w)  next = Tanh(a)  k = Sin(a)  c = Cos(h)  j = MatMul(k, w)  y = Add(j, c)",
        ["MatMul", "Add MatMul Tanh"],
    ),
    "view on the CPU provider": (
        CUT + "next = Tanh(a)  r = Reshape(h, s)  y = Add(j, r)",
        ["MatMul", "Add MatMul Tanh"],
    ),
    "last reader on the CPU provider": (
        "a = MatMul(x, w)  next = Sub(h, a)  y = Cos(h)",
        ["MatMul"],
    ),
}


def test_a_weight_that_only_a_body_reads_is_no_state():
    body = """y = MatMul(x, narrow)
        z = If(c) <then_branch = yes () => (float[?,?] p) { p = MatMul(x, v) },
                   else_branch = no () => (float[?,?] q) { q = Neg(x) }>"""
    feed = {"x": normal(3, 8), "c": np.array(True)}
    model = build_model(body, feed, {"narrow": normal(8, 5), "v": normal(8, 5)}, static=True)
    nodes = report(model)["nodes"]
    assert [bool(node["partition"]) for node in nodes if node["name"] == "y"] == [True]


@pytest.mark.parametrize("claim", ["auto", "all"])
@pytest.mark.parametrize(("body", "groups"), CASES.values(), ids=CASES)
def test_readers_see_the_old_state(body, groups, claim):
    model, session = open_cut(body, claim)
    assert_close(run_in_place(session), open_cpu_session(model).run(None, FEED))
    assert sorted(" ".join(sorted(group)) for group in partitions(session)) == sorted(groups)


def test_a_last_reader_in_a_group_with_no_heavy_op():
    model, session = open_cut("a = MatMul(x, w)  next = Sub(h, a)  k = Sin(a)  y = Add(k, h)")
    assert_close(run_in_place(session), open_cpu_session(model).run(None, FEED))
    assert (partitions(session), left_to_cpu(session)) == ([["MatMul"]], {"Sub", "Sin", "Add"})


def test_an_output_of_another_shape_stays_where_it_is():
    _, session = open_cut(CUT + "next = MatMul(a, v)  y = Add(j, h)")
    assert sorted(map(sorted, partitions(session))) == [["Add", "MatMul"], ["MatMul", "MatMul"]]


def graph_from(sources, outputs):
    """Node i reads the nodes sources[i], where -1 is the state."""
    nodes = [
        Node(at, "", "Op", "", 1, tuple(f"v{source}" for source in read), (f"v{at}",))
        for at, read in enumerate(sources)
    ]
    tensors = {f"v{at}": Tensor(1, [8]) for at in range(-1, len(nodes))}
    return Graph(nodes, tensors, outputs=tuple(f"v{at}" for at in outputs))


@st.composite
def graphs(draw):
    count = draw(st.integers(1, 20))
    sources = [draw(st.lists(st.integers(-1, at - 1), max_size=3)) for at in range(count)]
    supported = draw(st.lists(st.booleans(), min_size=count, max_size=count))
    return sources, supported, draw(st.sets(st.integers(0, count - 1)))


@settings(max_examples=500, derandomize=True, deadline=None)
@given(graphs())
@example(([[-1], [-1], [0], [-1], [3], [-1, 4]], [False, True, True, True, False, True], {2, 3}))
def test_a_writers_partition_holds_or_waits_for_each_earlier_reader(drawn):
    sources, supported, outputs = drawn
    graph = graph_from(sources, outputs)
    before = partition(graph.nodes, supported)
    groups, declined, _ = protect_states(graph, range(len(sources)), before, set())
    members = sorted([*declined, *(at for group in groups for at in group)])
    assert members == [at for at, taken in enumerate(supported) if taken]

    unit = list(range(len(sources)))
    for group in groups:
        for at in group:
            unit[at] = group[0]
    needs = {own: set() for own in unit}
    for at, read in enumerate(sources):
        needs[unit[at]] |= {unit[source] for source in read if source >= 0} - {unit[at]}
    for own in graphlib.TopologicalSorter(needs).static_order():  # raises for a cycle
        needs[own] = needs[own].union({own}, *(needs[other] for other in needs[own]))
    for writer in outputs.intersection(members).difference(declined):
        assert {unit[at] for at in range(writer) if -1 in sources[at]} <= needs[unit[writer]]


def test_a_deep_chain_of_writers_and_readers_needs_no_recursion():
    count = 50_000
    graph = graph_from([[-1, at - 1] for at in range(count)], range(count))
    groups = partition(graph.nodes, [at % 2 == 0 for at in range(count)])
    assert protect_states(graph, range(count), groups, set())[:2] == (groups, [])
