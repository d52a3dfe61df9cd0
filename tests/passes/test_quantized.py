import numpy as np
import pytest

from tests.passes.support import fused
from tests.support import integers, normal

STEP = 0.05


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_a_qdq_layer_stays_8_bit_from_its_input_to_its_output(dtype):
    body = """
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        w = DequantizeLinear<axis=0>(wq, ws)  b = DequantizeLinear<axis=0>(bq, bs)
        c = Conv<pads=[1,1,1,1]>(d, w, b)
        cq = QuantizeLinear(c, s, z)  cd = DequantizeLinear(cq, s, z)
        p = MaxPool<kernel_shape=[2,2]>(cd)
        pq = QuantizeLinear(p, s, z)  y = DequantizeLinear(pq, s, z)"""
    scales = np.float32([0.002, 0.003, 0.004])
    weights = {
        "s": np.float32(STEP),
        "z": dtype(100 if dtype is np.uint8 else -28),
        "wq": integers(np.int8, 3, 5, 3, 3, low=-64, high=64),
        "ws": scales,
        "bq": integers(np.int32, 3, low=-999, high=999),
        "bs": scales * np.float32(STEP),
    }
    found = fused(body, {"x": normal(1, 5, 6, 6)}, weights, tolerance=STEP)
    assert found == ["quantize", "conv add quantize", "pool", "dequantize"]


def test_an_int8_tensor_that_is_an_output_too_leaves_its_layer_fused():
    body = """
        c = MatMul(x, w)  q = QuantizeLinear(c, s, z)  d = DequantizeLinear(q, s, z)
        y = MatMul(d, w)  also = Identity(q)"""
    weights = {"w": np.eye(8, dtype=np.float32), "s": np.float32(2**-6), "z": np.int8(-28)}
    found = fused(body, {"x": normal(64, 8)}, weights)
    assert found[0] == "matmul quantize" and "quantize" not in " ".join(found[1:]).split()


def test_dynamic_quantisation_scales_and_adds_its_bias_in_the_products_epilogue():
    body = """
        q, s, z = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w, z)  f = Cast<to=1>(i)
        t = Mul(s, ws)  m = Mul(f, t)  y = Add(m, b)"""
    weights = {"w": integers(np.int8, 20, 9, low=-64, high=64), "ws": normal(9), "b": normal(9)}
    quantisation, product = fused(body, {"x": normal(3, 20)}, weights)
    assert quantisation == "dynamic_quantize"
    assert product == "matmul add"


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("product", "right"),
    [
        ("p = MatMul(a, b)", (2, 3, 20, 9)),
        ("p = MatMul(a, b)", (20,)),
        ("t = Transpose<perm=[0,1,3,2]>(b)  p = MatMul(a, t)", (1, 3, 9, 20)),
        ("p = Conv<pads=[1,1,1,1]>(a, b)", (4, 3, 3, 3)),
    ],
)
def test_two_quantised_activations_are_multiplied_as_integers(product, right, dtype):
    body = f"""
        xq = QuantizeLinear(x, s, z)  a = DequantizeLinear(xq, s, z)
        vq = QuantizeLinear(v, s, vz)  b = DequantizeLinear(vq, s, vz)
        {product}  y = QuantizeLinear(p, wide, z)"""
    weights = {"s": np.float32(STEP), "wide": np.float32(0.3), "z": dtype(90), "vz": dtype(70)}
    feed = {"x": normal(2, 3, 7, 20), "v": normal(*right)}
    *rounding, multiplying = fused(body, feed, weights, tolerance=1)
    assert "dequantize" not in " ".join(rounding).split()
    assert multiplying.split()[:2] in (["matmul", "quantize"], ["conv", "quantize"])


@pytest.mark.parametrize(("axis", "stays_integer"), [(1, True), (0, False)])
def test_fed_weights_stay_integers_unless_their_scale_varies_with_the_depth(axis, stays_integer):
    body = f"""
        a = DequantizeLinear(x, s)  m = Flatten(w)  b = DequantizeLinear<axis={axis}>(m, ws, wz)
        y = MatMul(a, b)"""
    feed = {"x": integers(np.uint8, 5, 8), "w": integers(np.uint8, 8, 8)}
    weights = {"s": np.float32(STEP), "ws": abs(normal(8)) / 99, "wz": integers(np.uint8, 8)}
    assert ("dequantize" not in " ".join(fused(body, feed, weights))) == stays_integer
