import numpy as np
import pytest

from onnxruntime_ep_onednn.tools.repro.random_data import random_like
from tests.support import integers, normal, positive


def replaced(value):
    result = random_like(value, np.random.default_rng(0))
    assert (result.dtype, result.shape) == (value.dtype, value.shape)
    return result


@pytest.mark.parametrize("constant", [0, 0.5, -1, 3, 2**0.5, 64**-0.25, 0.044715, 1e-12, -np.inf])
def test_the_constants_of_formulas_stay(constant):
    assert replaced(np.array(constant, np.float32)) == np.float32(constant)


@pytest.mark.parametrize("learnt", [0.0173, 14.285, -3.77])
def test_other_scalars_go(learnt):
    assert replaced(np.array(learnt, np.float32)) != np.float32(learnt)


def test_floats_keep_their_sign_and_rough_size():
    assert replaced(positive(500)).min() > 0
    assert replaced(np.maximum(normal(500), 0)).min() >= 0
    assert 0.5e6 < replaced(1e6 * normal(500)).std() < 2e6


def test_indices_stay_in_bounds():
    result = replaced(integers(np.int64, 500, low=-300, high=299))
    assert -300 <= result.min() < 0 < result.max() <= 299


def test_quantised_weights_keep_their_bits():
    assert replaced(integers(np.int8, 500, low=-120, high=120)).max() > 100
    assert replaced(integers(np.int8, 500, low=-60, high=60)).max() < 64


def test_a_mask_stays_a_mask():
    lowest = np.finfo(np.float32).min
    mask = np.where(normal(100) < 0, lowest, np.float32(0))
    assert set(replaced(mask)) == {lowest, 0} and (replaced(mask) != mask).any()


def test_text_and_odd_values_go():
    assert "secret" not in replaced(np.array(["secret"]))
    assert np.isfinite(replaced(np.float32([np.nan, np.inf, 7]))).all()
    assert replaced(normal(0, 3)).size == 0
