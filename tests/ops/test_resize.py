import numpy as np
import pytest

from tests.ops.cases import NEWEST_OPSET, THREADS, fed_or_constant
from tests.support import assert_matches_cpu, f32, i64, integers, node, normal

COORDINATES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
MODES = ["nearest", "linear", "cubic"]
SIZES = [(12, 14), (9, 20), (3, 4), (1, 1), (6, 7)]
SCALES = [(2, 2), (1.5, 3), (0.5, 0.75), (1, 2.6)]


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("mode", MODES)
def test_to_fed_sizes(mode, coordinates):
    assert_matches_cpu(
        node("Resize", 'x, "", "", s', mode=mode, coordinate_transformation_mode=coordinates),
        [{"x": normal(2, 3, 6, 7), "s": i64(2, 3, *size)} for size in SIZES],
        opset=19,
        static=True,
    )


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("mode", MODES)
def test_by_fed_scales(mode, coordinates):
    assert_matches_cpu(
        node("Resize", 'x, "", s', mode=mode, coordinate_transformation_mode=coordinates),
        [{"x": normal(2, 3, 6, 7), "s": f32(1, 1, *scales)} for scales in SCALES],
        opset=NEWEST_OPSET,
    )


@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest_rounding(rounding, coordinates):
    attributes = {"nearest_mode": rounding, "coordinate_transformation_mode": coordinates}
    assert_matches_cpu(
        node("Resize", 'x, "", "", s', **attributes),
        [{"x": normal(1, 2, 4, 8), "s": i64(1, 2, *size)} for size in [(8, 16), (2, 4), (16, 2)]],
        opset=13,
        static=True,
    )


@pytest.mark.parametrize("mode", MODES[:2])
def test_opset_10(mode):
    feeds = [{"x": normal(1, 3, 6, 8), "s": f32(1, 1, *scales)} for scales in SCALES]
    assert_matches_cpu(node("Resize", "x, s", mode=mode), feeds, opset=10)


def test_opset_11_passes_empty_tensors_for_what_it_does_not_use():
    assert_matches_cpu(
        'y = Resize<mode="linear">(x, none, scales)  z = Resize(x, none, none, sizes)',
        {"x": normal(1, 3, 4, 5)},
        {"none": f32(), "scales": f32(1, 1, 2, 2), "sizes": i64(1, 3, 8, 15)},
        opset=11,
    )


@pytest.mark.parametrize("attributes", ["cubic_coeff_a=-0.5", "exclude_outside=1"])
def test_cubic_variants(attributes):
    assert_matches_cpu(
        f'y = Resize<mode="cubic", {attributes}>(x, "", s)',
        {"x": normal(1, 3, 6, 7)},
        {"s": f32(1, 1, 2, 0.75)},
    )


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("mode", MODES[:2])
@pytest.mark.parametrize("scales", [(1, 1, 2.5), (1, 1, 2, 0.5, 3), (2, 3)], ids=str)
def test_other_ranks(scales, mode, fed):
    x = normal(*(2, 3, 4, 6, 5)[: len(scales)])
    arguments = fed_or_constant(fed, {"x": x}, {"s": f32(*scales)})
    assert_matches_cpu(node("Resize", 'x, "", s', mode=mode), **arguments)


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_axes_and_aspect_ratio(policy):
    assert_matches_cpu(
        node("Resize", 'x, "", "", s', mode="linear", axes=[3, 2], keep_aspect_ratio_policy=policy),
        {"x": normal(1, 2, 4, 6)},
        {"s": i64(9, 10)},
    )


@pytest.mark.parametrize("scale", [2, 1.03, 0.97, 0.3])
def test_nearest_on_bytes(scale):
    feeds = [{"x": integers(np.uint8, 1, 17, 4, width)} for width in (5, 16, 45, 700)]
    assert_matches_cpu('y = Resize(x, "", s)', feeds, {"s": f32(1, 1, 2, scale)})


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("mode", MODES)
def test_large_images_in_both_layouts(mode, threads):
    resize = f'Resize<mode="{mode}">'
    assert_matches_cpu(
        f'y = {resize}(x, "", s)  c = Conv(x, w)  z = {resize}(c, "", s)',
        {"x": normal(2, 17, 41, 43)},
        {"s": f32(1, 1, 2, 2), "w": normal(17, 17, 1, 1)},
        threads=threads,
    )


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("coordinates", [*COORDINATES, "tf_half_pixel_for_nn"])
def test_nearest_breaks_every_tie_alike(coordinates, rounding):
    body = node(
        "Resize",
        'x, "", "", s',
        nearest_mode=rounding,
        coordinate_transformation_mode=coordinates,
        axes=[0],
    )
    feeds = [
        {"x": np.arange(size, dtype=np.float32), "n": np.int64(wanted)}
        for size in range(2, 30, 2)
        for wanted in range(1, 30)
    ]
    assert_matches_cpu(f"s = Unsqueeze(n, first)  {body}", feeds, {"first": i64(0)}, tolerance=0)


@pytest.mark.parametrize("mode", MODES)
def test_an_axis_that_takes_many_tables(mode):
    feeds = [{"x": normal(1, 2, 1, 7001)}, {"x": normal(1, 2, 1, 7001)}]
    assert_matches_cpu(node("Resize", 'x, "", s', mode=mode), feeds, {"s": f32(1, 1, 1, 1.3)})
