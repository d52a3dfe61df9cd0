import numpy as np
import pytest

from tests.ops.cases import INDEX_TYPES, NEWEST_OPSET, THREADS, WIDTHS, fed_or_constant
from tests.support import (
    assert_matches_cpu,
    assert_matches_numpy,
    build_model,
    i64,
    node,
    normal,
    open_session,
    run,
    sample,
)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((8,), (8,)),
        ((8,), (8, 3)),
        ((3, 8), (8,)),
        ((8,), (2, 8, 3)),
        ((2, 3, 8), (8,)),
        ((2, 3, 8), (8, 5)),
        ((3, 8), (2, 8, 5)),
        ((2, 3, 8), (1, 1, 8, 5)),
        ((2, 1, 3, 8), (1, 4, 8, 5)),
        ((2, 4, 1, 1), (2, 4, 1, 1)),
        ((2, *[1] * 9, 2, 3, 4), (4, 5)),
        ((*[2] * 11, 1, 2), (*[2, 1] * 5, 2, 2, 3)),
        ((0, 8), (8, 5)),
        ((3, 8), (8, 0)),
        ((3, 0), (0, 5)),
        ((0, 3, 8), (1, 8, 5)),
    ],
    ids=str,
)
def test_ranks_and_broadcasts(left, right, fed):
    b = normal(*right)
    arguments = fed_or_constant(fed, {"a": normal(*left)}, {"b": b})
    assert_matches_numpy(lambda a, b=b: a @ b, "y = MatMul(a, b)", **arguments)


@pytest.mark.parametrize("depth", [1, 17, 64])
@pytest.mark.parametrize("columns", WIDTHS)
def test_packed_weights_serve_every_row_count(columns, depth):
    feeds = [{"x": normal(rows, depth)} for rows in (8, 1, 0, 2, 3, 4, 5, 6, 7, 13, 33, 130, 8)]
    assert_matches_cpu("y = MatMul(x, w)", feeds, {"w": normal(depth, columns)}, opset=7)


def test_constant_on_the_left():
    feeds = [{"x": normal(2, 17, columns)} for columns in (1, 33)]
    assert_matches_cpu("y = MatMul(w, x)", feeds, {"w": normal(9, 17)})


def test_fed_weights_change_between_runs():
    feeds = [{"x": normal(3, 17), "w": normal(17, 33)} for _ in range(3)]
    assert_matches_cpu("y = MatMul(x, w)", feeds)


def test_one_weight_read_in_several_ways():
    assert_matches_cpu(
        "e = Gather(w, i)  a = MatMul(e, w)  b = Gemm<transB=1>(a, w)  y = MatMul(w, b)",
        {"i": np.arange(17)[::-1]},
        {"w": normal(17, 17)},
    )


@pytest.mark.parametrize(
    "view", ["Transpose(x)", "Slice(x, zero, end, one, two)", "Slice(x, end, start, one, back)"]
)
def test_strided_operands(view):
    assert_matches_cpu(
        f"v = {view}  t = Transpose(v)  y = MatMul(v, t)  z = MatMul(t, v)",
        {"x": normal(9, 34)},
        {
            name: i64(value)
            for name, value in {
                "zero": 0,
                "one": 1,
                "two": 2,
                "back": -1,
                "start": -99,
                "end": 99,
            }.items()
        },
    )


def test_expanded_operands():
    assert_matches_cpu(
        "e = Expand(x, s)  y = MatMul(e, w)  z = MatMul(w, e)",
        [{"x": normal(*shape)} for shape in [(1, 9), (9, 1), (1, 1)]],
        {"s": i64(2, 9, 9), "w": normal(9, 9)},
    )


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize(("depth", "columns"), [(515, 259), (1600, 70), (48, 9001)])
def test_large_products(depth, columns, threads):
    assert_matches_cpu(
        "m = MatMul(x, w)  a = Add(b, m)  y = Relu(a)",
        [{"x": normal(rows, depth)} for rows in (1, 4, 197)],
        {"w": normal(depth, columns), "b": normal(columns)},
        threads=threads,
    )


@pytest.mark.parametrize("threads", THREADS)
def test_large_batched_products(threads):
    feed = {"a": normal(3, 5, 67, 33), "b": normal(3, 1, 33, 131)}
    assert_matches_cpu("y = MatMul(a, b)", feed, threads=threads)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("trans_b", [0, 1])
@pytest.mark.parametrize("trans_a", [0, 1])
@pytest.mark.parametrize("addend", [(), (1,), (17,), (3, 1), (1, 17), (3, 17)], ids=str)
def test_gemm(addend, trans_a, trans_b, fed):
    a, b = normal(3, 9), normal(9, 17)
    operands = {"b": b.T if trans_b else b, "c": normal(*addend)}
    assert_matches_cpu(
        node("Gemm", "a, b, c", transA=trans_a, transB=trans_b, alpha=0.5, beta=-2.0),
        **fed_or_constant(fed, {"a": a.T if trans_a else a}, operands),
        opset=7,
    )


@pytest.mark.parametrize("opset", [11, NEWEST_OPSET])
def test_gemm_without_an_addend_or_without_a_product(opset):
    assert_matches_cpu(
        "y = Gemm(a, b)  z = Gemm<beta=0.0>(a, b, c)  u = Gemm<alpha=0.0>(a, b, c)",
        {"a": normal(3, 9)},
        {"b": normal(9, 17), "c": normal(17)},
        opset=opset,
    )


def test_an_empty_product_still_gets_its_epilogue():
    bias = normal(5)
    assert_matches_numpy(
        lambda a, b: np.maximum(a @ b + bias, 0),
        "m = Gemm(a, b, c)  y = Relu(m)",
        {"a": normal(3, 0), "b": normal(0, 5)},
        {"c": bias},
    )


def test_nan_and_infinity_stay_in_their_rows():
    x = normal(4, 17)
    x[1, 16], x[2, 0] = np.nan, np.inf
    assert_matches_cpu("y = MatMul(x, w)", {"x": x}, {"w": normal(17, 9)})


@pytest.mark.parametrize("dtype", INDEX_TYPES)
def test_integer_products_are_exact_wherever_they_run(dtype):
    feed = {"a": sample(dtype, 3, 9) * 4099, "b": sample(dtype, 9, 5) * 523}
    session = open_session(build_model("y = MatMul(a, b)", feed), {"claim": "all"})
    np.testing.assert_array_equal(run(session, feed)[0], feed["a"] @ feed["b"])


@pytest.mark.parametrize("opset", [12, NEWEST_OPSET])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk->ik", [(3, 9), (9, 5)]),
        ("ij, kj", [(3, 9), (5, 9)]),
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 8), (2, 3, 5, 8)]),
        ("bqhd,bkhd->bhqk", [(2, 4, 3, 8), (2, 5, 3, 8)]),
        ("bchw,bnc->bnhw", [(2, 8, 3, 4), (2, 5, 8)]),
        ("abc,cde->abde", [(2, 3, 4), (4, 5, 6)]),
        ("abcd,cde->abe", [(2, 3, 4, 5), (4, 5, 6)]),
        ("...ij,...jk->...ik", [(2, 1, 3, 4), (1, 5, 4, 6)]),
        ("i,j->ij", [(3,), (5,)]),
        ("i,i", [(9,), (9,)]),
        ("ij,ij->ij", [(3, 5), (3, 5)]),
        ("ij,jk->k", [(3, 9), (9, 5)]),
        ("ij->ji", [(3, 5)]),
        ("ijk->j", [(3, 4, 5)]),
        ("ij,jk,kl->il", [(2, 3), (3, 4), (4, 5)]),
    ],
)
def test_einsum(equation, shapes, opset):
    feed = {f"x{index}": normal(*shape) for index, shape in enumerate(shapes)}
    assert_matches_cpu(node("Einsum", ", ".join(feed), equation=equation), feed, opset=opset)
