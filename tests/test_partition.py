import graphlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxruntime_ep_onednn.graph import Node
from onnxruntime_ep_onednn.partition import partition
from tests import support


def nodes_from(sources, implicit=False):
    """Node i reads the outputs of the nodes sources[i]."""
    made = []
    for index, read in enumerate(sources):
        names = tuple(f"v{source}" for source in read)
        inputs, outer = ((), names) if implicit else (names, ())
        made.append(Node(index, "", "Op", "", 1, inputs, (f"v{index}",), outer))
    return made


@st.composite
def graphs(draw):
    count = draw(st.integers(1, 30))
    sources = [draw(st.lists(st.integers(0, i - 1), max_size=3)) if i else [] for i in range(count)]
    return sources, draw(st.lists(st.booleans(), min_size=count, max_size=count))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(graphs(), st.booleans(), st.randoms())
def test_groups_hold_each_supported_node_once_and_form_no_cycle(graph, implicit, random):
    sources, supported = graph
    nodes = nodes_from(sources, implicit)
    for node in nodes:
        node.op_type = random.choice(["Op", "DequantizeLinear"])
    random.shuffle(nodes)
    groups = partition(nodes, [supported[node.index] for node in nodes])

    members = [nodes[at].index for group in groups for at in group]
    assert sorted(members) == [i for i, taken in enumerate(supported) if taken]
    # With each group as one node, a group that is not convex is a cycle too.
    owner = {nodes[at].index: f"group{n}" for n, group in enumerate(groups) for at in group}
    merged = graphlib.TopologicalSorter()
    for index, read in enumerate(sources):
        own = owner.get(index, index)
        merged.add(own, *({owner.get(source, source) for source in read} - {own}))
    merged.prepare()


def test_a_declined_node_on_a_side_path_splits_the_group():
    assert partition(nodes_from([[], [0], [0, 1]]), [True, False, True]) == [[0], [2]]


def test_declined_nodes_that_only_feed_or_follow_do_not():
    nodes = nodes_from([[], [], [0, 1], [2], [2]])
    assert partition(nodes, [True, False, True, False, True]) == [[0, 2, 4]]


@pytest.mark.parametrize("claim", ["auto", "all"])
def test_products_after_a_declined_node_still_run_on_integers(claim):
    body = """
        w = DequantizeLinear(codes, s)  v = DequantizeLinear(others, s)  t = Transpose(v)
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  m = MatMul(d, w)
        mq = QuantizeLinear(m, s, z)  md = DequantizeLinear(mq, s, z)
        skip = DequantizeLinear(mq, s, z)
        r = Softmax(md)  rq = QuantizeLinear(r, s, z)  rd = DequantizeLinear(rq, s, z)
        p = MatMul(rd, t)  y = Add(p, skip)"""
    codes, others = (support.integers(np.int8, 8, 8, low=-9, high=9) for _ in range(2))
    weights = {"codes": codes, "others": others, "s": np.float32(2**-5), "z": np.uint8(128)}
    model = support.build_model(body, {"x": support.normal(3, 8)}, weights)
    report = support.report(model, options={"claim": claim, "exclude_ops": "Softmax"})
    steps = [one for partition in report["partitions"] for one in partition["instructions"]]
    assert ["i8[8, 8]" in one["text"] for one in steps if one["kind"] == "matmul"] == [True, True]
    declined = {node["name"] for node in report["nodes"] if node["reason"]}
    assert declined == ({"md", "r", "rq"} if claim == "auto" else {"r"})
    assert "skip" not in report["partitions"][0]["outputs"]


def test_a_deep_chain_needs_no_recursion():
    count = 50_000
    nodes = nodes_from([[i - 1] if i else [] for i in range(count)])
    assert partition(nodes, [True] * count) == [list(range(count))]


def test_what_leads_up_to_an_early_declined_node_is_left_if_that_saves_a_partition():
    body = "a = MatMul(x, w)  n = Neg(x)  h = Hardmax(n)  s = Add(a, h)  y = MatMul(s, w)"
    model = support.build_model(body, {"x": support.normal(2, 4)}, {"w": support.normal(4, 4)})
    session = support.open_session(model, optimise=False)
    assert len(support.partitions(session)) == 1
    assert support.left_to_cpu(session) == {"Neg", "Hardmax"}
