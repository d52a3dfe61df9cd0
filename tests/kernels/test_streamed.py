"""Products with few rows and large weights, which run on the streaming kernels."""

import numpy as np
import pytest

from tests.support import assert_matches_cpu, assert_matches_numpy, integers, normal

ROWS = [1, 2, 3, 4, 5, 6, 7, 13, 47, 48, 49, 97, 144, 145]


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize(("depth", "columns"), [(257, 256), (300, 289), (1025, 95), (2100, 65)])
def test_f32(depth, columns, threads):
    assert_matches_cpu(
        "p = MatMul(x, w)  s = Add(p, b)  y = Relu(s)",
        [{"x": normal(rows, depth)} for rows in ROWS],
        {"w": normal(depth, columns), "b": normal(columns)},
        threads=threads,
    )


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize(("depth", "columns"), [(512, 256), (1040, 160), (1041, 160), (512, 257)])
def test_int8_is_exact(depth, columns, threads):
    w = integers(np.int8, depth, columns)
    assert_matches_numpy(
        lambda x: x.astype(np.int32) @ w.astype(np.int32),
        "y = MatMulInteger(x, w)",
        [{"x": integers(np.int8, rows, depth)} for rows in ROWS],
        {"w": w},
        threads=threads,
    )
