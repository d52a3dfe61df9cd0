"""bf16, its emulation, and models stored in float16."""

import numpy as np
import onnx
import pytest

from tests.support import (
    assert_close,
    assert_matches,
    assert_matches_cpu,
    build_model,
    i64,
    normal,
    open_claimed,
    open_cpu_session,
    report,
    run,
    run_script,
)

BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
LAYERS = {
    "MatMul": ((2, 19, 67), (67, 33)),
    "Gemm<transB=1>": ((1, 67), (33, 67)),
    "Conv<pads=[1,1,1,1]>": ((1, 16, 14, 14), (24, 16, 3, 3)),
    "Conv<strides=[2]>": ((2, 3, 41), (17, 3, 5)),
    "ConvTranspose<strides=[2,2]>": ((1, 16, 5, 5), (16, 9, 2, 2)),
}


def rounded(arrays):
    return {name: array.astype(BFLOAT16).astype(np.float32) for name, array in arrays.items()}


def has_bf16():
    return report(build_model("y = Relu(x)", {"x": normal(1)}))["processor"]["bf16"]


@pytest.fixture(params=["emulated_bf16", "bf16"])
def options(request):
    if request.param == "bf16" and not has_bf16():
        pytest.skip("this processor has no bf16")
    return {"precision": request.param}


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("layer", LAYERS)
def test_operands_are_rounded_and_sums_are_not(layer, fed, options):
    body = f"y = {layer}(x, w)"
    operands = dict(zip("xw", (normal(*shape) for shape in LAYERS[layer]), strict=True))
    expected = open_cpu_session(build_model(body, operands)).run(None, rounded(operands))
    weights = {} if fed else {"w": operands.pop("w")}
    assert_matches(lambda *_: expected, body, operands, weights, options=options)


def test_all_but_products_stays_f32(options):
    assert_matches_cpu(
        """s = Softmax(x)  n = LayerNormalization(x, g)  t = Tanh(x)  m = ReduceMean(x)
        size = Size(x)  f = Cast<to=1>(size)  d = Div(x, f)""",
        {"x": normal(7, 43)},
        {"g": normal(43)},
        options=options,
    )


def attention_block(dtype):
    body = """m = MatMul(x, w)  h = Reshape(m, heads)  q = Transpose<perm=[0,2,1,3]>(h)
        k = Transpose<perm=[0,2,3,1]>(h)  s = MatMul(q, k)  masked = Add(s, mask)
        p = Softmax(masked)  c = MatMul(p, q)  t = Transpose<perm=[0,2,1,3]>(c)
        f = Reshape(t, flat)  r = Add(f, x)  n = LayerNormalization(r, g)  y = Gelu(n)"""
    mask = np.where(np.tri(9), 0, np.finfo(dtype).min).astype(dtype)
    weights = {"w": dtype(normal(32, 32) / 12), "g": dtype(normal(32))}
    feed = {"x": dtype(normal(2, 9, 32)), "mask": mask}
    return body, feed, weights | {"heads": i64(0, 0, 4, 8), "flat": i64(0, 0, 32)}


def residual_block(dtype):
    body = """a = Conv<pads=[1,1,1,1]>(x, w, b)  r = Relu(a)  d = Conv<group=16>(r, v)
        s = Add(d, x)  p = MaxPool<kernel_shape=[2,2]>(s)  u = Resize(p, "", scales)
        j = Concat<axis=1>(u, u)  y = GlobalAveragePool(j)"""
    weights = {"w": normal(16, 16, 3, 3) / 12, "b": normal(16), "v": normal(16, 1, 1, 1)}
    weights = {name: dtype(weight) for name, weight in weights.items()}
    return body, {"x": dtype(normal(2, 16, 13, 12))}, weights | {"scales": np.float32([1, 1, 2, 2])}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("block", [attention_block, residual_block])
def test_a_block_stays_close_and_keeps_its_types(block, dtype, options):
    assert_matches_cpu(*block(dtype), options=options, tolerance=2e-2)


@pytest.mark.parametrize("block", [attention_block, residual_block])
def test_a_float16_model_in_f32_arithmetic(block):
    assert_matches_cpu(*block(np.float16), tolerance=4e-3)


def test_float16_sums_do_not_stall():
    assert_matches_cpu(
        "y = MatMul(x, w)  z = ReduceSum(x)",
        {"x": np.ones((1, 5000), np.float16)},
        {"w": np.ones((5000, 3), np.float16)},
    )


@pytest.mark.parametrize("kept", ["Left", " Left , z "])
def test_f32_nodes_keeps_the_named_nodes_exact(kept, options):
    feed, weights = {"x": normal(5, 67)}, {"w": normal(67, 33)}
    body = "[Left] y = MatMul(x, w)  n = Neg(x)  z = MatMul(n, w)"
    model = build_model(body, feed, weights)
    y, z = run(open_claimed(model, options | {"f32_nodes": kept}), feed)
    exact, rough = feed["x"] @ weights["w"], rounded(feed)["x"] @ rounded(weights)["w"]
    assert_close([y, z], [exact, -exact if "z" in kept else -rough])


def test_bf16_on_a_processor_without_it_warns_once_and_runs_in_f32(tmp_path):
    code = """
        import onnxruntime as ort, onnxruntime_ep_onednn
        from tests.support import assert_close, build_model, normal
        x, w = normal(5, 67), normal(67, 33)
        model = build_model("y = MatMul(x, w)", {"x": x}, {"w": w})
        providers = [(onnxruntime_ep_onednn.register(), {"precision": "bf16"})]
        for _ in range(2):
            session = ort.InferenceSession(model, providers=providers, enable_fallback=0)
            assert_close(session.run(None, {"x": x}), [x @ w])
    """
    lines = run_script(code, tmp_path, ONEDNN_MAX_CPU_ISA="AVX2").stderr.splitlines()
    assert len([line for line in lines if "bf16" in line and "f32" in line]) == 1
