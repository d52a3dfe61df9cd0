"""That the soak runs, and varies what it should. No test looks at the amounts of memory."""

import json
import sys

import numpy as np
import onnx
import pytest

from benchmarks.corpus import Workload
from benchmarks.engines import CPU, OURS
from benchmarks.shapes import shapes_of
from tests.programs import start
from tests.support import ROOT, build_model, integers, normal


def save(folder, body, feed, weights=None, fixed_axes=()):
    """Saves a model whose inputs share the names of their sizes."""
    model = onnx.load_from_string(build_model(body, feed, weights, opset=17))
    for value in model.graph.input:
        for axis, size in enumerate(value.type.tensor_type.shape.dim):
            size.dim_param = f"size{axis}"
            if axis in fixed_axes:
                size.dim_value = feed[value.name].shape[axis]
    onnx.save(model, folder / "tiny.onnx")
    np.savez(folder / "tiny.inputs.npz", **feed)
    return Workload(folder, "tiny", "f32")


@pytest.fixture
def soak(tmp_path):
    save(tmp_path, "y = MatMul(x, w)", {"x": normal(1, 9, 16)}, {"w": normal(16, 16)}, [2])
    command = [sys.executable, "-m", "benchmarks.soak", tmp_path, "--output", tmp_path / "out"]
    return lambda **how: start(*command, "--models", "tiny", "--runs=10", folder=ROOT, **how)


def test_it_reports_both_engines_over_time_and_after_closing(soak, tmp_path):
    assert "| tiny | f32 |" in soak().stdout
    (row,) = json.loads((tmp_path / "out/soak.json").read_bytes())["soaks"]
    moments = [*(f"run {number}" for number in (1, 2, 4, 6, 8, 10)), "peak", "closed"]
    assert list(row["by_engine"][OURS]) == list(row["by_engine"][CPU]) == moments


def test_a_model_that_the_provider_declines_is_a_failure(soak):
    done = soak(status=1, ORT_DNNL_EXCLUDE_OPS="MatMul")
    assert "Not measured: tiny: no node runs on the provider" in done.stdout


def test_tokens_and_their_mask_vary_together_and_alike_for_each_engine(tmp_path):
    feed = {"ids": integers(np.int64, 1, 8, low=3, high=9), "mask": np.ones((1, 8), np.int64)}
    shapes = shapes_of(save(tmp_path, "y = Mul(ids, mask)", feed))
    drawn = list(shapes.feeds(1000))
    assert [one["ids"].shape for one in drawn] == [one["mask"].shape for one in shapes.feeds(1000)]
    assert len({one["ids"].shape for one in drawn}) == 4 * 16
    assert all(np.isin(one["ids"], feed["ids"]).all() for one in drawn)


@pytest.mark.parametrize(("fixed", "sides"), [([1], {32, 64, 96, 128}), ([1, 2, 3], {64})])
def test_an_image_varies_only_where_the_model_lets_it(fixed, sides, tmp_path):
    workload = save(tmp_path, "y = Relu(x)", {"x": normal(1, 3, 64, 64)}, fixed_axes=fixed)
    drawn = {feed["x"].shape[1:] for feed in shapes_of(workload).feeds(200)}
    assert drawn == {(3, height, width) for height in sides for width in sides}
