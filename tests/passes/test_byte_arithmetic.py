import numpy as np
import pytest

from tests.passes.support import fused
from tests.support import integers

KINDS = {"Add": "add_quantized", "Sub": "add_quantized", "Mul": "mul_quantized"}


def run_op(op, types, zero=99, step=0.09, relu=False):
    body = f"""
        p = DequantizeLinear(a, sa, za)  q = DequantizeLinear(b, sb, zb)
        r = {op}(p, q)  {"f = Relu(r)" if relu else ""}
        y = QuantizeLinear({"f" if relu else "r"}, sy, zy)"""
    weights = {"sa": np.float32(0.047), "sb": np.float32(0.021), "sy": np.float32(step)}
    for name, dtype, point in zip(("za", "zb", "zy"), types, (120, 77, zero), strict=True):
        weights[name] = dtype(point + np.iinfo(dtype).min)
    shapes = [((3, 1031), (3, 1031)), ((5, 17), (1, 17)), ((5, 1), (1, 64))]
    feeds = [{"a": integers(types[0], *a), "b": integers(types[1], *b)} for a, b in shapes]
    (found,) = fused(body, feeds, weights, tolerance=1)
    return found.removeprefix("chain ")


@pytest.mark.parametrize("op", KINDS)
def test_two_uint8_tensors_take_one_instruction(op):
    assert run_op(op, [np.uint8] * 3) == KINDS[op]


@pytest.mark.parametrize("op", KINDS)
@pytest.mark.parametrize("types", [[np.int8] * 3, [np.int8, np.uint8, np.uint8]])
def test_int8_is_taken_to_uint8_and_back(op, types):
    assert run_op(op, types).replace("flip_sign", "").strip() == KINDS[op]


@pytest.mark.parametrize(("zero", "kinds"), [(0, "add_quantized"), (99, "add_quantized look_up")])
def test_a_relu_follows_the_rounding_unless_saturating_does_its_work(zero, kinds):
    assert run_op("Add", [np.uint8] * 3, zero, relu=True) == kinds


def test_scales_too_far_apart_for_f32_stay_floats():
    assert "add_quantized" not in run_op("Add", [np.uint8] * 3, step=1e-9)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 3, 1, 2], [1, 0, 3, 2]])
def test_a_global_average_sums_the_bytes(order, dtype):
    body = f"""t = Transpose<perm={order}>(x)  d = DequantizeLinear(t, s, z)
        y = GlobalAveragePool(d)"""
    shapes = [(2, 3, 7, 7), (1, 1, 1, 1), (2, 8, 8, 64), (1, 30, 21, 147), (0, 3, 2, 2)]
    feeds = [{"x": integers(dtype, *shape)} for shape in shapes[: 5 if order[0] == 0 else 4]]
    feeds.append({"x": np.full((1, 40, 40, 33), np.iinfo(dtype).max, dtype)})
    found = fused(body, feeds, {"s": np.float32(0.03), "z": dtype(17)})
    assert found == ["mean_bytes"]
