from hypothesis import given
from hypothesis import strategies as st

from onnxruntime_ep_onednn.tools.faults.shrinking import remove_chunks


@given(st.sets(st.integers(0, 99), min_size=1, max_size=6))
def test_exactly_the_needed_items_remain(needed):
    assert remove_chunks(range(100), needed.issubset) == sorted(needed)


def test_the_earliest_of_several_faults_remains():
    assert remove_chunks(range(100), lambda kept: bool({17, 60, 93} & set(kept))) == [17]


def test_trials_grow_with_the_logarithm_of_the_size():
    trials = []

    def suffices(kept):
        trials.append(kept)
        return {1203, 1204, 1205} <= set(kept)

    remove_chunks(range(2000), suffices)
    assert len(trials) < 50
