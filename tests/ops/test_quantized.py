"""Each int8 op against exact integer arithmetic in NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.ops.cases import THREADS, WIDTHS, fed_or_constant
from tests.support import (
    assert_matches_cpu,
    assert_matches_numpy,
    f32,
    integers,
    node,
    normal,
    positive,
)

BYTES = [np.uint8, np.int8]
# The types of activations and weights that ONNX Runtime's quantiser allows together.
PAIRS = [(np.uint8, np.int8), (np.uint8, np.uint8), (np.int8, np.int8)]
EXACT = {"session.x64quantprecision": "1"}
ONE_STEP = 1


@pytest.fixture(params=["small weights", "x64quantprecision"])
def unsaturated(request):
    """Both ways to rule out saturation without VNNI: a maker of weights, and a session config."""
    limit = 50 if request.param == "small weights" else 127

    def weights(dtype, *shape):
        return integers(dtype, *shape, low=middle(dtype) - limit, high=middle(dtype) + limit)

    return weights, {} if limit == 50 else EXACT


def middle(dtype):
    return 128 if dtype is np.uint8 else 0


def zero_point(dtype, *shape):
    return integers(dtype, *shape, low=middle(dtype) - 9, high=middle(dtype) + 9)


def centred(values, zero):
    return values.astype(np.int32) - zero


def quantize(real, scale, zero):
    limits = np.iinfo(zero.dtype)
    return np.clip(np.rint(real / scale) + zero, limits.min, limits.max).astype(zero.dtype)


def convolve(x, w, group=1, stride=1, pad=0):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = sliding_window_view(padded, w.shape[2:], axis=(2, 3))[:, :, ::stride, ::stride]
    groups = zip(np.split(windows, group, 1), np.split(w, group), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in groups], 1)


@pytest.mark.parametrize("opset", [10, 13, 21])
@pytest.mark.parametrize("dtype", BYTES)
def test_quantize_rounds_halves_to_even_and_saturates(dtype, opset):
    edges = f32(0.25, 0.75, 1.25, -0.25, -0.75, 1e4, -1e4, 1e20, -np.inf, np.inf)
    scale, zero = np.float32(0.5), zero_point(dtype)
    assert_matches_numpy(
        lambda x: quantize(x, scale, zero),
        "y = QuantizeLinear(x, s, z)",
        [{"x": edges}, *({"x": normal(width) * 40} for width in [0, *WIDTHS])],
        {"s": scale, "z": zero},
        opset=opset,
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize("width", [5, 1617])
def test_a_scale_for_each_channel(width, dtype, axis, fed):
    x = normal(3, 17, width) * 50
    grid = {"s": positive(x.shape[axis]), "z": zero_point(dtype, x.shape[axis])}
    assert_matches_cpu(
        f"q = QuantizeLinear<axis={axis}>(x, s, z)  y = DequantizeLinear<axis={axis}>(q, s, z)",
        **fed_or_constant(fed, {"x": x}, grid),
        outputs=["q", "y"],
    )


def test_without_a_zero_point():
    assert_matches_cpu(
        """a = QuantizeLinear(x, s)  b = QuantizeLinear<output_dtype=3>(x, s)
        c = DequantizeLinear(narrow, s)  d = DequantizeLinear(wide, s)""",
        {"x": normal(37) * 9, "narrow": integers(np.int8, 37), "wide": integers(np.int32, 37)},
        {"s": np.float32(0.125)},
    )


@pytest.mark.parametrize("threads", THREADS)
def test_dynamic_quantization_always_includes_zero(threads):
    tensors = [normal(3, 17), positive(2, 33), -positive(1, 1), 0 * normal(2, 5), normal(301, 523)]
    assert_matches_cpu(
        "y, s, z = DynamicQuantizeLinear(x)", [{"x": x} for x in tensors], threads=threads
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize(("activations", "kind"), PAIRS)
def test_matmul_integer(activations, kind, per_column, fed, unsaturated):
    weights, config = unsaturated
    w, xz, wz = weights(kind, 67, 33), zero_point(activations), zero_point(kind, *[33][:per_column])
    operands = {"w": w, "xz": xz, "wz": wz}
    assert_matches_numpy(
        lambda x, **_: centred(x, xz) @ centred(w, wz),
        "y = MatMulInteger(x, w, xz, wz)",
        [{"x": integers(activations, 2, n, 67)} | (operands if fed else {}) for n in (1, 0, 19)],
        {} if fed else operands,
        config=config,
    )


@pytest.mark.parametrize(
    ("activations", "kind", "config"),
    [(np.int8, np.int8, {}), (np.uint8, np.uint8, {}), (np.uint8, np.int8, EXACT)],
)
def test_extreme_values_are_exact_where_the_cpu_provider_is(activations, kind, config):
    limits = np.iinfo(activations)
    w = np.tile(kind([np.iinfo(kind).min, np.iinfo(kind).max, 1]), (1030, 6))
    assert_matches_numpy(
        lambda x: centred(x, 0) @ centred(w, 0),
        "y = MatMulInteger(x, w)",
        [{"x": np.full((4, 1030), value, activations)} for value in (limits.min, limits.max)],
        {"w": w},
        config=config,
    )


@pytest.mark.parametrize(("left", "right"), [((9,), (9, 5)), ((3, 9), (9,)), ((9,), (2, 9, 5))])
def test_matmul_integer_takes_vectors(left, right):
    feed = {"a": integers(np.uint8, *left), "b": integers(np.uint8, *right), "z": np.uint8(9)}
    assert_matches_cpu("y = MatMulInteger(a, b, z, z)", feed)


@pytest.mark.parametrize("shape", [(), (3,), (1, 3), (2, 1), (2, 3)], ids=str)
def test_qgemms_addend_broadcasts_against_a_scale_for_each_column(shape):
    weights = {
        "xs": np.float32(0.1),
        "xz": np.uint8(3),
        "w": integers(np.int8, 4, 3, low=-64, high=64),
    }
    weights |= {
        "ws": positive(3),
        "wz": np.zeros(3, np.int8),
        "c": integers(np.int32, *shape, low=-999, high=999),
    }
    assert_matches_cpu(
        "y = com.microsoft.QGemm(x, xs, xz, w, ws, wz, c)", {"x": integers(np.uint8, 2, 4)}, weights
    )


def test_matmul_integer_broadcasts_its_batches():
    assert_matches_numpy(
        lambda a, b: centred(a, 0) @ centred(b, 0),
        "y = MatMulInteger(a, b)",
        {"a": integers(np.uint8, 2, 1, 3, 9), "b": integers(np.uint8, 4, 9, 5)},
    )


@pytest.mark.parametrize(("group", "stride", "pad"), [(1, 1, 0), (1, 2, 1), (2, 1, 1), (18, 1, 2)])
@pytest.mark.parametrize(("activations", "kind"), PAIRS)
def test_conv_integer_pads_with_the_zero_point(activations, kind, group, stride, pad, unsaturated):
    weights, config = unsaturated
    w, xz, wz = weights(kind, 18, 18 // group, 3, 3), zero_point(activations), zero_point(kind)
    assert_matches_numpy(
        lambda x: convolve(centred(x, xz), centred(w, wz), group, stride, pad),
        node("ConvInteger", "x, w, xz, wz", group=group, strides=[stride] * 2, pads=[pad] * 4),
        [{"x": integers(activations, batch, 18, 7, 6)} for batch in (1, 2)],
        {"w": w, "xz": xz, "wz": wz},
        config=config,
    )


def grids(activations, kind, channels):
    """Scales and zero points of x, w and y. Signed weights are symmetric, as is usual."""
    return {
        "xs": np.float32(0.02),
        "xz": zero_point(activations),
        "ws": positive(*channels) / 200,
        "wz": zero_point(kind, *channels) if kind is np.uint8 else np.zeros(channels, kind),
        "ys": np.float32(0.5),
        "yz": zero_point(activations),
    }


@pytest.mark.parametrize("channels", [(), (18,)], ids=str)
@pytest.mark.parametrize(("group", "size"), [(1, 1), (1, 3), (3, 3), (18, 3)])
@pytest.mark.parametrize(("activations", "kind"), PAIRS)
def test_qlinear_conv(activations, kind, group, size, channels, unsaturated):
    weights, config = unsaturated
    w, g = weights(kind, 18, 18 // group, size, size), grids(activations, kind, channels)
    bias = integers(np.int32, 18, low=-9999, high=9999)

    def exact(x):
        sums = convolve(centred(x, g["xz"]), centred(w, g["wz"].reshape(-1, 1, 1, 1)), group, pad=1)
        real = (sums + bias[:, None, None]) * (g["xs"] * g["ws"]).reshape(-1, 1, 1)
        return quantize(real, g["ys"], g["yz"])

    assert_matches_numpy(
        exact,
        node("QLinearConv", "x, xs, xz, w, ws, wz, ys, yz, b", group=group, pads=[1] * 4),
        {"x": integers(activations, 2, 18, 7, 6)},
        g | {"w": w, "b": bias},
        config=config,
        tolerance=ONE_STEP,
    )


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("channels", [(), (131,)], ids=str)
@pytest.mark.parametrize(("activations", "kind"), PAIRS)
def test_qlinear_matmul(activations, kind, channels, threads, unsaturated):
    weights, config = unsaturated
    w, g = weights(kind, 67, 131), grids(activations, kind, channels)

    def exact(x):
        sums = centred(x, g["xz"]) @ centred(w, g["wz"])
        return quantize(sums * (g["xs"] * g["ws"]), g["ys"], g["yz"])

    assert_matches_numpy(
        exact,
        "y = QLinearMatMul(x, xs, xz, w, ws, wz, ys, yz)",
        [{"x": integers(activations, 2, rows, 67)} for rows in (1, 150)],
        g | {"w": w},
        config=config,
        threads=threads,
        tolerance=ONE_STEP,
    )


@pytest.mark.parametrize("requantized", [False, True])
@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("activations", BYTES)
def test_qgemm(activations, transposed, requantized, unsaturated):
    weights, config = unsaturated
    w, g = weights(np.int8, 67, 33), grids(activations, np.int8, (33,))
    bias = integers(np.int32, 33, low=-9999, high=9999)

    def exact(x):
        real = (centred(x, g["xz"]) @ centred(w, 0) + bias) * (0.5 * g["xs"] * g["ws"])
        return quantize(real, g["ys"], g["yz"]) if requantized else np.float32(real)

    operands = "x, xs, xz, w, ws, wz, b" + (", ys, yz" if requantized else "")
    assert_matches_numpy(
        exact,
        node("com.microsoft.QGemm", operands, transB=transposed, alpha=0.5),
        {"x": integers(activations, 5, 67)},
        g | {"w": w.T if transposed else w, "b": bias},
        config=config,
        tolerance=ONE_STEP if requantized else 1e-5,
    )


@pytest.mark.parametrize("dtype", BYTES)
def test_qlinear_add(dtype):
    shapes = [((2, 3, 17), (2, 3, 17)), ((2, 1, 17), (1, 3, 1)), ((1, 1, 1), (2, 3, 65))]
    assert_matches_cpu(
        "y = com.microsoft.QLinearAdd(a, xs, xz, b, ws, wz, sum_scale, yz)",
        [{"a": integers(dtype, *a), "b": integers(dtype, *b)} for a, b in shapes],
        grids(dtype, dtype, ()) | {"sum_scale": np.float32(0.017)},
        tolerance=ONE_STEP,
    )


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("dtype", BYTES)
def test_qlinear_global_average_pool(dtype, channels_last):
    assert_matches_cpu(
        node(
            "com.microsoft.QLinearGlobalAveragePool",
            "x, xs, xz, ws, yz",
            channels_last=channels_last,
        ),
        [
            {"x": integers(dtype, 2, *sides)}
            for sides in ((17, 7, 9), (67, 71, 3), (1, 3, 2), (5, 5, 40), (8, 8, 7))
        ],
        grids(dtype, dtype, ()),
        tolerance=ONE_STEP,
    )


def dynamically_quantized(x):
    """x as DynamicQuantizeLinear sees it: integers round its zero point, and their scale."""
    low, high = min(x.min(), 0), max(x.max(), 0)
    scale = np.float32((high - low) / 255)
    zero = np.uint8(np.rint(-low / scale))
    return centred(quantize(x, scale, zero), zero), scale


DYNAMIC = {
    "spelt out": """q, s, z = DynamicQuantizeLinear(x)  m = MatMulInteger(q, w, z, wz)
        f = Cast<to=1>(m)  both = Mul(s, ws)  p = Mul(f, both)  y = Add(b, p)""",
    "one node": "y = com.microsoft.DynamicQuantizeMatMul(x, w, ws, wz, b)",
    "two nodes": """q, s, z = DynamicQuantizeLinear(x)
        y = com.microsoft.MatMulIntegerToFloat(q, w, s, ws, z, wz, b)""",
}


@pytest.mark.parametrize("channels", [(), (33,)], ids=str)
@pytest.mark.parametrize("kind", BYTES)
@pytest.mark.parametrize("spelling", DYNAMIC)
def test_dynamic_matmul(spelling, kind, channels, unsaturated):
    weights, config = unsaturated
    w, g, bias = weights(kind, 67, 33), grids(np.uint8, kind, channels), normal(33)

    def exact(x):
        steps, scale = dynamically_quantized(x)
        return np.float32(steps @ centred(w, g["wz"]) * (scale * g["ws"]) + bias)

    feeds = [{"x": normal(2, 1, 67)}, {"x": positive(1, 19, 67)}, {"x": normal(2, 1, 67) * 9}]
    assert_matches_numpy(exact, DYNAMIC[spelling], feeds, g | {"w": w, "b": bias}, config=config)


def test_dynamic_matmul_where_no_shape_is_inferred():
    assert_matches_cpu(
        "x = GroupNormalization<num_groups=1>(raw, g, g) " + DYNAMIC["spelt out"],
        {"raw": normal(2, 1, 9)},
        grids(np.uint8, np.uint8, ())
        | {"w": integers(np.uint8, 9, 5), "b": normal(5), "g": f32(1)},
        tolerance=1e-2,
    )


@pytest.mark.parametrize("kind", BYTES)
def test_dynamic_convolution(kind, unsaturated):
    weights, config = unsaturated
    w, g, bias = weights(kind, 17, 9, 3, 3), grids(np.uint8, kind, ()), normal(17, 1, 1)

    def exact(x):
        steps, scale = dynamically_quantized(x)
        return np.float32(convolve(steps, centred(w, g["wz"]), pad=1) * (scale * g["ws"]) + bias)

    assert_matches_numpy(
        exact,
        DYNAMIC["spelt out"].replace("MatMulInteger", "ConvInteger<pads=[1,1,1,1]>"),
        [{"x": normal(1, 9, 6, 7) + shift} for shift in (0, 1, -5)],
        g | {"w": w, "b": bias},
        config=config,
    )


@pytest.mark.parametrize("unidirectional", [0, 1])
@pytest.mark.parametrize("kind", BYTES)
def test_qattention(kind, unidirectional):
    w = integers(kind, 24, 72, low=middle(kind) - 50, high=middle(kind) + 50)
    operands = "x, w, b, xs, ws, lengths, xz, wz"
    assert_matches_cpu(
        node("com.microsoft.QAttention", operands, num_heads=3, unidirectional=unidirectional),
        {"x": integers(np.uint8, 2, 5, 24), "lengths": np.int32([5, 3])},
        grids(np.uint8, kind, ()) | {"w": w, "b": normal(72)},
    )


@pytest.mark.parametrize("op", ["Tanh(d)", "Softmax(d)", "Transpose(d)", "Mul(d, d)", "Relu(d)"])
def test_any_op_between_dequantize_and_quantize(op):
    assert_matches_cpu(
        f"d = DequantizeLinear(x, xs, xz)  f = {op}  y = QuantizeLinear(f, ws, yz)",
        {"x": integers(np.uint8, 9, 17)},
        grids(np.uint8, np.uint8, ()),
        tolerance=ONE_STEP,
    )


def test_weights_alone_are_quantized():
    assert_matches_cpu(
        "d = DequantizeLinear(w, ws)  y = MatMul(x, d)",
        {"x": normal(3, 67)},
        {"w": integers(np.int8, 67, 33), "ws": positive(33)},
        optimise=False,  # or both providers would round x
    )


@pytest.mark.parametrize("odd", [[np.nan], [np.inf], [-np.inf], [np.inf, -np.inf], [np.nan] * 3])
def test_dynamic_quantization_of_nan_and_infinity(odd):
    feeds = [{"x": f32(*odd)}, {"x": f32(1, *odd, -2)}, {"x": f32(*odd, *[0] * 5000, 1, -2)}]
    assert_matches_cpu("y, scale, zero = DynamicQuantizeLinear(x)", feeds, tolerance=0)


@pytest.mark.parametrize("scale", [1e-30, 0.0039, 0.1, 1 - 2**-24, 3, 7e25])
def test_quantising_by_one_scale_rounds_the_true_quotient(scale):
    ties = ((np.arange(-130, 130) + 0.5) * np.float32(scale)).astype(np.float32)
    near = [(ties.view(np.int32) + step).view(np.float32) for step in range(-2, 3)]
    x = np.concatenate([*near, np.float32([np.inf, -np.inf, 3e38, -3e38, 0, np.nan])])
    weights = {"s": np.float32(scale), "z": np.uint8(128)}
    assert_matches_cpu("y = QuantizeLinear(x, s, z)", {"x": x}, weights)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("length", [63, 64, 1000, 9001])
def test_long_rows_that_each_have_a_grid(length, dtype):
    scales = np.float32([0.25, 0.013, 1e-30, 3e30, -0.5])
    x = normal(2, 5, length) * 90 * scales[:, None]
    x[:, 0] = np.round(x[:, 0] * 8) / 8  # ties
    weights = {"s": scales, "z": integers(dtype, 5)}
    assert_matches_cpu("y = QuantizeLinear<axis=1>(x, s, z)", {"x": x}, weights, tolerance=0)
