import numpy as np
import pytest

from onnxruntime_ep_onednn import passes
from tests.passes.support import fused
from tests.support import i64, integers, normal

PLAIN = {"enable_fusion": 0}


def test_constants_are_folded():
    body = "e = Exp(w)  t = Transpose(e)  y = MatMul(x, t)"
    assert fused(body, {"x": normal(2, 30)}, {"w": normal(20, 30)}, options=PLAIN) == ["matmul"]


def test_folding_never_enlarges_a_constant():
    weights = {"a": normal(100, 1), "b": normal(100)}
    assert fused("s = Mul(a, b)  y = Add(x, s)", {"x": normal(1)}, weights, options=PLAIN) == [
        "mul",
        "add",
    ]


def test_quantised_weights_stay_quantised():
    weights = {"q": integers(np.int8, 4, 4), "s": np.float32(0.1)}
    found = fused("w = DequantizeLinear(q, s)  y = MatMul(x, w)", {"x": normal(2, 4)}, weights)
    assert found == ["matmul_codes"]


def test_repeated_work_is_done_once():
    body = "a = ReduceSum(x, i)  b = ReduceSum(x, j)  y = Sub(a, b)"
    assert fused(body, {"x": normal(3, 4)}, {"i": i64(1), "j": i64(1)}) == ["reduce", "sub"]


def test_attributes_that_differ_keep_instructions_apart():
    body = "a = Elu<alpha=1.0>(x)  b = Elu<alpha=2.0>(x)  y = Sub(a, b)"
    assert fused(body, {"x": normal(9)}, options=PLAIN) == ["elu", "elu", "sub"]


def test_a_fusion_that_crashes_leaves_the_partition_unfused(monkeypatch):
    monkeypatch.setattr(passes, "VERIFY_EVERY_PASS", False)
    crashing = passes.Stage("crash", (lambda program, settings: 1 / 0,))
    monkeypatch.setattr(passes, "STAGES", (*passes.STAGES, crashing))
    with pytest.warns(RuntimeWarning, match="runs unfused.*ZeroDivisionError"):
        assert fused("a = Exp(x)  y = Neg(a)", {"x": normal(9)}) == ["exp", "neg"]
