"""Each kernel for products is forced in turn, and must be the one that ran."""

import numpy as np
import pytest

from onnxruntime_ep_onednn import _native
from tests.codes import BFLOAT16
from tests.support import (
    assert_matches_cpu,
    assert_runs_on,
    build_model,
    integers,
    normal,
    open_cpu_session,
    positive,
    run,
)

PROCESSOR = _native.processor()
REPORTED = {"onednn": r"brg.*", "streamed": "streamed", "dots": "dots"}
# Round the heights of register blocks and of primitives, and the widths of vectors and of panels.
FEW_ROWS = [1, 2, 3, 5, 6, 7, 8, 9, 13]
MANY_ROWS = [48, 49, 97, 192, 251]
SIZES = [
    (1, 1),
    (3, 17),
    (5, 16),
    (8, 700),
    (33, 8),
    (70, 40),
    (64, 64),
    (257, 130),
    (1025, 95),
    (2100, 16),
]


def rows_for(kernel):
    return MANY_ROWS if kernel == "onednn" else FEW_ROWS + MANY_ROWS[-1:]


def check(kernel, oracle, body, feeds, weights, fed=False, **settings):
    if fed:
        feeds, weights = [feed | weights for feed in feeds], {}
    assert_runs_on(REPORTED[kernel], oracle, body, feeds, weights, **settings)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(("depth", "columns"), SIZES)
@pytest.mark.parametrize("kernel", REPORTED)
def test_f32_with_a_bias_a_residual_and_a_clip(kernel, depth, columns, fed, force):
    force(kernel)
    w, b = normal(depth, columns), normal(columns)
    check(
        kernel,
        lambda x, r, **_: np.maximum(x @ w + b + np.abs(r), 0),
        "p = MatMul(x, w)  s = Add(p, b)  a = Abs(r)  t = Add(s, a)  y = Relu(t)",
        [{"x": normal(rows, depth), "r": normal(rows, columns)} for rows in rows_for(kernel)],
        {"w": w, "b": b},
        fed,
    )


@pytest.mark.parametrize(("depth", "columns"), SIZES)
@pytest.mark.parametrize("kernel", REPORTED)
def test_a_residual_that_the_result_takes_the_place_of(kernel, depth, columns, force):
    force(kernel)
    w, v = normal(depth, columns), normal(depth, columns)
    check(
        kernel,
        lambda x: (x @ w + x @ v).T.copy(),
        "a = MatMul(x, w)  b = MatMul(x, v)  s = Add(a, b)  y = Transpose(s)",
        [{"x": normal(rows, depth)} for rows in rows_for(kernel)[-2:]],
        {"w": w, "v": v},
    )


@pytest.mark.parametrize("threads", [1, 3, 64])
@pytest.mark.parametrize("kernel", REPORTED)
def test_any_number_of_threads(kernel, threads, force):
    force(kernel)
    w = normal(300, 289)
    feeds = [{"x": normal(rows, 300)} for rows in (50, 1000)]
    assert_runs_on(
        REPORTED[kernel], lambda x: x @ w, "y = MatMul(x, w)", feeds, {"w": w}, threads=threads
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(("depth", "columns"), SIZES)
@pytest.mark.parametrize("precision", ["bf16", "emulated_bf16"])
@pytest.mark.parametrize("kernel", ["onednn", "streamed"])
def test_bf16_rounds_its_operands(kernel, precision, depth, columns, fed, force):
    if precision == "bf16" and not PROCESSOR.bf16:
        pytest.skip("this processor has no bf16")
    force(kernel)
    w = normal(depth, columns)

    def rounded(x):
        return x.astype(BFLOAT16).astype(np.float32)

    feeds = [{"x": normal(rows, depth)} for rows in rows_for(kernel)[::2]]
    check(
        kernel,
        lambda x, **_: rounded(x) @ rounded(w),
        "y = MatMul(x, w)",
        feeds,
        {"w": w},
        fed,
        options={"precision": precision},
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(("depth", "columns"), SIZES)
@pytest.mark.parametrize(("left", "right"), [(np.int8, np.int8), (np.uint8, np.uint8)])
@pytest.mark.parametrize("kernel", ["onednn", "streamed"])
def test_int8_is_exact(kernel, left, right, depth, columns, fed, force):
    if kernel == "onednn" and not PROCESSOR.vnni:
        pytest.skip("without VNNI, oneDNN has no exact int8 kernel")
    force(kernel)
    w, wz, xz = integers(right, depth, columns), integers(right, columns), integers(left)
    check(
        kernel,
        lambda x, **_: (x.astype(np.int32) - xz) @ (w.astype(np.int32) - wz),
        "y = MatMulInteger(x, w, xz, wz)",
        [{"x": integers(left, rows, depth)} for rows in rows_for(kernel)[::2]],
        {"w": w, "xz": xz, "wz": wz},
        fed,
    )


@pytest.mark.parametrize(("depth", "columns"), SIZES)
@pytest.mark.parametrize("result", [np.int8, np.uint8])
@pytest.mark.parametrize("kernel", ["onednn", "streamed"])
def test_requantising_rounds_a_tie_to_even_and_saturates(kernel, result, depth, columns, force):
    """The scales are powers of two, so there are many ties, and no other rounding."""
    if kernel == "onednn" and not PROCESSOR.vnni:
        pytest.skip("without VNNI, oneDNN may have no fast int8 kernel")
    force(kernel)
    w, limits = integers(np.int8, depth, columns, low=-9, high=9), np.iinfo(result)
    ws = 2 ** np.round(np.log2(positive(columns)))
    weights = {
        "w": w,
        "ws": ws,
        "wz": np.zeros(columns, np.int8),
        "one": np.float32(1),
        "ys": np.float32(2),
        "z": result(7),
    }
    check(
        kernel,
        lambda x: np.clip(
            np.rint((x.astype(np.int32) - 7) @ w * ws / 2) + 7, limits.min, limits.max
        ).astype(result),
        "y = QLinearMatMul(x, one, z, w, ws, wz, ys, z)",
        [{"x": integers(result, rows, depth, low=0, high=14)} for rows in rows_for(kernel)[::2]],
        weights,
    )


@pytest.mark.parametrize(("kernel", "transposed"), [("streamed", 0), ("dots", 1)])
@pytest.mark.parametrize(("depth", "columns"), [(40, 1000), (1000, 40), (17, 33)])
def test_few_rows_read_a_fed_matrix_where_it_lies(kernel, transposed, depth, columns):
    w = normal(depth, columns)
    feeds = [{"x": normal(rows, depth), "w": w.T.copy() if transposed else w} for rows in (1, 4)]
    assert_runs_on(kernel, lambda x, **_: x @ w, f"y = Gemm<transB={transposed}>(x, w)", feeds)


@pytest.mark.parametrize("kernel", ["streamed", "dots"])
def test_a_stack_of_tiny_matrices(kernel, force):
    force(kernel)
    feed = {"a": normal(701, 3, 5), "b": normal(701, 5, 2)}
    check(kernel, lambda a, b: np.tanh(a @ b), "p = MatMul(a, b)  y = Tanh(p)", [feed], {})


@pytest.mark.parametrize("kernel", REPORTED)
def test_attention(kernel, force):
    force(kernel)

    def exact(q, k, v):
        weights = np.exp(q @ k)
        return weights / weights.sum(-1, keepdims=True) @ v

    feeds = [
        {"q": normal(2, 101, 9) / 3, "k": normal(2, 9, keys), "v": normal(2, keys, 21)}
        for keys in (33, 300)
    ]
    check(kernel, exact, "s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v)", feeds, {})


@pytest.mark.parametrize("precision", ["f32", "bf16"])
@pytest.mark.parametrize("kernel", ["onednn", "streamed"])
def test_an_infinity_spoils_no_other_row(kernel, precision, force):
    if precision == "bf16" and not PROCESSOR.bf16:
        pytest.skip("this processor has no bf16")
    force(kernel)
    x, w = np.ones((100, 33), np.float32), np.ones((33, 16), np.float32)
    x[1, 0] = np.inf
    check(
        kernel,
        lambda x: x.sum(1, keepdims=True) * w[:1],
        "y = MatMul(x, w)",
        [{"x": x}],
        {"w": w},
        options={"precision": precision},
    )


@pytest.mark.parametrize("rows", [1, 2, 5])
@pytest.mark.parametrize("depth", [64, 131, 517, 2051])
def test_a_few_rows_read_a_deep_panel_in_streams(depth, rows):
    w = normal(depth, 189)
    assert_runs_on(
        "streamed", lambda x: x @ w, "y = MatMul(x, w)", {"x": normal(rows, depth)}, {"w": w}
    )
    codes = integers(np.int8, depth, 189, low=-64, high=64)
    assert_runs_on(
        "streamed",
        lambda x: x.astype(np.int32) @ codes,
        "y = MatMulInteger(x, w)",
        {"x": integers(np.uint8, rows, depth)},
        {"w": codes},
        tolerance=0,
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(("rows", "columns"), [(1, 1001), (3, 200), (13, 70)])
def test_more_threads_than_panels(rows, columns, fed, imagine_threads):
    imagine_threads(64)
    feed, weights = {"x": normal(rows, 2000)}, {"w": normal(2000, columns), "b": normal(columns)}
    if fed:
        feed, weights = feed | weights, {}
    assert_matches_cpu("p = MatMul(x, w) s = Add(p, b) y = Relu(s)", feed, weights)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("columns", [5, 8, 16, 21, 40, 48, 88, 250, 4200])
@pytest.mark.parametrize("depth", range(1, 14))
def test_each_shallow_depth(depth, columns, fed):
    w = normal(depth, columns)
    feeds = [{"x": normal(rows, depth)} for rows in (1, 2, 27, 200)]
    check("streamed", lambda x, **_: x @ w, "y = MatMul(x, w)", feeds, {"w": w}, fed)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("columns", [129, 3210])
@pytest.mark.parametrize(
    ("rows", "depth"), [(2, 2), (3, 4), (4, 7), (7, 9), (9, 35), (24, 95), (100, 1024)]
)
def test_fed_columns_are_turned_as_they_are_met(rows, depth, columns, threads):
    feed = {"x": normal(rows, depth), "w": normal(columns, depth), "r": normal(rows, columns)}
    b = normal(columns)
    assert_runs_on(
        "turning",
        lambda x, w, r: np.maximum(x @ w.T + b + np.abs(r), 0),
        "a = Abs(r)  p = Gemm<transB=1>(x, w, b)  s = Add(p, a)  y = Relu(s)",
        feed,
        {"b": b},
        threads=threads,
    )


@pytest.mark.parametrize("keys", [130, 300, 513])
def test_a_few_queries_turn_their_short_keys(keys):
    feed = {"q": normal(2, 3, 7, 16), "k": normal(2, 3, keys, 16), "v": normal(2, 3, keys, 16)}
    body = "t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, v)"
    cpu = open_cpu_session(build_model(body, feed))
    assert_runs_on("turning", lambda **feed: run(cpu, feed)[0], body, feed)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("zeros", ["none", "one", "by column"])
@pytest.mark.parametrize("right", [np.int8, np.uint8])
@pytest.mark.parametrize("left", [np.int8, np.uint8])
@pytest.mark.parametrize(
    ("depth", "columns"), [(1, 9001), (3, 33), (16, 64), (37, 95), (330, 1100)]
)
def test_a_few_rows_meet_fed_bytes_where_they_lie(depth, columns, left, right, zeros, threads):
    w, xz, wz = integers(right, 2, depth, columns), integers(left), integers(right, 2, 1, columns)
    if (left, right) == (np.uint8, np.int8):
        w //= 2  # or the sums may saturate, as the CPU provider's do
    weights = {
        "xz": xz * (zeros != "none"),
        "wz": wz[0, 0, 0] if zeros == "one" else wz * (zeros != "none"),
    }
    s, b = positive(columns) / 999, normal(columns)
    feeds = [{"x": integers(left, 2, rows, depth), "w": w} for rows in (1, 2, 3, 4, 7, 8)]

    def sums(x, w):
        return (x.astype(np.int32) - weights["xz"]) @ (w.astype(np.int32) - weights["wz"])

    def scaled(x, w):
        return np.maximum(sums(x, w).astype(np.float32) * s + b, 0)

    body = "y = MatMulInteger(x, w, xz, wz)"
    assert_runs_on("plain_bytes", sums, body, feeds, weights, tolerance=0, threads=threads)
    body = (
        "p = MatMulInteger(x, w, xz, wz) f = Cast<to=1>(p) m = Mul(f, s) t = Add(m, b) y = Relu(t)"
    )
    assert_runs_on("plain_bytes", scaled, body, feeds, weights | {"s": s, "b": b}, threads=threads)


@pytest.mark.parametrize("zeros", [(), (1100,)], ids=str)
@pytest.mark.parametrize("depth", [1, 4, 5, 11, 16, 17, 24, 27, 32, 33])
@pytest.mark.parametrize("left", [np.int8, np.uint8])
def test_shallow_bytes_are_exact_and_may_be_scaled(left, depth, zeros, force):
    force("streamed")
    w, wz, xz = integers(np.uint8, depth, 1100), integers(np.uint8, *zeros), integers(left)
    s, b = positive(1100) / 999, normal(1100)
    feeds = [{"x": integers(left, rows, depth)} for rows in (1, 4, 7, 50)]

    def sums(x):
        return (x.astype(np.int32) - xz) @ (w.astype(np.int32) - wz)

    def scaled(x, r):
        return np.maximum(sums(x).astype(np.float32) * s + b + np.abs(r), 0)

    weights = {"w": w, "xz": xz, "wz": wz}
    check("streamed", sums, "y = MatMulInteger(x, w, xz, wz)", feeds, weights, tolerance=0)
    body = """a = Abs(r) p = MatMulInteger(x, w, xz, wz) f = Cast<to=1>(p) m = Mul(f, s)
        t = Add(m, b) u = Add(t, a) y = Relu(u)"""
    feeds = [feed | {"r": normal(len(feed["x"]), 1100)} for feed in feeds]
    check("streamed", scaled, body, feeds, weights | {"s": s, "b": b}, optimise=False)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("depth", [2, 5, 300, 5000])
@pytest.mark.parametrize(
    ("left", "right"), [((), ()), ((3,), ()), ((), (3,)), ((2, 1), (3,)), ((3,), None)], ids=str
)
def test_a_transposed_matrix_by_one_column(left, right, depth, fed):
    """`left` and `right` are batches, and None stands for a vector."""
    w = normal(depth) if right is None else normal(*right, depth, 1)
    order = [*range(len(left)), len(left) + 1, len(left)]
    body = f"t = Transpose<perm={order}>(x) p = MatMul(t, w) s = Add(p, b) y = Relu(s)"
    weights = {"w": w / depth**0.5, "b": normal(37) if right is None else normal(37, 1)}
    feed = {"x": normal(*left, depth, 37)}
    if fed:
        feed, weights = feed | weights, {}
    assert_matches_cpu(body, feed, weights, optimise=False)


@pytest.mark.parametrize("depth", [7, 8, 9, 16, 17, 24, 25, 31, 32, 33, 48, 49, 64, 65])
def test_many_short_rows_by_one_column(depth):
    w = normal(depth, 1)
    check("dots", lambda x: x @ w, "y = MatMul(x, w)", {"x": normal(1003, depth)}, {"w": w})


@pytest.mark.parametrize("columns", [2, 4, 7])
@pytest.mark.parametrize("depth", [60, 1031, 9000])
def test_a_fed_matrix_of_a_few_columns_by_any_number_of_rows(depth, columns):
    feeds = [
        {"x": normal(rows, depth), "w": normal(depth, columns)} for rows in (1, 9, 25, 34, 300)
    ]
    assert_matches_cpu("y = MatMul(x, w)", feeds)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("columns", [2, 3, 4, 7, 8, 9, 16])
@pytest.mark.parametrize("depth", [10, 11, 12, 13, 255, 256])
def test_columns_that_fit_one_vector(depth, columns, fed, force):
    force("streamed")
    w, b = positive(depth, columns), normal(columns)
    feeds = [{"x": normal(rows, depth), "r": normal(rows, columns)} for rows in (16, 203)]
    feeds[1]["x"][np.arange(4), -1 - np.arange(4)] = np.inf  # where the last step overlaps
    check(
        "streamed",
        lambda x, r, **_: np.maximum(x @ w + b + np.abs(r), 0),
        "p = MatMul(x, w)  s = Add(p, b)  a = Abs(r)  t = Add(s, a)  y = Relu(t)",
        feeds,
        {"w": w, "b": b},
        fed,
    )
