"""oneDNN falls back to a reference kernel without a word, and that is hundreds of times slower."""

import numpy as np
import pytest

from tests.support import build_model, instructions, run_script, sample


@pytest.mark.parametrize("rows", [1, 9, 300])
@pytest.mark.parametrize(
    ("op", "left", "right", "precision"),
    [
        ("MatMul", np.float32, np.float32, "f32"),
        pytest.param(
            "MatMul", np.float32, np.float32, "bf16", marks=pytest.mark.filterwarnings("ignore")
        ),
        ("MatMulInteger", np.uint8, np.int8, "f32"),
    ],
)
def test_no_product_runs_on_a_reference_kernel(op, left, right, precision, rows):
    sizes = [(depth, columns) for depth in (1, 3, 70) for columns in (1, 17, 40, 130)]
    feed = {f"x{i}": sample(left, rows, depth) for i, (depth, _) in enumerate(sizes)}
    weights = {f"w{i}": sample(right, *size) for i, size in enumerate(sizes)}
    body = " ".join(f"y{i} = {op}(x{i}, w{i})" for i in range(len(sizes)))
    found = instructions(build_model(body, feed, weights), feed, {"precision": precision})
    kernels = [one["kernel"] for one in found if one["kind"] == "matmul"]
    assert len(kernels) == len(sizes)
    assert all(kernel.startswith(("brg", "jit")) for kernel in kernels), kernels


def test_register_refuses_a_processor_without_avx2(tmp_path):
    code = """
        import onnxruntime_ep_onednn
        try:
            onnxruntime_ep_onednn.register()
        except RuntimeError as error:
            print(error)
    """
    assert "AVX2" in run_script(code, tmp_path, ONEDNN_MAX_CPU_ISA="SSE41").stdout
