"""The judge is given results that are wrong on purpose."""

import numpy as np
import onnx
import pytest

from tests import support
from tests.fuzz.case import build_case
from tests.fuzz.check import settle
from tests.fuzz.judge import judge
from tests.fuzz.unroll import unrolled


def first_case(rule, suits=lambda ops, y: True):
    """A case in f32 with one output, and the right result of its first feed."""
    for seed in range(200):
        case = build_case((seed, [(rule, seed)]))
        case.options["precision"] = "f32"
        y, *others = settle(case)[0]
        flat = unrolled(onnx.load_from_string(case.model), case.feeds[0])
        if not others and suits({node.op_type for node in flat.graph.node}, y):
            return case, y
    pytest.fail(f"{rule} gives no such case")


def assert_refused(case, got, want):
    with pytest.raises(AssertionError, match="is off by"):
        judge(case, case.feeds[0], ["y"], [got], [want])


@pytest.mark.parametrize(
    ("rule", "op"),
    [
        ("linear", "MatMul"),
        ("convolution", "Conv"),
        ("attention", "Softmax"),
        ("layer_norm", "ReduceMean"),
        ("softmax", "Softmax"),
        ("branch", "Conv"),
    ],
)
def test_a_result_that_is_one_percent_off_is_no_rounding_error(rule, op):
    case, y = first_case(rule, lambda ops, y: op in ops and "QuantizeLinear" not in ops and y.any())
    assert_refused(case, y * np.float32(1.01), y)


def test_an_outlier_excuses_no_error_in_what_does_not_read_it():
    """Winograd's transforms alone would spread a millionth of it over their tile."""
    case, y = first_case(
        "convolution_beside_outliers", lambda ops, y: ops == {"Conv"} and np.abs(y).max() > 1e3
    )
    spoilt = y.copy()
    spoilt.flat[np.abs(y).argmin()] += np.abs(y).max() * 1e-6
    support.assert_close([spoilt], [y])
    assert_refused(case, spoilt, y)


def test_a_hole_may_not_turn_into_nan():
    case, y = first_case("root_of_a_blur_with_holes")
    assert_refused(case, np.where(y == 0, np.nan, y), y)


def test_nan_may_not_leave_a_masked_place():
    case, y = first_case(
        "attention_over_a_dirty_cache", lambda _, y: np.isfinite(y).all() and len(y) == 3
    )
    assert not np.isfinite(case.feeds[0]["x1"]).all()
    assert_refused(case, y * np.nan, y)


def test_nan_may_not_turn_into_zero():
    case, y = first_case("attention_over_a_dirty_cache", lambda _, y: np.isnan(y).any())
    assert_refused(case, np.nan_to_num(y), y)


@pytest.mark.parametrize("rule", ["branch", "loop"])
@pytest.mark.parametrize("seed", range(5))
def test_unrolling_changes_no_result(rule, seed):
    case = build_case((seed, [(rule, seed), (rule, seed + 1)]))
    for feed in case.feeds:
        flat = unrolled(onnx.load_from_string(case.model), feed)
        assert not {"If", "Loop"} & {node.op_type for node in flat.graph.node}
        models = flat.SerializeToString(), case.model
        support.assert_close(*(support.open_cpu_session(m).run(None, feed) for m in models), 0)
