import numpy as np
import pytest

from onnxruntime_ep_onednn.tools.faults.difference import measure
from tests.support import f32, i64


def test_the_error_is_relative_to_the_largest_magnitude():
    difference = measure("y", f32(-100, 1), f32(-100, 0), tolerance=0.02)
    assert difference.error == pytest.approx(0.01) and not difference.differs
    assert measure("y", f32(-100, 1), f32(-100, 0), tolerance=0.005).differs


@pytest.mark.parametrize(
    ("got", "want", "rms_error"),
    [
        (f32(3, 4.5), f32(3, 4), 0.1),
        (np.float64([3e300, 4.5e300]), np.float64([3e300, 4e300]), 0.1),
        (np.uint8([129, 127]), np.uint8([128, 128]), 1 / 25.6),
        (i64(3, 5), i64(3, 4), 0.2),
        (f32(1), f32(np.nan), None),
    ],
)
def test_the_rms_error_is_relative_to_the_usual_magnitude(got, want, rms_error):
    assert measure("y", got, want, tolerance=0).rms_error == pytest.approx(rms_error)


@pytest.mark.parametrize(
    ("got", "want", "differs"),
    [
        (f32(np.nan, np.inf, 1), f32(np.nan, np.inf, 1), False),
        (f32(0, 1), f32(np.nan, 1), True),
        (f32(np.nan, 1), f32(0, 1), True),
        (f32(np.inf, 2), f32(np.inf, 1), True),
        (f32(), f32(), False),
        (f32(1), f32(0), True),
        (f32(1, 1), f32(1), True),
        (i64(1), f32(1), True),
        (i64(50_001), i64(50_000), True),
        (np.uint8([199]), np.uint8([200]), False),
        (np.int8([-128]), np.int8([127]), True),
        (np.array(["a"], object), np.array(["b"], object), True),
        ([f32(1), f32(3)], [f32(1), f32(2)], True),
        ([f32(1)], [], True),
        ([{"cat": 0.501}], [{"cat": 0.5}], False),
    ],
)
def test_what_counts_as_different(got, want, differs):
    assert measure("y", got, want, tolerance=0.01).differs == differs
