import numpy as np
import pytest

from tests.ops.cases import NEWEST_OPSET, THREADS, fed_or_constant
from tests.support import assert_matches_cpu, assert_matches_numpy, node, normal

PADDED = "pads=[1,1,1,1]"


def window(rank, stride=1, dilation=1, before=0, after=0, auto_pad=None):
    pads = None if auto_pad else [before] * rank + [after] * rank
    return {
        "strides": [stride] * rank,
        "dilations": [dilation] * rank,
        "pads": pads,
        "auto_pad": auto_pad,
    }


WINDOWS = [
    {},
    {"stride": 2, "before": 1, "after": 1},
    {"stride": 4, "after": 2},
    {"dilation": 2, "before": 2},
    {"before": 3, "after": 4},
    {"auto_pad": "VALID"},
    {"auto_pad": "SAME_UPPER", "stride": 2},
    {"auto_pad": "SAME_LOWER", "stride": 2},
]


@pytest.mark.parametrize("settings", WINDOWS, ids=str)
@pytest.mark.parametrize("group", [1, 2, 6])
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_windows(op, rank, group, settings):
    channels = (12, 6 // group) if op == "Conv" else (6, 12 // group)
    assert_matches_cpu(
        node(op, "x, w, b", group=group, **window(rank, **settings)),
        [{"x": normal(2, 6, *image[:rank])} for image in [(9, 8, 7), (8, 11, 7)]],
        {"w": normal(*channels, *(3, 2, 3)[:rank]), "b": normal(12)},
        opset=11,
    )


@pytest.mark.parametrize("opset", [7, NEWEST_OPSET])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_fed_weights_change_between_runs(op, opset):
    feeds = [
        {"x": normal(1, 5, 8, 8), "w": normal(5, 5, size, size), "b": normal(5)}
        for size in (3, 3, 1)
    ]
    assert_matches_cpu(f"y = {op}(x, w, b)", feeds, opset=opset)


@pytest.mark.parametrize("kernel", [(1, 1), (3, 3), (7, 7), (1, 7)], ids=str)
@pytest.mark.parametrize(("inputs", "outputs"), [(1, 8), (3, 32), (24, 40), (64, 1)])
def test_packed_weights_serve_every_image_size(inputs, outputs, kernel):
    images = [(1, 7, 7), (1, 56, 56), (3, 1, 1), (0, 9, 9), (1, 2, 131), (1, 7, 7)]
    assert_matches_cpu(
        'y = Conv<auto_pad="SAME_UPPER">(x, w)',
        [{"x": normal(batch, inputs, height, width)} for batch, height, width in images],
        {"w": normal(outputs, inputs, *kernel)},
    )


@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 0, 0, 0], [2, 0, 1, 3]], ids=str)
@pytest.mark.parametrize(("inputs", "outputs"), [(16, 16), (17, 33), (64, 48), (128, 72)])
def test_3x3_on_images_large_enough_for_winograd(inputs, outputs, pads):
    images = [(1, 12, 12), (2, 13, 15), (1, 14, 14), (1, 28, 30), (1, 5, 5)]
    assert_matches_cpu(
        f"c = Conv<pads={pads}>(x, w, b)  y = Relu(c)",
        [{"x": normal(batch, inputs, height, width)} for batch, height, width in images],
        {"w": normal(outputs, inputs, 3, 3), "b": normal(outputs)},
    )


@pytest.mark.parametrize("side", [7, 14, 41])
@pytest.mark.parametrize("threads", [1, 3])
def test_winograd_with_weights_too_large_to_keep(side, threads):
    x = normal(1, 250, side, side)
    odd = x.copy()
    odd[0, 3, 2, 2], odd[0, 9, 6, 0] = np.inf, np.nan
    assert_matches_cpu(
        "y = Conv<pads=[1,1,1,1]>(x, w, b)",
        [{"x": x}, {"x": odd}],
        {"w": normal(261, 250, 3, 3), "b": normal(261)},
        threads=threads,
    )


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("size", [3, 5])
@pytest.mark.parametrize("channels", [8, 17, 96])
def test_inverted_residual_block(channels, size, stride):
    depthwise = node(
        "Conv", "r, w, b", "d", group=channels, **window(2, stride, 1, size // 2, size // 2)
    )
    assert_matches_cpu(
        f"e = Conv(x, u, b)  r = Clip(e, low, high)  {depthwise} s = HardSwish(d)  y = Conv(s, v)",
        [{"x": normal(*shape)} for shape in [(1, 16, 57, 56), (2, 16, 7, 7), (1, 16, 1, 2)]],
        {
            "u": normal(channels, 16, 1, 1),
            "w": normal(channels, 1, size, size),
            "v": normal(16, channels, 1, 1),
            "b": normal(channels),
            "low": np.float32(0),
            "high": np.float32(6),
        },
    )


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize(
    ("convolution", "x", "w"),
    [
        (f"Conv<{PADDED}>", (2, 32, 57, 55), (48, 32, 3, 3)),
        (f"Conv<{PADDED}>", (1, 200, 7, 7), (136, 200, 3, 3)),
        ("Conv<strides=[2,2], pads=[3,3,3,3]>", (1, 3, 129, 131), (32, 3, 7, 7)),
        ("Conv", (3, 72, 29, 31), (136, 72, 1, 1)),
        ("Conv<strides=[2,2]>", (1, 72, 29, 31), (136, 72, 1, 1)),
        (f"Conv<group=72, {PADDED}>", (2, 72, 57, 55), (72, 1, 3, 3)),
        ("Conv<strides=[5]>", (1, 1, 16000), (64, 1, 10)),
        ("Conv<strides=[2]>", (1, 64, 3199), (64, 64, 3)),
        ("Conv<group=4, pads=[64,64]>", (1, 64, 149), (64, 16, 128)),
        ("Conv<strides=[16,16]>", (1, 3, 96, 96), (72, 3, 16, 16)),
        ("ConvTranspose<strides=[2,2]>", (1, 32, 41, 39), (32, 24, 4, 4)),
        ("ConvTranspose<strides=[10], pads=[5,5]>", (1, 32, 301), (32, 16, 20)),
    ],
    ids=str,
)
def test_large_layers(convolution, x, w, threads):
    assert_matches_cpu(
        f"y = {convolution}(x, w)", {"x": normal(*x)}, {"w": normal(*w)}, threads=threads
    )


def test_an_output_that_sees_only_padding_is_the_bias():
    bias = normal(4)
    assert_matches_numpy(
        lambda x: np.pad(x * 2, [(0, 0), (0, 0), (3, 3)]) + bias[:, None],
        "y = Conv<pads=[3, 3], group=4>(x, w, b)",
        {"x": normal(1, 4, 2)},
        {"w": np.full((4, 1, 1), 2, np.float32), "b": bias},
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    "attributes",
    [
        "strides=[3,3], pads=[1,1,1,1], output_padding=[2,2]",
        "strides=[3,2], output_padding=[1,1]",
        "strides=[2,2], output_shape=[11,12]",
        "strides=[2,2], output_shape=[10,9]",
        'strides=[2,2], output_shape=[10,9], auto_pad="SAME_UPPER"',
        "strides=[2,2], dilations=[2,1], output_padding=[1,0], kernel_shape=[3,3]",
    ],
)
def test_transposed_output_sizes(attributes, fed):
    operands = {"w": normal(3, 9, 3, 3), "b": normal(9)}
    assert_matches_cpu(
        f"y = ConvTranspose<{attributes}>(x, w, b)",
        **fed_or_constant(fed, {"x": normal(1, 3, 5, 5)}, operands),
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(("inputs", "outputs", "group"), [(2, 2, 1), (24, 1, 1), (24, 40, 2)])
@pytest.mark.parametrize("sides", [(0,), (0, 3), (3, 0), (0, 0), (2, 0, 2)], ids=str)
def test_an_empty_image_transposes_into_the_bias(sides, inputs, outputs, group, fed):
    operands = {"w": normal(inputs, outputs, *[3] * len(sides)), "b": normal(outputs * group)}
    # The CPU provider gives the same on one axis or two, and crashes on three.
    expected = np.ones((2, *(2 * side + 1 for side in sides), 1), np.float32) * operands["b"]
    assert_matches_numpy(
        lambda **_: np.moveaxis(expected, -1, 1),
        node("ConvTranspose", "x, w, b", group=group, strides=[2] * len(sides)),
        **fed_or_constant(fed, {"x": normal(2, inputs, *sides)}, operands),
    )


def test_one_weight_serves_two_different_convolutions():
    assert_matches_cpu(
        f"a = Conv<{PADDED}>(x, w)  b = Conv<strides=[2,2]>(a, w)  y = ConvTranspose(b, w)",
        {"x": normal(1, 16, 14, 14)},
        {"w": normal(16, 16, 3, 3)},
    )


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(("kernel", "group"), [(1, 1), (2, 1), (1, 4)])
def test_same_padding_crops_where_the_strides_skip_the_end(auto_pad, kernel, group):
    body = node("Conv", "x, w", auto_pad=auto_pad, strides=[5, 4], group=group)
    feeds = [{"x": normal(1, 4, side, side)} for side in (4, 5, 8, 10)]
    assert_matches_cpu(body, feeds, {"w": normal(4, 4 // group, kernel, kernel)})


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("kernel", [2, 3, 5, 7])
@pytest.mark.parametrize(("channels", "per_group"), [(3, 1), (33, 1), (18, 2), (36, 4), (24, 8)])
def test_depthwise_and_narrow_groups_at_every_edge(channels, per_group, kernel, stride):
    body = node(
        "Conv",
        "x, w, b",
        group=channels // per_group,
        strides=[1, stride],
        pads=[2, kernel // 2, 0, kernel],
    )
    feeds = [{"x": normal(2, channels, 7, width)} for width in (1, 6, 7, 8, 29, 300)]
    assert_matches_cpu(
        body, feeds, {"w": normal(channels, per_group, kernel, kernel), "b": normal(channels)}
    )
