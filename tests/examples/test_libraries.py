"""The examples that need large libraries, and models from the network."""

import re
import sys

import pytest

from tests.programs import COMMAND, heavy_ops_left, start
from tests.support import ROOT

pytestmark = pytest.mark.packaged


@pytest.fixture
def run(tmp_path):
    """Runs an example, and returns what it printed and the heavy ops that each session left."""

    def run_example(*launcher, name):
        script = ROOT / "examples" / name
        done = start(*launcher, script, folder=tmp_path, ORT_DNNL_REPORT_DIR=str(tmp_path))
        assert "EP Error" not in done.stdout  # ONNX Runtime's banner as it falls back
        return done, heavy_ops_left(tmp_path)

    return run_example


def test_fastembed_runs_on_the_provider_in_its_workers_too(run):
    done, left = run(COMMAND, "run", name="embed_with_fastembed.py")
    assert left == [set()] * 3
    assert re.search(r"\(3 sessions\): oneDNN runs [1-9]", done.stderr)
    assert "two workers: (256, 384), the same: True" in done.stdout


def test_sentence_transformers_runs_on_the_provider(run):
    done, left = run(sys.executable, name="embed_with_sentence_transformers.py")
    assert left == [set()]
    assert done.stdout == "The last ferry leaves at nine.\n"


def test_rapidocr_runs_on_the_provider(run):
    done, left = run(sys.executable, name="read_with_rapidocr.py")
    assert left == [set()] * 3
    assert done.stdout == "The last ferry leaves at nine\nTickets are sold on board\n"
