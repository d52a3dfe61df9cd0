import numpy as np
import pytest

from tests.passes.support import fused
from tests.support import booleans, normal

WEIGHTS = {"s": np.float32(0.4), "zero": np.float32(0), "low": np.finfo(np.float32).min}
TAIL = " p = Softmax(a)  y = MatMul(p, v)"


def ops(body, mask=None, **settings):
    feed = {"q": normal(2, 3, 20, 8), "k": normal(2, 3, 8, 300), "v": normal(2, 3, 300, 5)}
    return fused(body, feed if mask is None else feed | {"m": mask}, WEIGHTS, **settings)


@pytest.mark.parametrize(
    "scores",
    [
        "i = Mul(q, s)  j = Mul(k, s)  a = MatMul(i, j)",
        "i = Mul(s, q)  a = MatMul(i, k)",
        "c = MatMul(q, k)  a = Div(c, s)",
    ],
)
def test_the_scale_folds_in_wherever_it_is(scores):
    assert ops(scores + TAIL) == ["attention mul matmul softmax matmul"]


def test_masks_are_applied_to_the_scores_in_cache():
    assert ops("c = MatMul(q, k)  a = Add(m, c)" + TAIL, normal(2, 1, 1, 300)) == [
        "attention matmul add softmax matmul"
    ]
    assert ops("c = MatMul(q, k)  a = Where(m, c, low)" + TAIL, booleans(20, 300)) == [
        "attention matmul where softmax matmul"
    ]


def test_the_nan_guard_gives_zero_for_a_query_with_no_key():
    mask = np.zeros((20, 300), np.float32)
    mask[3], mask[4, :280] = -np.inf, -np.inf
    body = (
        "c = MatMul(q, k)  a = Add(c, m)  p = Softmax(a)  n = IsNaN(p)  g = Where(n, zero, p) "
        "y = MatMul(g, v)"
    )
    assert ops(body, mask) == ["attention matmul add softmax is_nan where matmul"]


def test_a_mask_that_enlarges_the_scores_runs_the_plain_instructions():
    assert ops("c = MatMul(q, k)  a = Add(c, m)" + TAIL, normal(2, 1, 1, 1, 300)) == [
        "attention matmul add softmax matmul"
    ]


def test_weights_that_are_an_output_stay_unfused():
    assert ops("a = MatMul(q, k)" + TAIL, outputs=["p", "y"]) == ["matmul", "softmax", "matmul"]


def test_many_small_heads():
    feed = {"q": normal(900, 3, 2, 8), "k": normal(900, 3, 8, 41), "v": normal(900, 3, 41, 8)}
    found = fused("a = MatMul(q, k)" + TAIL, feed)
    assert found == ["attention matmul softmax matmul"]
