import numpy as np
import pytest

from tests.passes.support import fused
from tests.support import normal

NUMBERS = {"two": np.float32(2), "eps": np.float32(1e-5)}


def layer_norm(first=-1, second=-1):
    return (
        f"m = ReduceMean<axes=[{first}]>(x)  d = Sub(x, m)  q = Pow(d, two) "
        f"v = ReduceMean<axes=[{second}]>(q)  e = Add(v, eps)  r = Sqrt(e)  n = Div(d, r) "
        "s = Mul(n, g)  y = Add(b, s)"
    )


def ops(body):
    return fused(body, {"x": normal(2, 9, 9)}, NUMBERS | {"g": normal(9), "b": normal(9)}, opset=11)


@pytest.mark.parametrize("axis", [-1, 2])
def test_nine_nodes_become_one_norm(axis):
    assert ops(layer_norm(axis, axis)) == ["norm mul add"]


def test_a_mean_over_another_axis_is_not_taken_for_the_centring():
    assert ops(layer_norm(1, -1)) == ["reduce", "sub", "norm mul add"]


def test_a_norm_over_a_middle_axis_stays_plain():
    assert not any("norm" in one for one in ops(layer_norm(1, 1)))


def test_rms_norm_through_a_reciprocal():
    body = (
        "q = Pow(x, two)  v = ReduceMean<axes=[-1]>(q)  e = Add(v, eps)  r = Sqrt(e) "
        "i = Reciprocal(r)  n = Mul(x, i)  s = Mul(g, n)  y = Add(s, b)"
    )
    assert ops(body) == ["norm mul add"]


def test_a_residual_is_added_inside_the_norm_whether_or_not_it_broadcasts():
    feeds = [{"x": normal(4, 17), "r": normal(rows, 17)} for rows in (4, 1)]
    assert fused("s = Add(x, r)  y = LayerNormalization(s, g)", feeds, {"g": normal(17)}) == [
        "add_norm add norm mul"
    ]
