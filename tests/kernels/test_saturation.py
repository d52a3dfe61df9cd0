"""Without VNNI, uint8 by int8 may saturate where the CPU provider's does, and nowhere else."""

import numpy as np
import pytest

from onnxruntime_ep_onednn import _native
from tests.support import assert_matches_cpu, build_model, instructions, integers, open_claimed, run

DEQUANTIZED = "a = DequantizeLinear(x, one, xz)  b = DequantizeLinear(w, one, wz) "
QUANTIZED = " q = QuantizeLinear(c, step, xz)  y = DequantizeLinear(q, step, xz)"
EXACT_SUM = 4 * 255 * 127


def case(body, activations=np.uint8, **settings):
    image = "Conv" in body
    x = np.full((1, 4, 1, 1) if image else (1, 4), np.iinfo(activations).max, activations)
    weights = {
        "w": np.full((2, 4, 1, 1) if image else (4, 2), 127, np.int8),
        "one": np.float32(1),
        "step": np.float32(4 * 127),
        "xz": activations(np.iinfo(activations).min),
        "wz": np.int8(0),
    }
    return build_model(body, {"x": x}, weights), {"x": x}, settings


EXACT = {
    "a convolution that gives floats": case(DEQUANTIZED + "y = Conv(a, b)"),
    "a convolution with another reader": case(
        DEQUANTIZED + "c = Conv(a, b)  z = Identity(c)" + QUANTIZED
    ),
    "an activation before the quantising": case(
        DEQUANTIZED + "d = Conv(a, b)  c = Abs(d)" + QUANTIZED
    ),
    "int8 activations": case(DEQUANTIZED + "c = Conv(a, b)" + QUANTIZED, np.int8),
    "an int8 product": case("y = MatMulInteger(x, w, xz)", np.int8),
    "ConvInteger": case("y = ConvInteger(x, w)"),
    "no optimisations": case(DEQUANTIZED + "y = MatMul(a, b)", optimise=False),
    "disable_quant_qdq": case(
        DEQUANTIZED + "y = MatMul(a, b)", config={"session.disable_quant_qdq": "1"}
    ),
    "x64quantprecision": case("y = MatMulInteger(x, w)", config={"session.x64quantprecision": "1"}),
}
SATURATING = {
    "MatMulInteger": case("y = MatMulInteger(x, w)"),
    "a product that gives floats": case(DEQUANTIZED + "y = MatMul(a, b)"),
    "a whole group": case(DEQUANTIZED + "c = Conv(a, b)" + QUANTIZED),
}


@pytest.mark.parametrize("name", EXACT)
def test_sums_are_exact_where_the_cpu_providers_are(name):
    model, feed, settings = EXACT[name]
    for result in run(open_claimed(model, **settings), feed):
        np.testing.assert_array_equal(result, EXACT_SUM)
    assert not any("exact=0" in one["text"] for one in instructions(model, **settings))


@pytest.mark.parametrize("name", SATURATING)
def test_they_saturate_where_its_own_kernels_do(name):
    model, feed, _ = SATURATING[name]
    assert any("exact=0" in one["text"] for one in instructions(model))
    expected = EXACT_SUM if _native.processor().vnni else 2 * 32767
    np.testing.assert_allclose(run(open_claimed(model), feed)[0], expected, atol=2 * 127)


@pytest.mark.parametrize("is_exact", [False, True])
def test_a_fed_matrix_saturates_as_a_constant_one_does(is_exact):
    feed = {"x": np.full((1, 4), 255, np.uint8), "w": np.full((4, 70), 127, np.int8)}
    model = build_model("y = MatMulInteger(x, w)", feed)
    session = open_claimed(model, config={"session.x64quantprecision": str(int(is_exact))})
    assert instructions(model, feed)[0]["kernel"] == "plain_bytes"
    expected = EXACT_SUM if is_exact or _native.processor().vnni else 2 * 32767
    np.testing.assert_array_equal(run(session, feed)[0], expected)


def sometimes(share, shape):
    return integers(np.int32, *shape, low=0, high=999) < 1000 * share


@pytest.mark.parametrize("loud_share", [0.03, 1])
@pytest.mark.parametrize("large_share", [0.002, 0.05, 1])
@pytest.mark.parametrize(
    ("body", "shape", "weight_shape"),
    [
        *(("y = MatMulInteger(x, w)", (rows, 301), (301, 83)) for rows in (3, 4, 31, 100)),
        ("y = MatMulInteger(x, w)", (9, 9000), (9000, 40)),
        ("y = ConvInteger<pads=[1,1,1,1]>(x, w)", (2, 24, 9, 11), (70, 24, 3, 3)),
        ("y = ConvInteger<group=2>(x, w)", (1, 40, 9, 11), (66, 20, 2, 3)),
    ],
)
def test_sums_are_exact_however_many_could_saturate(
    body, shape, weight_shape, large_share, loud_share
):
    w = integers(np.int8, *weight_shape, low=-60, high=60)
    is_large = sometimes(large_share, weight_shape)
    w[is_large] = np.where(w[is_large] < 0, -128, 127)
    loud, quiet = integers(np.int8, *shape, low=100), integers(np.int8, *shape, high=-40)
    x = np.where(sometimes(loud_share, shape), loud, quiet)
    assert_matches_cpu(body, {"x": x}, {"w": w}, tolerance=0)
