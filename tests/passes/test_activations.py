import numpy as np
import pytest

from tests.passes.support import fused
from tests.support import normal

NUMBERS = {
    "half": 0.5,
    "one": 1,
    "three": 3,
    "six": 6,
    "zero": 0,
    "root2": 2**0.5,
    "inverse": 0.5**0.5,
}
NUMBERS |= {"c": 0.044715, "s": 0.7978845608, "quick": 1.702}
ERF = "d = Div(x, root2)  e = Erf(d)  p = Add(e, one) "
CUBIC = (
    "k = Pow(x, three)  m = Mul(k, c)  a = Add(x, m)  u = Mul(a, s)  t = Tanh(u)  p = Add(one, t) "
)


def ops(body, **changed):
    used = body.replace(")", ",").replace("(", " ")
    weights = {k: np.float32(v) for k, v in (NUMBERS | changed).items() if f" {k}," in used}
    return fused(body, {"x": 3 * normal(5, 33)}, weights)


@pytest.mark.parametrize(
    ("body", "op"),
    [
        (ERF + "g = Mul(x, p)  y = Mul(g, half)", "gelu"),
        (ERF + "h = Mul(half, x)  y = Mul(h, p)", "gelu"),
        (ERF + "h = Mul(p, half)  y = Mul(x, h)", "gelu"),
        (
            "d = Mul(inverse, x)  e = Erf(d)  p = Add(one, e)  g = Mul(p, x)  y = Mul(half, g)",
            "gelu",
        ),
        (CUBIC + "h = Mul(x, half)  y = Mul(h, p)", "gelu_tanh"),
        (
            "v = Mul(x, s)  w = Mul(x, c)  q = Mul(w, x)  o = Add(q, one)  u = Mul(v, o) "
            "t = Tanh(u)  p = Add(t, one)  h = Mul(x, half)  y = Mul(h, p)",
            "gelu_tanh",
        ),
        ("g = Sigmoid(x)  y = Mul(g, x)", "swish"),
        ("q = Mul(x, quick)  g = Sigmoid(q)  y = Mul(x, g)", "swish"),
        ("g = HardSigmoid(x)  y = Mul(x, g)", "hard_swish"),
        ("a = Add(x, three)  k = Clip(a, zero, six)  g = Mul(x, k)  y = Div(g, six)", "hard_swish"),
    ],
)
def test_a_spelt_out_activation_becomes_one_op(body, op):
    assert ops(body) == [op]


@pytest.mark.parametrize("changed", [{"root2": 1.4}, {"half": 0.49}, {"one": 2}, {"one": [[[1]]]}])
def test_a_lookalike_keeps_its_own_arithmetic(changed):
    assert ops(ERF + "g = Mul(x, p)  y = Mul(g, half)", **changed) == ["chain div erf add mul mul"]
