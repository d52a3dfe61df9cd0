"""Small networks as ONNX Runtime's own quantiser writes them."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

from tests.support import (
    build_model,
    i64,
    instructions,
    normal,
    open_claimed,
    open_cpu_session,
    partitions,
    run,
)

EXACT = {"session.x64quantprecision": "1"}
SIGNED, UNSIGNED = QuantType.QInt8, QuantType.QUInt8


def cnn(concat=True):
    body = f"""a = Conv<pads=[1,1,1,1]>(x, stem, bias)  r = Relu(a)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        d = Conv<group=16, pads=[1,1,1,1]>(p, depthwise, bias)  e = Conv(d, pointwise, bias)
        s = Add(e, p)  t = Relu(s)  j = {"Concat<axis=1>(t, p)" if concat else "Conv(t, widen)"}
        g = GlobalAveragePool(j)  f = Flatten(g)  y = Gemm<transB=1>(f, head, bias)"""
    weights = {
        "stem": normal(16, 3, 3, 3) / 5,
        "depthwise": normal(16, 1, 3, 3) / 3,
        "pointwise": normal(16, 16, 1, 1) / 4,
        "head": normal(16, 32) / 6,
        "bias": normal(16) / 4,
    }
    widen = {} if concat else {"widen": normal(32, 16, 1, 1) / 4}
    return body, {"x": normal(2, 3, 14, 14)}, weights | widen


def transformer():
    body = """m = MatMul(x, up)  a = Add(m, bias)  h = Reshape(a, heads)
        q = Transpose<perm=[0,2,1,3]>(h)  k = Transpose<perm=[0,2,3,1]>(h)  s = MatMul(q, k)
        p = Softmax(s)  c = MatMul(p, q)  t = Transpose<perm=[0,2,1,3]>(c)  f = Reshape(t, flat)
        o = MatMul(f, down)  r = Add(o, x)  y = LayerNormalization(r, bias)"""
    weights = {"up": normal(32, 32) / 12, "down": normal(32, 32) / 6, "bias": normal(32) / 2}
    return (
        body,
        {"x": normal(2, 9, 32)},
        weights | {"heads": i64(0, 0, 4, 8), "flat": i64(0, 0, 32)},
    )


class OneFeed(quantization.CalibrationDataReader):
    def __init__(self, feed):
        self.feeds = iter([feed])

    def get_next(self):
        return next(self.feeds, None)


def quantized(network, folder, dynamic=False, **settings):
    body, feed, weights = network
    model = onnx.load_from_string(build_model(body, feed, weights, opset=17))
    model, path = onnx.shape_inference.infer_shapes(model), folder / "int8.onnx"
    if dynamic:
        quantization.quantize_dynamic(model, path, **settings)
    else:
        quantization.quantize_static(model, path, OneFeed(feed), **settings)
    return path.read_bytes(), feed


def assert_agrees(model, feed, config=None):
    """A step's difference in one layer spreads through the next, so judge by the whole result."""
    session = open_claimed(model, config=config)
    assert len(partitions(session)) == 1
    (got,), (want,) = run(session, feed), open_cpu_session(model).run(None, feed)
    assert np.linalg.norm(got - want) < 0.02 * np.linalg.norm(want)


@pytest.mark.parametrize("reduce_range", [False, True])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", [SIGNED, UNSIGNED])
@pytest.mark.parametrize("network", [cnn, transformer])
def test_static_qdq(network, activations, per_channel, reduce_range, tmp_path):
    model, feed = quantized(
        network(),
        tmp_path,
        activation_type=activations,
        per_channel=per_channel,
        reduce_range=reduce_range,
    )
    assert_agrees(model, feed, None if reduce_range else EXACT)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("activations", "weights"), [(UNSIGNED, SIGNED), (UNSIGNED, UNSIGNED), (SIGNED, SIGNED)]
)
def test_operator_form(activations, weights, per_channel, tmp_path):
    model, feed = quantized(
        cnn(concat=False),
        tmp_path,
        quant_format=QuantFormat.QOperator,
        activation_type=activations,
        weight_type=weights,
        per_channel=per_channel,
        reduce_range=True,
    )
    assert_agrees(model, feed, EXACT)


@pytest.mark.parametrize(
    ("network", "per_channel"), [(cnn, False), (transformer, False), (transformer, True)]
)
@pytest.mark.parametrize("weights", [SIGNED, UNSIGNED])
def test_dynamic(weights, network, per_channel, tmp_path):
    model, feed = quantized(
        network(),
        tmp_path,
        dynamic=True,
        weight_type=weights,
        per_channel=per_channel,
        reduce_range=weights == SIGNED,
    )
    assert_agrees(model, feed)


@pytest.mark.parametrize("activations", [SIGNED, UNSIGNED])
def test_no_layer_runs_on_a_reference_kernel(activations, tmp_path):
    model, feed = quantized(cnn(), tmp_path, activation_type=activations, per_channel=True)
    kernels = [instruction["kernel"] for instruction in instructions(model, feed)]
    assert any(kernels)
    assert not [kernel for kernel in kernels if kernel.startswith("ref")]
