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


@pytest.mark.parametrize("axis", [-1, 2, 1])
def test_nine_nodes_become_one_norm(axis):
    assert ops(layer_norm(axis, axis)) == ["norm mul add"]


def test_a_mean_over_another_axis_is_not_taken_for_the_centring():
    assert ops(layer_norm(1, -1)) == ["reduce", "sub", "norm mul add"]


def test_constants_that_are_lists_of_one_need_no_declared_rank():
    weights = {name: value[None] for name, value in NUMBERS.items()}
    weights |= {"g": normal(9), "b": normal(9)}
    assert fused(layer_norm(), {"x": normal(2, 9)}, weights, opset=11) == ["norm mul add"]


@pytest.mark.parametrize("axes", ["0", "1", "0, 2"])
def test_a_residual_before_a_norm_over_other_axes(axes):
    body = "x = Add(a, c) " + layer_norm(axes, axes)
    feed = {"a": normal(3, 4, 9), "c": normal(3, 4, 9)}
    weights = NUMBERS | {"g": normal(9), "b": normal(9)}
    assert fused(body, feed, weights, opset=11) == ["add_norm add norm mul add"]


def test_a_residual_that_gives_the_norm_its_axes():
    feed = {"x": normal(), "r": normal(4, 17)}
    assert fused("s = Add(x, r)  y = LayerNormalization(s, g)", feed, {"g": normal(17)}) == [
        "add_norm add norm mul"
    ]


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
