"""Plans are bounded in bytes, with all that they keep alive."""

import numpy as np
import pytest

from tests.support import build_model, measures_memory, normal, open_claimed, resident_mb, run

pytestmark = measures_memory


def growth_over_new_primitives(closes):
    """Each new width of a large product needs primitives of its own."""

    def feed(columns):
        return {"a": np.ones((800, 256), np.float32), "b": np.ones((256, columns), np.float32)}

    session = open_claimed(build_model("p = MatMul(a, b)  y = ReduceMax(p)", feed(1)), threads=1)
    run(session, feed(500))
    before = resident_mb()
    for columns in range(300, 500):
        run(session, feed(columns))
    if closes:
        del session
    return resident_mb() - before


@pytest.mark.parametrize("closes", [False, True])
def test_primitives_count_against_the_budgets(closes, alone):
    assert alone(growth_over_new_primitives, closes) < 24


def kept_beside_filters(channels):
    feed = {"x": normal(1, channels, 16, 16)}
    model = build_model("y = Conv<pads=[1,1,1,1]>(x, w)", feed, {"w": normal(16, channels, 3, 3)})
    session = open_claimed(model, {"use_arena": 0})
    before = resident_mb()
    run(session, feed)
    return resident_mb() - before


def test_large_transformed_filters_are_not_kept(alone):
    assert alone(kept_beside_filters, 8192) < 4


def held_for_a_product_and_its_running_sums():
    feed, w = {"x": np.ones((8192, 2), np.float32)}, np.ones((2, 2048), np.float32)
    body = "p = MatMul(x, w)  s = Softmax(p)  y = CumSum(s, axis)"
    session = open_claimed(build_model(body, feed, {"w": w, "axis": np.int64(0)}))
    before = resident_mb()
    (y,) = run(session, feed)
    held = resident_mb() - before
    np.testing.assert_allclose(y[[0, -1]], [[1 / 2048] * 2048, [4] * 2048], rtol=1e-5)
    return held


def test_what_is_changed_in_place_into_an_output_takes_no_memory_of_its_own(alone):
    assert alone(held_for_a_product_and_its_running_sums) < 96  # the output is 64 MB
