"""Bad input raises an error that explains itself, and the session works afterwards."""

import re

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_onednn
from tests.support import assert_close, assert_matches_cpu, f32, i64, integers, normal, run
from tests.two_partitions import BAD_FEED, MODEL, assert_runs_right

M, IMAGE = normal(3, 4), normal(1, 3, 5, 5)
HEADS, BYTES = normal(1, 2, 3, 4), integers(np.uint8, 4, 4)
LSTM = {"x": normal(2, 1, 4), "w": normal(1, 12, 4), "r": normal(1, 12, 3)}
# A node, a good feed, what spoils it, and something that the error must quote.
CASES = [
    ("Add(a, b)", {"a": M, "b": M}, {"b": normal(3, 5)}, "[3, 5]"),
    ("Where(c, a, a)", {"c": M > 0, "a": M}, {"c": M.T > 0}, "[4, 3]"),
    ("MatMul(a, b)", {"a": M, "b": M.T}, {"b": normal(5, 3)}, "[5, 3]"),
    (
        "MatMul(a, b)",
        {"a": normal(2, 3, 3), "b": normal(2, 3, 3)},
        {"b": normal(5, 3, 3)},
        "[5, 3, 3]",
    ),
    ("Gemm(a, b, c)", {"a": M, "b": M.T, "c": normal(3)}, {"c": normal(7)}, "[7]"),
    (
        "Conv(x, w)",
        {"x": IMAGE, "w": normal(2, 3, 3, 3)},
        {"x": normal(1, 4, 5, 5)},
        "[1, 4, 5, 5]",
    ),
    (
        "Conv(x, w)",
        {"x": IMAGE, "w": normal(2, 3, 3, 3)},
        {"x": normal(1, 3, 1, 5)},
        "[1, 3, 1, 5]",
    ),
    ("Conv(x, w, b)", {"x": IMAGE, "w": normal(2, 3, 3, 3), "b": normal(2)}, {"b": normal(7)}, "7"),
    (
        "ConvTranspose(x, w)",
        {"x": IMAGE, "w": normal(3, 2, 1, 1)},
        {"x": normal(1, 4, 5, 5)},
        "[1, 4, 5, 5]",
    ),
    ("LayerNormalization(x, s)", {"x": M, "s": normal(4)}, {"s": normal(7)}, "[7]"),
    ("InstanceNormalization(x, s, s)", {"x": IMAGE, "s": normal(3)}, {"s": normal(7)}, "7"),
    ("Attention(q, k, k)", {"q": HEADS, "k": HEADS}, {"k": normal(1, 2, 3, 7)}, "7"),
    ("LSTM<hidden_size=3>(x, w, r)", LSTM, {"x": normal(2, 1, 7)}, "7"),
    (
        'LSTM<hidden_size=3>(x, w, r, "", n)',
        LSTM | {"n": np.int32([2])},
        {"n": np.int32([77])},
        "77",
    ),
    ("MatMulInteger(a, b)", {"a": BYTES, "b": BYTES}, {"b": BYTES[:3]}, "[3, 4]"),
    ("Reshape(x, s)", {"x": M, "s": i64(4, 3)}, {"s": i64(5, 5)}, "[5, 5]"),
    ("Reshape(x, s)", {"x": M, "s": i64(4, 3)}, {"s": i64(-1, -1)}, "-1"),
    ("Reshape(x, s)", {"x": M, "s": i64(4, 3)}, {"s": i64(2**62 + 3, 4)}, str(2**62 + 3)),
    ("Expand(x, s)", {"x": M, "s": i64(3, 1)}, {"s": i64(3, 7)}, "[3, 7]"),
    ("Squeeze(x, a)", {"x": IMAGE, "a": i64(0)}, {"a": i64(1)}, "[1, 3, 5, 5]"),
    ("Unsqueeze(x, a)", {"x": M, "a": i64(0)}, {"a": i64(77)}, "77"),
    ("Unsqueeze(x, a)", {"x": M, "a": i64(0, 1)}, {"a": i64(1, 1)}, "1"),
    ("Slice(x, s, s, s, d)", {"x": M, "s": i64(1), "d": i64(1)}, {"d": i64(0)}, "step"),
    ("Slice(x, s, e)", {"x": M, "s": i64(1), "e": i64(2)}, {"e": i64(2, 2)}, ""),
    ("Split(x, s)", {"x": M, "s": i64(3)}, {"s": i64(77)}, "77"),
    ("Concat<axis=0>(a, b)", {"a": M, "b": M}, {"b": normal(3, 5)}, "[3, 5]"),
    ("Gather(x, i)", {"x": M, "i": i64(-3, 2)}, {"i": i64(0, 3)}, "3"),
    ("Gather(x, i)", {"x": M, "i": i64(0)}, {"i": i64(-4)}, "-4"),
    ("Gather(x, i)", {"x": M, "i": i64(0)}, {"i": i64(2**40)}, str(2**40)),
    ("Gather(x, i)", {"x": M, "i": i64(0)}, {"x": normal(0, 4)}, "0"),
    ("GatherElements(x, i)", {"x": M, "i": i64(0)[None]}, {"i": i64(77)[None]}, "77"),
    ("GatherElements(x, i)", {"x": M, "i": i64(0)[None]}, {"i": i64(*[0] * 7)[None]}, "7"),
    ("GatherND(x, i)", {"x": M, "i": i64(0, 1)}, {"i": i64(0, 77)}, "77"),
    ("ScatterND(x, i, u)", {"x": M, "i": i64(0), "u": M[0]}, {"i": i64(77)}, "77"),
    ("ScatterND(x, i, u)", {"x": M, "i": i64(0), "u": M[0]}, {"u": normal(7)}, "[7]"),
    ("Pad(x, p)", {"x": M, "p": i64(0, 1, 0, 1)}, {"p": i64(1, 1, 1)}, ""),
    ("Pad(x, p)", {"x": M, "p": i64(0, 1, 0, 1)}, {"p": i64(0, 2**63 - 1, 0, 2**63 - 1)}, ""),
    ('Pad<mode="edge">(x, p)', {"x": M, "p": i64(1, 0, 0, 0)}, {"x": normal(0, 4)}, ""),
    ("Tile(x, r)", {"x": M, "r": i64(1, 2)}, {"r": i64(1, -7)}, "-"),
    ("Tile(x, r)", {"x": M, "r": i64(1, 2)}, {"r": i64(2**62, 2**62)}, ""),
    ("ReduceSum(x, a)", {"x": M, "a": i64(1)}, {"a": i64(77)}, "77"),
    ("CumSum(x, a)", {"x": M, "a": np.int64(1)}, {"a": np.int64(77)}, "77"),
    ("ArgMax(x)", {"x": M}, {"x": normal(0, 4)}, ""),
    ("ConstantOfShape(s)", {"s": i64(2, 2)}, {"s": i64(2, -7)}, "-7"),
    ("ConstantOfShape(s)", {"s": i64(2, 2)}, {"s": i64(2**32, 2**32)}, ""),
    ("ConstantOfShape(s)", {"s": i64(2, 2)}, {"s": i64(2**24, 2**24)}, ""),
    ("Range(a, b, d)", dict(zip("abd", i64(0, 5, 1), strict=True)), {"d": np.int64(0)}, ""),
    ("Range(a, b, d)", dict(zip("abd", f32(0, 5, 1), strict=True)), {"b": np.float32("inf")}, ""),
    ('Resize(x, "", s)', {"x": IMAGE, "s": f32(1, 1, 2, 2)}, {"s": f32(1, 1, -2, 2)}, ""),
    ('Resize(x, "", s)', {"x": IMAGE, "s": f32(1, 1, 2, 2)}, {"s": f32(1, 1, 1e30, np.nan)}, ""),
    ("DepthToSpace<blocksize=2>(x)", {"x": normal(1, 4, 2, 2)}, {"x": normal(1, 7, 2, 2)}, "7"),
]


@pytest.mark.parametrize(
    ("call", "good", "spoilt", "quoted"), CASES, ids=[case[0] for case in CASES]
)
def test_the_error_names_the_partition_the_node_and_the_cause(call, good, spoilt, quoted):
    session = assert_matches_cpu(f"[culprit] y = {call}", good, opset=23)
    before = run(session, good)
    op = re.match(r"\w+", call)[0]
    cause = rf"OneDnn_[0-9a-f]+_0: node 'culprit' \({op}\): .*{re.escape(quoted)}"
    for _ in range(2):
        with pytest.raises(Exception, match=cause):
            run(session, good | spoilt)
    assert_close(run(session, good), before, tolerance=0)


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_never_traps(dtype, op):
    """ONNX defines no result here, so an error will do as well as a number."""
    good = {"a": dtype([7, 8]), "b": dtype([2, 3])}
    session = assert_matches_cpu(f"[culprit] y = {op}(a, b)", good)
    before = run(session, good)
    try:
        run(session, {"a": dtype([np.iinfo(dtype).min, 1]), "b": dtype([-1, 0])})
    except Exception as error:
        assert "culprit" in str(error)
    assert_close(run(session, good), before)


def test_an_index_out_of_range_deep_in_a_threaded_kernel():
    good = {"i": np.zeros(100_000, np.int64)}
    session = assert_matches_cpu("y = Gather(w, i)", good, {"w": normal(10, 8)}, threads=3)
    good["i"][77_777] = 10
    with pytest.raises(Exception, match=r"node 'y' \(Gather\)"):
        run(session, good)


def test_the_node_inside_a_fusion_is_the_one_named():
    good = {"x": normal(2, 4), "r": normal(2, 5)}
    body = "[dense] m = MatMul(x, w)  [act] a = Relu(m)  [residual] y = Add(a, r)"
    session = assert_matches_cpu(body, good, {"w": normal(4, 5)})
    for spoilt, name in [({"r": normal(3, 5)}, "residual"), ({"x": normal(2, 3)}, "dense")]:
        with pytest.raises(Exception, match=f"node '{name}'"):
            run(session, good | spoilt)


def test_bad_input_does_not_push_a_session_with_fallback_onto_the_cpu_provider():
    session = ort.InferenceSession(MODEL, providers=[onnxruntime_ep_onednn.register()])
    with pytest.raises(Exception, match=r"'shift' \(Add\).*\[1, 16, 4, 4\].*\[3\]"):
        run(session, BAD_FEED)
    assert_runs_right(session)
