"""That the benchmark runs and checks results. No test looks at how fast anything is."""

import json
import sys

import numpy as np
import pytest

from benchmarks import corpus, engines, speed
from benchmarks.agreement import disagreement
from onnxruntime_ep_onednn.tools.errors import ToolError
from tests.language import first_feed, language_model
from tests.programs import start
from tests.support import ROOT, build_model, f32, normal


@pytest.fixture
def folder(tmp_path):
    feed = {"x": normal(1, 16)}
    model = build_model("y = MatMul(x, w)", feed, {"w": normal(16, 16)}, opset=17)
    for name in ("tiny", "tiny_int8"):
        (tmp_path / f"{name}.onnx").write_bytes(model)
        np.savez(tmp_path / f"{name}.inputs.npz", **feed)
    return tmp_path


def benchmark(folder, flags, **keywords):
    command = [sys.executable, "-m", "benchmarks", folder, "--output", folder / "out"]
    return start(*command, "--turns=1", *flags.split(), folder=ROOT, **keywords)


def test_it_writes_tables_json_and_a_chart(folder):
    done = benchmark(folder, "--models tiny --sections batch8 sessions costs")
    results = json.loads((folder / "out/results.json").read_bytes())
    assert [section["name"] for section in results["speed"]] == ["batch8", "sessions"]
    assert results["speed"][0]["rows"][0]["milliseconds"].keys() == engines.ENGINES.keys()
    assert results["costs"][0]["by_engine"].keys() == engines.ENGINES.keys()
    assert done.stdout.count("| tiny | f32 |") == 3
    assert (folder / "out/chart.png").read_bytes().startswith(b"\x89PNG")


def test_it_prints_the_bound_for_many_threads(folder):
    done = benchmark(folder, "--models tiny --sections bound")
    row = json.loads((folder / "out/results.json").read_bytes())["bounds"][0]
    assert row["by_threads"].keys() == {"16", "64"}
    assert "| model | precision | 16 threads | 64 threads |" in done.stdout


def test_it_prints_the_gain_over_each_kernel_alone(folder):
    done = benchmark(folder, "--models tiny --sections kernels")
    row = json.loads((folder / "out/results.json").read_bytes())["kernels"][0]
    assert row["over"].keys() == {"onednn", "streamed"}
    assert "| model | precision | over `onednn` | over `streamed` |" in done.stdout


@pytest.mark.parametrize(("style", "cache"), [("builder", "in place"), ("optimum", "fed back")])
def test_it_prints_tokens_a_second(style, cache, folder):
    (folder / "chat").mkdir()
    (folder / "chat/model.onnx").write_bytes(language_model(style))
    np.savez(folder / "chat/inputs.npz", tokens=np.arange(1200) % 200, **first_feed([1]))
    done = benchmark(folder, "--models chat --sections decoding")
    row = json.loads((folder / "out/results.json").read_bytes())["decoding"][0]
    assert (
        row["by_context"].keys() == {"128", "1024"}
        and row["by_context"]["128"]["share_of_limit"] > 0
    )
    assert f"| chat | {cache} |" in done.stdout


def test_it_sets_a_compiled_model_beside_its_original(folder):
    done = benchmark(folder, "--models tiny --sections compiled")
    (row,) = json.loads((folder / "out/results.json").read_bytes())["compiled"]
    assert row["opening_seconds"] > 0 and row["speedup"]["median"] > 0
    assert "### Compiled models" in done.stdout


def test_a_model_that_the_provider_declines_is_a_failure(folder):
    done = benchmark(
        folder, "--models tiny --sections batch1", status=1, ORT_DNNL_EXCLUDE_OPS="MatMul"
    )
    assert "Not measured: batch1, tiny in f32: no node runs on the provider" in done.stdout


def test_a_model_that_openvino_cannot_open_is_timed_without_it(folder):
    feed = {"x": normal(1, 16)}
    body = "p = MatMul(x, w)  y = com.microsoft.Inverse(p)"
    model = build_model(body, feed, {"w": normal(16, 1)}, opset=17)
    (folder / "tiny.onnx").write_bytes(model)
    done = benchmark(folder, "--models tiny --sections deployed")
    assert "| tiny | f32 |" in done.stdout
    assert "OpenVINO cannot open tiny" in done.stdout


def test_wrong_results_are_not_timed(folder, monkeypatch):
    monkeypatch.setitem(engines.ENGINES, engines.OURS, lambda *_: lambda feed: [feed["x"]])
    with pytest.raises(ToolError, match="wrong results"):
        speed.measure_speed(corpus.Workload(folder, "tiny", "f32"), speed.Load(1, 1), turns=1)


@pytest.mark.parametrize(
    ("got", "precision", "agrees"),
    [
        (f32(1, 2.0001), "f32", True),
        (f32(1, 2.02), "f32", False),
        (f32(1, 2.02), "bf16", True),
        (f32(2, 1), "int8", False),
        (f32(1, np.nan), "int8", False),
        (f32(1, 2, 3), "bf16", False),
    ],
)
def test_each_precision_has_its_own_bar(got, precision, agrees):
    assert (disagreement([got], [f32(1, 2)], precision) is None) == agrees


@pytest.mark.parametrize(
    ("bf16", "precisions"), [(False, ["f32", "int8"]), (True, ["f32", "bf16", "int8"])]
)
def test_bf16_is_measured_only_where_it_is_native(folder, bf16, precisions):
    found = corpus.workloads(folder, ("tiny_int8", "tiny"), bf16)
    assert [workload.precision for workload in found] == precisions


def test_a_missing_model_is_named(folder):
    with pytest.raises(ToolError, match=r"absent\.onnx is missing"):
        corpus.workloads(folder, ("absent",), bf16=False)
