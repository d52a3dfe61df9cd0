import numpy as np
import pytest

from tests.ops.cases import NEWEST_OPSET, THREADS, WIDTHS
from tests.support import assert_matches_cpu, integers, node, normal, positive

POOLS = {
    "max": ("MaxPool", {}),
    "average": ("AveragePool", {}),
    "average with padding": ("AveragePool", {"count_include_pad": 1}),
}
# Attributes for three dimensions. Pools of lower rank take the first of each.
WINDOWS = [
    {},
    {"strides": [2, 3, 1]},
    {"strides": [2, 2, 2], "pads": [1, 1, 1]},
    {"strides": [2, 2, 2], "ceil_mode": 1},
    {"strides": [2, 2, 2], "pads": [1, 1, 1], "ceil_mode": 1},
    {"strides": [4, 3, 4], "pads": [1, 1, 0], "ceil_mode": 1},
    {"dilations": [2, 3, 1], "pads": [1, 1, 1]},
    {"auto_pad": "VALID", "strides": [2, 2, 2]},
    {"auto_pad": "SAME_UPPER", "strides": [2, 1, 2]},
    {"auto_pad": "SAME_LOWER", "strides": [2, 1, 2]},
]


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("pool", POOLS)
def test_windows(pool, rank, window):
    op, attributes = POOLS[pool]
    window = {k: v[:rank] if isinstance(v, list) else v for k, v in window.items()}
    if "pads" in window:
        window["pads"] *= 2
    assert_matches_cpu(
        node(op, "x", kernel_shape=[3, 2, 3][:rank], **window, **attributes),
        [{"x": normal(2, 3, *image[:rank])} for image in [(6, 6, 6), (7, 10, 5)]],
        opset=19,
    )


@pytest.mark.parametrize("opset", [7, NEWEST_OPSET])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_uneven_padding_and_an_empty_batch(op, opset):
    feeds = [{"x": -positive(batch, 3, 5, 6)} for batch in (1, 0)]
    assert_matches_cpu(node(op, "x", kernel_shape=[3, 3], pads=[0, 2, 1, 0]), feeds, opset=opset)


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
@pytest.mark.parametrize("image", [(33,), (7, 7), (1, 1), (2, 3, 4)], ids=str)
def test_global_pools(op, image):
    feeds = [{"x": normal(2, channels, *image)} for channels in WIDTHS]
    assert_matches_cpu(f"y = {op}(x)", feeds, opset=7)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_max_pool_on_bytes(dtype):
    feed = {"x": integers(dtype, 1, 17, 5, 6)}
    assert_matches_cpu("y = MaxPool<kernel_shape=[2,2], pads=[1,1,1,1]>(x)", feed)


def test_max_pool_of_very_low_values():
    feed = {"x": np.full((1, 9, 4, 4), np.finfo(np.float32).min)}
    assert_matches_cpu("y = MaxPool<kernel_shape=[2,2]>(x)  z = GlobalMaxPool(x)", feed)


@pytest.mark.parametrize("threads", THREADS)
def test_large_images_in_both_layouts(threads):
    window = "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]"
    pools = [f"MaxPool<{window}>", f"AveragePool<{window}>", "GlobalAveragePool", "GlobalMaxPool"]
    nodes = [f"{x}{index} = {pool}({x})" for index, pool in enumerate(pools) for x in "xc"]
    assert_matches_cpu(
        "c = Conv(x, w) " + " ".join(nodes),
        {"x": normal(2, 33, 57, 61)},
        {"w": normal(33, 33, 1, 1)},
        threads=threads,
    )


@pytest.mark.parametrize("ceil_mode", [0, 1])
@pytest.mark.parametrize(
    ("op", "count_include_pad"), [("MaxPool", None), ("AveragePool", 0), ("AveragePool", 1)]
)
@pytest.mark.parametrize("opset", [11, 21])
def test_an_image_smaller_than_the_window(op, count_include_pad, ceil_mode, opset):
    attributes = {"ceil_mode": ceil_mode, "count_include_pad": count_include_pad}
    assert_matches_cpu(
        node(op, "x", kernel_shape=[4, 3], strides=[3, 2], **attributes),
        [{"x": normal(2, 3, height, width)} for height in (1, 2, 3, 4) for width in (1, 2, 7)],
        opset=opset,
    )


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_same_centres_windows_that_skip_part_of_the_image(auto_pad):
    body = node("AveragePool", "x", kernel_shape=[2], strides=[6], auto_pad=auto_pad)
    assert_matches_cpu(body, [{"x": normal(1, 3, size)} for size in range(1, 14)])
