import numpy as np

from tests.passes.support import fused
from tests.support import i64, sample

HALVES = {"x": sample(np.float16, 3, 17), "z": sample(np.float16, 17, 2)}


def test_halves_that_are_only_moved_are_never_widened():
    body = "t = Transpose(x)  c = Concat<axis=1>(t, z)  y = Tile(c, repeats)"
    assert fused(body, HALVES, {"repeats": i64(2, 1)}, tolerance=0) == ["concat", "tile"]


def test_a_part_that_is_computed_keeps_the_whole_wide():
    found = fused("t = Transpose(x)  n = Neg(z)  y = Concat<axis=1>(t, n)", HALVES)
    assert found[-2:] == ["concat", "cast"]


def test_halves_that_are_gathered_are_never_widened():
    assert fused("y = Gather(x, picks)", HALVES, {"picks": i64(2, 0)}, tolerance=0) == ["gather"]
