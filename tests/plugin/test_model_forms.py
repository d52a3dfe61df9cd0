"""Control flow, functions, and the ways in which weights reach a session."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxruntime_ep_onednn
from tests.support import (
    assert_close,
    assert_matches_cpu,
    build_model,
    left_to_cpu,
    normal,
    open_claimed,
    open_cpu_session,
    open_session,
    report,
    run,
    session_options,
)

X, W = normal(3, 40), normal(40, 40) / 6
LINEAR = build_model("m = MatMul(x, w)  y = Relu(m)", {"x": X}, {"w": W})
BRANCHES = """a = Tanh(x)
    y = If(c) <then_branch = yes () => (float[?,?] t) { m = MatMul(a, w)  t = Relu(m) },
               else_branch = no () => (float[?,?] e) { m = MatMul(x, w)  e = Sub(m, a) }>"""


def test_if_reads_values_and_weights_from_the_outer_scope():
    feeds = [{"x": normal(rows, 40), "c": c} for rows in (3, 1) for c in (True, False)]
    assert_matches_cpu(BRANCHES, feeds, {"w": W}, on_cpu={"If"})


def test_each_body_has_a_partition_of_its_own():
    found = report(build_model(BRANCHES, {"x": X, "c": True}, {"w": W}))["partitions"]
    assert len({partition["graph"] for partition in found}) == 3
    assert len({partition["name"] for partition in found}) == 3


def test_a_loop_whose_state_grows():
    assert_matches_cpu(
        """y, sums = Loop(n, "", x) <body = step (int64 i, bool go, float[?,40] state)
            => (bool again, float[?,40] longer, float total) {
                again = Identity(go)  m = MatMul(state, w)  f = Cast<to=1>(i)  t = Add(m, f)
                longer = Concat<axis=0>(state, t)  total = ReduceMax<keepdims=0>(t) }>""",
        [{"x": X, "n": np.int64(n)} for n in (4, 1)],
        {"w": W},
        on_cpu={"Loop"},
    )


def test_scan():
    assert_matches_cpu(
        """last, all = Scan(start, x) <num_scan_inputs=1, body = step (float[40] h, float[40] row)
            => (float[40] next, float[40] copy) {
                m = MatMul(h, w)  a = Add(m, row)  next = Tanh(a)  copy = Neg(next) }>""",
        {"x": X, "start": normal(40)},
        {"w": W},
        on_cpu={"Scan"},
    )


def test_a_branch_inside_a_loop():
    assert_matches_cpu(
        """y = Loop(n, "", x) <body = step (int64 i, bool go, float[?,?] s)
            => (bool again, float[?,?] next) {
                again = Identity(go)  early = Less(i, two)
                next = If(early) <then_branch = yes () => (float[?,?] t) { t = MatMul(s, w) },
                    else_branch = no () => (float[?,?] e) { m = MatMul(x, w)  e = Sub(s, m) }>
            }>""",
        {"x": X, "n": np.int64(4)},
        {"w": W, "two": np.int64(2)},
        on_cpu={"Loop", "If"},
    )


def test_a_body_inside_an_op_that_is_inlined_later():
    model = build_model(
        """rows = SplitToSequence(x)
        mapped = SequenceMap(rows) <body = each (float[1,40] r) => (float[1,40] m) {
            m = MatMul(r, w) }>
        y = ConcatFromSequence<axis=0>(mapped)""",
        {"x": X},
        {"w": W},
    )
    assert_close(run(open_session(model), {"x": X}), [X @ W])


@pytest.mark.parametrize("optimise", [False, True])
def test_nested_local_functions(optimise):
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21, "local": 1]>
        g (float[N,40] x) => (float[N,40] y) { a = local.Layer<slope=0.1>(x, w)
                                               y = local.Layer<slope=0.7>(a, w) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Layer <slope> (x, w) => (y) { m = local.Product(x, w)
                                      y = LeakyRelu<alpha: float = @slope>(m) }
        <domain: "local", opset_import: ["": 21]>
        Product (x, w) => (y) { y = MatMul(x, w) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    model = model.SerializeToString()
    expected = open_cpu_session(model).run(None, {"x": X})
    assert_close(run(open_claimed(model, optimise=optimise), {"x": X}), expected)


def test_weights_in_external_data(tmp_path):
    path = tmp_path / "modèle à part" / "model.onnx"
    path.parent.mkdir()
    model = onnx.load_from_string(LINEAR)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    assert_close(run(open_claimed(path), {"x": X}), [np.maximum(X @ W, 0)])


def test_weights_in_constant_nodes():
    assert_matches_cpu(
        """w = Constant<value=float[2,2] {1, 2, 3, 4}>()  s = Constant<value_ints=[-1, 2]>()
        r = Reshape(x, s)  y = MatMul(r, w)""",
        {"x": X},
    )


def test_an_initializer_that_the_caller_may_override():
    model = onnx.load_from_string(LINEAR)
    model.graph.input.append(
        onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, W.shape)
    )
    session, other = open_claimed(model.SerializeToString()), normal(40, 40)
    for feed, w in [({}, W), ({"w": other}, other), ({}, W)]:
        assert_close(run(session, {"x": X} | feed), [np.maximum(X @ w, 0)])


def test_an_initializer_replaced_through_the_session_options():
    other, settings = normal(40, 40), session_options()
    replacement = ort.OrtValue.ortvalue_from_numpy(other)
    settings.add_initializer("w", replacement)
    providers = [onnxruntime_ep_onednn.register()]
    session = ort.InferenceSession(LINEAR, settings, providers, enable_fallback=0)
    assert "MatMul" in left_to_cpu(session)  # a plugin cannot read the replacement
    assert_close(run(session, {"x": X}), [np.maximum(X @ other, 0)])


def test_a_weight_shared_with_the_cpu_provider_and_between_partitions():
    assert_matches_cpu(
        "a = MatMul(x, w)  h = Hardmax(a)  d = Sub(w, h)  y = MatMul(d, w)",
        {"x": normal(40, 40)},
        {"w": W},
        options={"exclude_ops": "Sub"},
        on_cpu={"Hardmax", "Sub"},
    )


def test_an_input_of_unknown_rank():
    model = onnx.load_from_string(LINEAR)
    model.graph.input[0].type.tensor_type.ClearField("shape")
    session = open_claimed(model.SerializeToString())
    for x in (normal(40), normal(2, 3, 40), X):
        assert_close(run(session, {"x": x}), [np.maximum(x @ W, 0)])


def test_a_model_that_lies_about_its_symbolic_dimensions():
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]>
        g (float[N,N] a, float[N,N] b) => (float[N,N] y) { m = MatMul(a, b)  y = Add(m, b) }"""
    )
    a, b = normal(5, 1), normal(1, 7)
    assert_close(run(open_claimed(model.SerializeToString()), {"a": a, "b": b}), [a @ b + b])
