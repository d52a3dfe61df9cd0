"""A weight is held once, and a table that is only gathered is not even read in whole."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxruntime_ep_onednn import _native
from tests.codes import BFLOAT16, n_bit_weights
from tests.support import (
    assert_close,
    assert_matches_cpu,
    assert_runs_on,
    build_model,
    i64,
    instructions,
    integers,
    measures_memory,
    normal,
    open_claimed,
    open_cpu_session,
    open_session,
    resident_mb,
    run,
)

HALVES = {"float16": np.float16, "bfloat16": BFLOAT16}
each_half = pytest.mark.parametrize("dtype", HALVES)

SIDE = 2048  # a square of floats takes 16 MB
X, ROWS = {"x": normal(1, SIDE)}, {"i": i64(1, -2)}
BRANCHES = """y = If(c) <then_branch = yes () => (float[?,?] t) { t = MatMul(x, w) },
    else_branch = no () => (float[?,?] e) { n = Neg(x)  e = MatMul(n, w) }>"""
TIED = "g = Gather(w, i)  {}  t = Transpose(w)  y = MatMul(h, t)"
# Each has its nodes, its feeds and the op types that stay on the CPU provider.
SHARING = {
    "branches": (BRANCHES, [X | {"c": c} for c in (True, False)], {"If"}),
    "partitions": ("a = MatMul(x, w)  h = Hardmax(a)  y = MatMul(h, w)", X, {"Hardmax"}),
    "transposed uses": (
        "a = Gemm<transB=1>(x, w)  b = Gemm<transB=1>(a, w)  t = Transpose(w)  y = MatMul(b, t)",
        X,
        (),
    ),
    "a tied embedding": (TIED.format("h = Tanh(g)"), ROWS, ()),
    "the same across partitions": (TIED.format("h = Hardmax(g)"), ROWS, {"Hardmax"}),
    "a table that is not transposed": ("g = Gather(w, i)  y = MatMul(g, w)", ROWS, ()),
}


def with_external_data(model, folder):
    path = Path(folder, "model.onnx")
    onnx.save(
        onnx.load_from_string(model),
        path,
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )
    return path


def held_mb(model, feeds, sessions=1, **settings):
    run(open_claimed(build_model("y = MatMul(x, x)", {"x": normal(2, 2)})), {"x": normal(2, 2)})
    before = resident_mb()
    opened = [open_claimed(model, **settings) for _ in range(sessions)]
    for feed in feeds if isinstance(feeds, list) else [feeds]:
        run(opened[-1], feed)
    return resident_mb() - before


def held_when_shared(name, sessions=1):
    body, feeds, on_cpu = SHARING[name]
    Path("model.onnx").write_bytes(build_model(body, feeds, {"w": normal(SIDE, SIDE)}))
    return held_mb("model.onnx", feeds, sessions, on_cpu=on_cpu)


@measures_memory
@pytest.mark.parametrize("name", SHARING)
def test_a_weight_is_held_once(name, alone):
    assert alone(held_when_shared, name) < 24


def held_when_equal():
    w = normal(SIDE, SIDE)
    model = build_model("a = MatMul(x, w)  y = MatMul(a, v)", X, {"w": w, "v": w})
    Path("model.onnx").write_bytes(model)
    return held_mb("model.onnx", X)


@measures_memory
def test_so_are_equal_weights_with_different_names(alone):
    assert alone(held_when_equal) < 24


@measures_memory
def test_sessions_of_one_model_share_its_weights(alone):
    assert alone(held_when_shared, "transposed uses", 3) < 24


def test_weights_that_differ_only_in_their_last_element_are_not_confused():
    w = normal(64, 300)
    v = w.copy()
    v[-1, -1] += 100
    assert_matches_cpu("a = MatMul(x, w)  b = MatMul(x, v)", {"x": normal(2, 64)}, {"w": w, "v": v})


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int8])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(70, 131), (300, 1)])
def test_rows_and_columns_are_gathered_from_a_packed_weight(shape, axis, dtype):
    draw = normal if dtype is np.float32 else lambda *sizes: integers(dtype, *sizes)
    last = shape[axis] - 1
    feed = {"x": draw(2, shape[0]), "i": np.int64([[0, last], [-1, last // 2]])}
    body = (
        f"y = MatMul{'' if dtype is np.float32 else 'Integer'}(x, w)  g = Gather<axis={axis}>(w, i)"
    )
    session = assert_matches_cpu(body, feed, {"w": draw(*shape)})
    with pytest.raises(Exception, match="out of range"):
        run(session, feed | {"i": np.int64([[last + 1]])})


def held_for_a_table(dtype, external):
    body = "g = Gather(table, i)  y = MatMul(g, w)"
    model = build_model(
        body, ROWS, {"table": np.ones((2**25 // 64, 64), dtype), "w": np.ones((64, 4), dtype)}
    )
    Path("model.onnx").write_bytes(model)
    path = with_external_data(model, ".") if external else "model.onnx"
    del model
    return held_mb(path, ROWS)


@measures_memory
@pytest.mark.parametrize(
    ("dtype", "external", "most"),
    [("float32", True, 12), ("float16", True, 12), ("float16", False, 76)],
)
def test_a_table_keeps_its_type_and_stays_on_disk(dtype, external, most, alone):
    assert alone(held_for_a_table, dtype, external) < most


def test_an_unaligned_table_in_external_data(tmp_path):
    weights = {"odd": integers(np.uint8, 3), "table": normal(3000, 33)}
    body = (
        "g = Gather(table, i)  s = Shape(i)  h = Gather(table, s)  y = Add(g, h)  z = Add(odd, b)"
    )
    feed = ROWS | {"b": np.uint8(1)}
    model = build_model(body, feed, weights)
    expected = run(open_cpu_session(model), feed)
    assert_close(run(open_claimed(with_external_data(model, tmp_path)), feed), expected)


@pytest.mark.parametrize("side", [8, 300])
def test_a_body_reads_an_outer_weight_from_external_data(side, tmp_path):
    x, w = normal(2, side), normal(side, side)
    folder = tmp_path / "modèle à part"
    folder.mkdir()
    path = with_external_data(build_model(BRANCHES, {"x": x, "c": True}, {"w": w}), folder)
    session = open_claimed(path, on_cpu={"If"})
    assert_close(run(session, {"x": x, "c": False}), [-x @ w])


def test_missing_external_data_is_an_error_that_names_the_file(tmp_path):
    feed = {"x": normal(2, 300), "c": True}
    path = with_external_data(build_model(BRANCHES, feed, {"w": normal(300, 300)}), tmp_path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(Exception, match=r"weights\.bin"):
        open_session(path)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_only_the_gathered_rows_of_a_table_are_dequantised(axis):
    sizes = () if axis is None else ((90, 70)[axis],)
    weights = {
        "table": integers(np.uint8, 90, 70),
        "s": normal(*sizes),
        "z": integers(np.uint8, *sizes),
    }
    body = f"d = DequantizeLinear<axis={axis or 0}>(table, s, z)  y = Gather(d, i)"
    feed = {"i": np.int64([[3, -1, 3]])}
    assert_matches_cpu(body, feed, weights)
    kinds = [one["kind"] for one in instructions(build_model(body, feed, weights))]
    assert kinds.index("gather") < kinds.index("dequantize")


def exact_in(dtype, *shape):
    return normal(*shape).astype(HALVES[dtype]).astype(np.float32)


def held_when_exact(name, dtype):
    body, feeds, on_cpu = SHARING[name]
    Path("model.onnx").write_bytes(build_model(body, feeds, {"w": exact_in(dtype, SIDE, SIDE)}))
    return held_mb("model.onnx", feeds, on_cpu=on_cpu)


@measures_memory
@each_half
@pytest.mark.parametrize("name", ["partitions", "a tied embedding"])
def test_floats_that_are_exact_in_16_bits_take_half_the_memory(name, dtype, alone):
    assert alone(held_when_exact, name, dtype) < 14


@each_half
@pytest.mark.parametrize("kernel", ["streamed", "widened"])
@pytest.mark.parametrize("shape", [(1700, 75), (20, 1000), (1100, 16)])
def test_holding_them_so_loses_nothing(shape, kernel, dtype):
    w = exact_in(dtype, *shape)
    w[0, :3] = np.finfo(np.float16).smallest_subnormal, -0.0, 60000 // 256 * 256
    feeds = [
        {"x": np.eye(shape[0], dtype=np.float32)[np.arange(rows) * 7 % shape[0]]}
        for rows in (1, 5, 50, 300)
    ]
    _native.force_kernel(kernel)
    try:
        assert_runs_on(kernel, lambda x: x @ w, "y = MatMul(x, w)", feeds, {"w": w}, tolerance=0)
    finally:
        _native.force_kernel("")


@each_half
@pytest.mark.parametrize("differs", [False, True])
def test_a_table_is_read_from_a_narrow_weight_only_if_it_is_the_same(differs, dtype):
    w = exact_in(dtype, 200, 100)
    table = w.T.copy()
    table[-1, -1] *= 1 + differs * 2.0**-20
    session = open_claimed(
        build_model(
            "g = Gather(table, i) y = MatMul(g, w)",
            ROWS,
            {"w": w, "table": table},
            outputs=["g", "y"],
        )
    )
    assert_close(run(session, {"i": i64(0, 99)})[:1], [table[[0, 99]]], 0)


def held_when_only_gathered(dtype):
    model = build_model("y = Gather(w, i)", ROWS, {"w": exact_in(dtype, SIDE, SIDE)})
    Path("model.onnx").write_bytes(model)
    return held_mb("model.onnx", ROWS)


@measures_memory
@each_half
def test_so_does_a_table_that_is_only_gathered(dtype, alone):
    assert alone(held_when_only_gathered, dtype) < 14


@each_half
@pytest.mark.parametrize("shape", [(1100, 65), (17, 5000)])
def test_the_rows_of_such_a_table_are_exact(shape, dtype):
    w = exact_in(dtype, *shape)
    session = open_claimed(build_model("y = Gather(w, i)", ROWS, {"w": w}))
    assert_close(run(session, {"i": i64(0, -1)}), [w[[0, -1]]], 0)


def held_when_coded():
    operands, _ = n_bit_weights(SIDE, 8 * SIDE)
    operands["flat"] = operands["w"].reshape(8 * SIDE, -1)
    body = f"""e = com.microsoft.GatherBlockQuantized<block_size=32>(flat, i, s)
        y = com.microsoft.MatMulNBits<K={SIDE}, N={8 * SIDE}, block_size=32, accuracy_level=4>
            (e, w, s)"""
    Path("model.onnx").write_bytes(build_model(body, ROWS, operands))
    del operands
    return held_mb("model.onnx", ROWS)


@measures_memory
def test_a_quantised_embedding_and_head_are_held_once_as_codes(alone):
    """The codes take 16 MB, and the scales 4."""
    assert alone(held_when_coded) < 28
