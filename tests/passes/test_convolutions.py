import pytest

from tests.passes.support import fused
from tests.support import normal


@pytest.mark.parametrize(
    ("attributes", "image", "filters"),
    [
        ("group=1", (2, 5, 9, 8), (5, 17, 3, 2)),
        ("pads=[1, 0, 2, 1], strides=[1, 1]", (1, 16, 9, 8), (16, 16, 3, 3)),
        ("group=3, dilations=[2], pads=[4, 1], output_padding=[0]", (2, 6, 11), (6, 16, 3)),
        ("kernel_shape=[2, 1, 3]", (1, 3, 4, 5, 6), (3, 20, 2, 1, 3)),
    ],
)
def test_unit_strides_make_a_plain_convolution(attributes, image, filters):
    body = f"y = ConvTranspose<{attributes}>(x, w)"
    assert fused(body, {"x": normal(*image)}, {"w": normal(*filters)}) == ["conv"]


@pytest.mark.parametrize(
    "attributes", ["strides=[2]", "pads=[3, 0]", 'auto_pad="SAME_UPPER"', "output_shape=[10]"]
)
def test_any_other_stays_transposed(attributes):
    body = f"y = ConvTranspose<{attributes}>(x, w)"
    assert fused(body, {"x": normal(1, 4, 9)}, {"w": normal(4, 16, 3)}) == ["conv_transpose"]
