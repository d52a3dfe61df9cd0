"""Which kernel takes a product, and how it is cut, on processors that this machine need not be."""

import pytest

from onnxruntime_ep_onednn import _native
from onnxruntime_ep_onednn.program import Type
from tests.support import assert_runs_on, normal, run_script

AVX2 = _native.imagined_processor(l2_bytes=512 << 10)
AVX512 = _native.imagined_processor(avx512=True, l2_bytes=1 << 20)
AMX = _native.imagined_processor(avx512=True, vnni=True, bf16=True, amx=True)
PROCESSORS = pytest.mark.parametrize(
    "processor", [AVX2, AVX512, AMX], ids=["avx2", "avx512", "amx"]
)


def describe(processor, rows, depth, columns, threads=1, type=Type.F32, batches=1):
    return _native.describe_product(
        processor,
        threads=threads,
        type=type,
        batches=batches,
        rows=rows,
        depth=depth,
        columns=columns,
    )


@pytest.mark.parametrize(
    ("rows", "depth", "columns", "kernel"),
    [
        (3136, 256, 256, "brg.*"),
        (1, 512, 512, "streamed"),
        (9, 3, 5, "streamed"),
        (900, 300, 1, "dots"),
        (99, 7, 1, "dots"),
        (99, 16, 1, "dots"),
        (301, 5, 296, "streamed"),
    ],
)
def test_the_kernel_that_suits_a_product_runs_it(rows, depth, columns, kernel):
    w = normal(depth, columns)
    assert_runs_on(
        kernel, lambda x: x @ w, "y = MatMul(x, w)", {"x": normal(rows, depth)}, {"w": w}
    )


def test_amx_takes_bf16_products_that_are_too_small_for_other_primitives():
    assert describe(AMX, 32, 256, 256, type=Type.BF16)["kernel"] == "onednn"
    assert describe(AMX, 32, 256, 256)["kernel"] == "streamed"


@pytest.mark.parametrize(("depth", "kernel"), [(32, "streamed"), (512, "onednn")])
def test_amx_takes_int8_products_only_if_they_are_deep(depth, kernel):
    if not _native.processor().vnni:
        pytest.skip("oneDNN's int8 kernels are looked for on this machine")
    assert describe(AMX, 3136, depth, 128, type=Type.I8)["kernel"] == kernel


def test_amx_gets_rows_of_bf16_that_are_padded_to_32():
    assert describe(AMX, 33, 33, 16, type=Type.BF16)["left_pitch"] == 64 * 2


@PROCESSORS
@pytest.mark.parametrize(
    "sizes", [(3136, 64, 256), (196, 1024, 256), (128, 768, 3072), (1, 1024, 32000)]
)
def test_a_heavy_product_has_tasks_for_64_threads(processor, sizes):
    assert describe(processor, *sizes, threads=64)["tasks"] >= 56


@PROCESSORS
def test_a_light_product_has_more_tasks_only_for_threads_that_would_be_idle(processor):
    sizes = 49, 960, 160
    assert describe(processor, *sizes, threads=2)["tasks"] <= 8
    assert describe(processor, *sizes, threads=64)["tasks"] >= 12


@PROCESSORS
@pytest.mark.parametrize("threads", [1, 2, 7, 64])
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (5, 0, 9), (100_000, 27, 32), (49, 4608, 512), (2000, 500, 5001)]
)
def test_tiles_hold_whole_panels_and_fit_the_cache(processor, threads, sizes):
    rows, _, columns = sizes
    tile = describe(processor, *sizes, threads=threads)
    assert 0 < tile["rows"] <= rows
    assert tile["columns"] == columns or tile["columns"] % tile["block"] == 0
    assert tile["rows"] * tile["columns"] * 4 <= 512 << 10


@PROCESSORS
def test_tiny_matrices_are_stacked(processor):
    assert describe(processor, 3, 3, 3, batches=2000)["stack"] > 100


@PROCESSORS
@pytest.mark.parametrize(("type", "depth"), [(Type.F32, 1), (Type.F32, 9), (Type.I8, 4)])
def test_shallow_weights_are_not_padded_to_many_times_their_size(processor, type, depth):
    held = describe(processor, 1, depth, 6400, type=type)["weight_bytes"]
    assert held <= 1.01 * 6400 * (depth * 4 + 4)


def test_the_caches_are_detected():
    assert _native.processor().l2_bytes >= 128 << 10


def test_register_refuses_a_processor_without_avx2(tmp_path):
    code = """
        import onnxruntime_ep_onednn
        try:
            onnxruntime_ep_onednn.register()
        except RuntimeError as error:
            print(error)
    """
    assert "AVX2" in run_script(code, tmp_path, ONEDNN_MAX_CPU_ISA="SSE41").stdout
