import numpy as np
import pytest

from tests.passes.support import fused
from tests.support import f32, i64, integers, normal, run_script

each_type = pytest.mark.parametrize("dtype", [np.uint8, np.int8])

SWISH = "g = Sigmoid(d)  gq = QuantizeLinear(g, fine, low)  gd = DequantizeLinear(gq, fine, low)"
FUNCTIONS = {
    "requantise": "f = Mul(d, one)",
    "sigmoid": "f = Sigmoid(d)",
    "hard swish": "f = HardSwish(d)",
    "quantised swish": f"{SWISH}  f = Mul(d, gd)",
    "with a quantised number": "k = DequantizeLinear(z, fine, low)  f = Add(d, k)",
    "a choice": "c = Less(d, s)  e = Exp(d)  f = Where(c, e, d)",
}


def grids(dtype):
    low = np.iinfo(dtype).min
    scales = {"s": 0.047, "t": 0.0313, "fine": 0.0039}
    zeros = {"z": 120, "u": 31, "low": 0}
    return {name: np.float32(scale) for name, scale in scales.items()} | {
        name: dtype(low + zero) for name, zero in zeros.items()
    }


def between_bytes(body):
    return f"d = DequantizeLinear(x, s, z)  {body}  y = QuantizeLinear(f, t, u)"


@each_type
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_function_of_one_tensor_is_one_table(function, dtype):
    body = between_bytes(FUNCTIONS[function])
    feed, weights = {"x": np.arange(256).astype(dtype)}, grids(dtype) | {"one": np.float32(1)}
    assert fused(body, feed, weights) == ["look_up"]


def check_every_length_and_pair_of_types():
    for given in (np.uint8, np.int8):
        for made in (np.uint8, np.int8):
            feeds = [{"x": integers(given, n)} for n in (0, 1, 15, 16, 31, 32, 33, 64, 96, 5000)]
            weights = grids(given) | {
                "u": grids(made)["z"],
                "t": np.float32(0.008),
                "k": f32(99)[0],
            }
            assert fused(between_bytes("m = Mul(d, k)  f = Sin(m)"), feeds, weights) == ["look_up"]


@pytest.mark.parametrize("limit", ["AVX2", "AVX512_CORE", "ALL"])
def test_each_instruction_set_finds_every_entry(limit, tmp_path):
    code = f"import {__name__} as own; own.check_every_length_and_pair_of_types()"
    run_script(code, tmp_path, ONEDNN_MAX_CPU_ISA=limit)


@each_type
def test_a_table_follows_a_product_in_its_epilogue(dtype):
    body = f"""
        a = DequantizeLinear(x, s, z)  w = DequantizeLinear(wq, fine)  p = MatMul(a, w)
        q = QuantizeLinear(p, s, z)  d = DequantizeLinear(q, s, z)  {SWISH}  f = Mul(d, gd)
        r = QuantizeLinear(f, t, u)  e = DequantizeLinear(r, t, u)  y = QuantizeLinear(e, s, z)"""
    weights = grids(dtype) | {"wq": integers(np.int8, 9, 21, low=-64, high=64)}
    found = fused(body, {"x": integers(dtype, 7, 9)}, weights, tolerance=1)
    assert found == ["matmul quantize look_up"]


@pytest.mark.parametrize("operand", [normal(5), normal(1, 1, 1)], ids=["a list", "more axes"])
def test_a_constant_that_is_no_scalar_makes_no_table(operand):
    body, feed = between_bytes("f = Add(d, k)"), {"x": integers(np.uint8, 3, 5)}
    assert fused(body, feed, grids(np.uint8) | {"k": operand}) == ["chain dequantize add quantize"]


def test_a_function_that_raises_for_some_byte_makes_no_table():
    body = "i = Cast<to=6>(x)  r = Div(k, i)  f = Cast<to=1>(r)  y = QuantizeLinear(f, s, z)"
    feed = {"x": integers(np.uint8, 40, low=1)}
    assert fused(body, feed, grids(np.uint8) | {"k": np.int32(99)}) == [
        "chain cast div cast quantize"
    ]


@each_type
def test_tensors_stay_8_bit_through_split_resize_and_concat(dtype):
    body = """
        d = DequantizeLinear(x, s, z)  a, b = Split<axis=1>(d, sizes)
        r = Resize(a, "", scales)  ya = QuantizeLinear(r, s, z)
        c = Concat<axis=1>(b, d)  yb = QuantizeLinear(c, t, u)  n = Shape(d)"""
    weights = grids(dtype) | {"sizes": i64(2, 3), "scales": f32(1, 1, 2, 2)}
    found = fused(body, {"x": integers(dtype, 1, 5, 3, 4)}, weights)
    assert sorted(found) == ["concat", "look_up", "look_up", "resize"]
