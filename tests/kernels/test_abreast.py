"""Stacks of tiny matrices, each of which takes a lane of a vector."""

import numpy as np
import pytest

from onnxruntime_ep_onednn import _native
from tests.support import assert_runs_on, integers, normal

SIZES = [(1, 1, 1), (2, 2, 2), (3, 3, 1), (1, 19, 7), (5, 4, 6), (8, 8, 8)]
COUNTS = [16, 17, 1001]


@pytest.mark.parametrize(("rows", "depth", "columns"), SIZES)
def test_floats_with_an_epilogue(rows, depth, columns):
    b = normal(columns)
    assert_runs_on(
        "abreast",
        lambda x, w: np.maximum(x @ w + b, 0),
        "p = MatMul(x, w)  s = Add(p, b)  y = Relu(s)",
        [{"x": normal(n, rows, depth), "w": normal(n, depth, columns)} for n in COUNTS],
        {"b": b},
    )


@pytest.mark.parametrize("left", [[0, 1, 2, 3], [0, 1, 3, 2], [0, 2, 1, 3], [3, 2, 1, 0]], ids=str)
@pytest.mark.parametrize("right", [[0, 1, 3, 2], [1, 0, 2, 3]], ids=str)
def test_operands_that_lie_in_any_order(left, right):
    def stored(order, *shape):
        return np.ascontiguousarray(normal(*shape).transpose(np.argsort(order)))

    assert_runs_on(
        "abreast",
        lambda x, w: x.transpose(left) @ w.transpose(right),
        f"a = Transpose<perm={left}>(x)  b = Transpose<perm={right}>(w)  y = MatMul(a, b)",
        {"x": stored(left, 7, 9, 3, 4), "w": stored(right, 7, 9, 4, 5)},
    )


@pytest.mark.parametrize("left", [(3, 4), (4,), (1, 1, 3, 4)], ids=str)
def test_one_left_matrix_for_the_whole_stack(left):
    feed = {"x": normal(*left), "w": normal(5, 9, 4, 2)}
    assert_runs_on("abreast", lambda x, w: x @ w, "y = MatMul(x, w)", feed)


def test_a_result_that_lies_in_a_concat():
    feed = {"x": normal(50, 3, 4), "w": normal(50, 4, 2)}
    assert_runs_on(
        "abreast",
        lambda x, w: np.concatenate([x, x @ w], -1),
        "p = MatMul(x, w)  y = Concat<axis=-1>(x, p)",
        feed,
    )


@pytest.mark.parametrize("left", [np.uint8, np.int8])
@pytest.mark.parametrize("right", [np.uint8, np.int8])
@pytest.mark.parametrize(("rows", "depth", "columns"), [*SIZES, (1, 258, 1)])
def test_bytes_are_summed_exactly(rows, depth, columns, left, right):
    zeros = {"xz": left(np.iinfo(left).max), "wz": right(np.iinfo(right).min + 1)}
    assert_runs_on(
        "abreast",
        lambda x, w: (x.astype(np.int32) - zeros["xz"]) @ (w.astype(np.int32) - zeros["wz"]),
        "y = MatMulInteger(x, w, xz, wz)",
        {"x": integers(left, 70, rows, depth), "w": integers(right, 70, depth, columns)},
        zeros,
        tolerance=0,
        config={"session.x64quantprecision": "1"},
    )


def test_bytes_with_scales():
    assert_runs_on(
        "abreast",
        lambda x, w: (x.astype(np.float32) - 9) @ w.astype(np.float32) / 8,
        "a = DequantizeLinear(x, s, z)  b = DequantizeLinear(w, t)  y = MatMul(a, b)",
        {"x": integers(np.uint8, 70, 3, 5), "w": integers(np.uint8, 70, 5, 2)},
        {"s": np.float32(0.5), "t": np.float32(0.25), "z": np.uint8(9)},
    )


def test_sums_that_may_saturate_keep_to_the_kernels_that_do_so():
    assert_runs_on(
        "abreast" if _native.processor().vnni else "streamed",
        lambda x, w: x.astype(np.int32) @ w,
        "y = MatMulInteger(x, w)",
        {"x": integers(np.uint8, 70, 3, 5), "w": integers(np.int8, 70, 5, 2, low=-64, high=64)},
    )
