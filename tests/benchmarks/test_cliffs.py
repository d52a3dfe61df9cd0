"""That the hunter draws valid graphs, and reports what it should. No test looks at a time."""

import sys

import onnx
import pytest

from benchmarks.cliffs.kinds import KINDS, draw
from benchmarks.cliffs.summary import markdown
from benchmarks.cliffs.timing import Timing
from tests.programs import start
from tests.support import ROOT, open_claimed, run


def hunt(*flags, **how):
    return start(sys.executable, "-m", "benchmarks.cliffs", *flags, folder=ROOT, **how)


@pytest.mark.parametrize("kind", KINDS)
def test_a_name_always_gives_the_same_graph_which_the_provider_runs(kind):
    case = draw(kind, 1)
    assert case.model() == draw(kind, 1).model() != draw(kind, 2).model()
    (result,) = run(open_claimed(case.model().SerializeToString()), case.feed)
    assert result.size > 0


def test_it_times_only_the_chosen_kinds():
    lines = hunt("--kinds", "softmax", "pad", "--count=2").stdout.splitlines()
    rows = [line.split(" | ")[:2] for line in lines if line.startswith("| ")]
    assert rows[2:] == [["| softmax", "2"], ["| pad", "2"], ["| all", "4"]]


def test_one_case_can_be_timed_again_and_saved(tmp_path):
    assert str(draw("pad", 7)) in hunt("--cases", "pad:7", "--save", tmp_path).stdout
    assert onnx.load(tmp_path / "pad_7.onnx") == draw("pad", 7).model()


def test_a_node_that_the_provider_declines_is_a_failure():
    done = hunt("--cases", "pad:7", status=1, ORT_DNNL_EXCLUDE_OPS="Pad")
    assert "Not measured: pad:7: Pad is left to the CPU provider" in done.stdout


def test_the_summary_lists_the_worst_and_counts_the_cliffs():
    timings = [Timing(f"pad:{i}", "pad", "", ratio, 1) for i, ratio in enumerate([1, 3, 0.5, 2])]
    text = markdown(timings, [], worst=1)
    assert text.startswith("- 3.00 pad:1 ")
    assert "pad:3" not in text
    assert "| pad | 4 | 1.50 | 3.00 | 50.0% | 1 |" in text
