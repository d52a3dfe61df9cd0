"""Each difference from the CPU provider that docs/reliability.md accepts, pinned on our side."""

import numpy as np
import pytest

from tests.support import (
    assert_close,
    assert_matches_numpy,
    build_model,
    f32,
    i64,
    node,
    normal,
    open_claimed,
    positive,
    run,
)


def result(body, feed, weights=None, *, options=None, **model):
    session = open_claimed(build_model(body, feed, weights, **model), options, optimise=False)
    return run(session, feed)[0]


def test_a_row_depends_on_its_batch_only_in_its_last_bits():
    x, w = normal(200, 512), {"w": normal(512, 64)}
    alone, together = (result("y = MatMul(x, w)", {"x": rows}, w) for rows in (x[:1], x))
    assert_close([alone], [together[:1]], tolerance=1e-5)


def test_a_sum_of_whole_numbers_may_miss_by_a_rounding():
    x, w = np.round(normal(1, 16, 24, 24) * 9), np.round(normal(16, 16, 3, 3) * 9)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    exact = np.einsum("nchwij,fcij->nfhw", windows, w)
    np.testing.assert_allclose(result("y = Conv(x, w)", {"x": x}, {"w": w}), exact, atol=0.1)


def test_halves_are_not_rounded_between_ops():
    feed = {"x": np.float16([1]), "big": np.float16([4096])}
    assert result("a = Add(x, big)  y = Sub(a, big)", feed) == 1


def test_without_fusion_a_relu_after_a_product_keeps_nan():
    feed = {"x": np.full((40, 32), np.nan, np.float32)}
    body, options = "a = MatMul(x, w)  y = Relu(a)", {"enable_fusion": 0}
    assert np.isnan(result(body, feed, {"w": normal(32, 32)}, options=options)).all()


@pytest.mark.parametrize(
    "op", ["MaxPool<kernel_shape=[9]>", "GlobalMaxPool", "ReduceMax", "ReduceMin"]
)
def test_an_extreme_keeps_a_nan_wherever_it_is(op):
    for place in range(9):
        x = normal(1, 1, 9)
        x[..., place] = np.nan
        assert np.isnan(result(f"y = {op}(x)", {"x": x})).all()


def test_dynamic_quantization_finds_the_range_wherever_a_nan_is():
    x = np.concatenate([f32(-5, 250), np.full(200, np.nan, np.float32), positive(200)])
    assert result("q, y, zero = DynamicQuantizeLinear(x)", {"x": x}, outputs=["y"]) == 1


@pytest.mark.parametrize("op", ["InstanceNormalization", "GroupNormalization<num_groups=1>"])
def test_a_norm_of_equal_values_is_exactly_its_bias(op):
    feed = {"x": np.full((1, 1, 768), 1234.1, np.float32)}
    assert (result(f"y = {op}(x, b, b)", feed, {"b": f32(0.5)}) == 0.5).all()


@pytest.mark.parametrize(
    ("body", "x", "exact"),
    [
        ("y = ReduceSum(x)", [2**62 + 1, 2], 2**62 + 3),
        ("y = ReduceMean(x)", [2**62 + 1, 2**62 + 5], 2**62 + 3),
        ("y = ReduceProd(x)", [2**60 + 1, 3], 3 * 2**60 + 3),
        ("y = Pow(x, four)", [50001], 50001**4),
    ],
)
def test_int64_stays_exact_past_53_bits(body, x, exact):
    assert result(body, {"x": i64(*x)}, {"four": np.int64(4)}).item() == exact


def test_an_odd_exponent_past_53_bits_keeps_the_sign():
    assert result("y = Pow(x, e)", {"x": f32(-1), "e": i64(2**53 + 1)}) == -1


def test_an_integer_power_wraps_and_zero_to_a_negative_one_is_zero():
    feed = {"x": np.int32([3, 0]), "e": np.int32([31, -1])}
    assert result("y = Pow(x, e)", feed).tolist() == [3**31 % 2**32, 0]


def test_same_padding_counts_the_dilation_of_a_pool():
    assert_matches_numpy(
        lambda x: f32(3, 4, 5, 4, 5).reshape(x.shape),
        node("MaxPool", "x", kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER"),
        {"x": f32(1, 2, 3, 4, 5).reshape(1, 1, 5)},
    )


def test_concat_refuses_an_empty_part_that_would_leave_a_gap():
    with pytest.raises(Exception, match="cannot join"):
        result("y = Concat<axis=1>(a, b)", {"a": normal(0, 2), "b": normal(3, 5)})


def test_masked_scores_of_attention_are_minus_infinity():
    body = "y, k, v, scores = Attention<is_causal=1, qk_matmul_output_mode=2>(x, x, x)"
    scores = result(body, {"x": normal(1, 1, 2, 4)}, outputs=["scores"], opset=23)
    assert scores[0, 0, 0, 1] == -np.inf


def test_attention_never_reads_unused_keys_or_the_mask_outside_its_window():
    feed = {"q": normal(1, 1, 2, 4), "k": normal(1, 1, 3, 4), "v": normal(1, 1, 3, 4)}
    feed |= {"m": np.zeros((2, 3), np.float32), "n": i64(2)}
    body = 'y = Attention<is_causal=1>(q, k, v, m, "", "", n)'
    clean = result(body, feed, opset=25)
    feed["k"][0, 0, 2] = feed["v"][0, 0, 2] = feed["m"][0, 1] = np.nan
    assert_close([result(body, feed, opset=25)], [clean], tolerance=0)


def test_conv_integer_of_int8_by_uint8_is_exact():
    feed = {"x": np.full((1, 8, 13), -128, np.int8)}
    sums = result("y = ConvInteger(x, w)", feed, {"w": np.full((17, 8, 1), 255, np.uint8)})
    assert np.all(sums == 8 * -128 * 255)


def test_a_row_of_codes_takes_the_zero_point_of_the_block_that_it_names():
    body = "y = com.microsoft.MatMulNBits<K=32, N=1, block_size=16>(x, w, s, z, g)"
    weights = {"w": np.zeros((1, 2, 8), np.uint8), "s": f32(1, 1), "z": np.uint8([0x21])}
    weights["g"] = np.int32([1, 0] * 16)
    assert (
        result(body, {"x": np.eye(32, dtype=np.float32)}, weights).ravel().tolist() == [-2, -1] * 16
    )


def test_a_reflection_longer_than_the_data_is_not_refused():
    padded = result('y = Pad<mode="reflect">(x, p)', {"x": f32(1, 2)}, {"p": i64(0, 3)})
    assert padded.tolist() == [1, 2, 1, 2, 1]


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_a_nan_goes_through_gates_that_have_a_bias(op, gates):
    x = normal(2, 2, 5)
    x[0, 0, 1] = np.nan
    weights = {
        "w": normal(1, gates * 3, 5),
        "r": normal(1, gates * 3, 3),
        "b": normal(1, gates * 6),
    }
    y = result(node(op, "x, w, r, b", hidden_size=3), {"x": x}, weights)
    assert np.isnan(y[:, :, 0]).all() and np.isfinite(y[:, :, 1]).all()
