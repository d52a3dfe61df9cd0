import numpy as np
import onnx
import pytest

from tests.ops.cases import ALL_TYPES, NEWEST_OPSET, SPECIAL, WIDTHS
from tests.support import assert_matches_cpu, f32, i64, integers, normal, positive, sample


def cast_to(dtype):
    return f"Cast<to={onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}>"


@pytest.mark.parametrize("target", ALL_TYPES)
@pytest.mark.parametrize("source", ALL_TYPES)
def test_between_all_types(source, target):
    feeds = [{"x": np.abs(sample(source, length))} for length in [0, *WIDTHS]]
    assert_matches_cpu(f"y = {cast_to(target)}(x)", feeds, tolerance=0, optimise=False)


@pytest.mark.parametrize("opset", [7, 9, 13, 19, NEWEST_OPSET])
@pytest.mark.parametrize("target", [np.int8, np.int32, np.int64])
def test_floats_truncate(target, opset):
    x = f32(0.5, 0.99, 1.5, 2.5, -0.5, -0.99, -1.5, -100.7)
    assert_matches_cpu(f"y = {cast_to(target)}(x)", {"x": x}, opset=opset)


@pytest.mark.parametrize("target", [np.int8, np.uint8, np.int32, np.float32, np.bool_])
def test_wide_integers_wrap_or_round(target):
    x = np.append(integers(np.int64, 30), i64(256, 2**32, 2**24 + 1, -1))
    assert_matches_cpu(f"y = {cast_to(target)}(x)", {"x": x}, tolerance=0)


def test_large_floats_reach_int64():
    assert_matches_cpu("y = Cast<to=7>(x)", {"x": f32(3e9, -3e9, 1e18)})


@pytest.mark.parametrize("target", [np.bool_, np.float16])
def test_special_values(target):
    x = np.append(SPECIAL, f32(1e-30, 6e-8, 65504, 65520, 1e30, 1.0004883, 1.0014648))
    assert_matches_cpu(f"y = {cast_to(target)}(x)", {"x": x}, tolerance=0)


@pytest.mark.parametrize("through", [np.int8, np.int32, np.bool_])
def test_a_round_trip_inside_a_chain_loses_what_it_should(through):
    assert_matches_cpu(
        f"a = Mul(x, x)  b = {cast_to(through)}(a)  c = Cast<to=1>(b)  y = Sub(c, x)",
        {"x": positive(37)},
    )


@pytest.mark.parametrize("target", [np.float16, np.int64, np.bool_])
def test_cast_like(target):
    assert_matches_cpu("y = CastLike(x, t)", {"x": normal(3, 5) * 9, "t": sample(target, 2)})
