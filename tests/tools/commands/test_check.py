from dataclasses import replace

import pytest

from onnxruntime_ep_onednn.tools import cli
from onnxruntime_ep_onednn.tools.cases.case import read_case
from onnxruntime_ep_onednn.tools.speed.advice import advise, gather_evidence
from onnxruntime_ep_onednn.tools.speed.steps import Step
from tests.support import normal
from tests.tools.support import MODEL, PRIVATE, save_optimised, write_model

CHECK = "check", *PRIVATE, "--turns", "1"


def test_the_verdict_fits_a_screen(command, private):
    lines = command(*CHECK).out.splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["Results", "Speed-up", "Coverage", "Opening"]
    assert "agree" in lines[0] and sum(1 + len(line) // 80 for line in lines) <= 24


def test_coverage_goes_by_time(command):
    body = "a = MatMul(x, x)  b = Relu(a)  c = Neg(b)  y = Abs(c)  d = Det(large)"
    write_model(body, {"x": normal(2, 2), "large": normal(400, 400)})
    result = command(*CHECK, "--json").json
    assert (result["result"], result["partitions"]) == ("same", 1) and result["speedup"] > 0
    assert result["coverage"] < 0.5
    assert any("(1 Det): Det is not supported" in sentence for sentence in result["advice"])


@pytest.mark.parametrize(
    ("fault", "result"), [("wrong fusion", "wrong result"), ("crash", "crash")]
)
def test_it_exits_as_compare_does(fault, result, command, private, inject):
    inject(fault)
    found = command(*CHECK, "--json", status=1).json
    assert found["result"] == result and (found["speedup"] is None) == (fault == "crash")
    assert "onednn-ep compare" in found["advice"][0]


def test_a_model_saved_with_all_optimisations_is_sent_back_to_its_original(command):
    write_model("y = Conv(x, w)", {"x": normal(1, 16, 8, 8)}, {"w": normal(32, 16, 3, 3)})
    save_optimised(MODEL, "saved.onnx")
    out = command("check", "saved.onnx", *CHECK[2:]).out
    assert "takes no node" in out and "use the original model" in out


@pytest.fixture
def advice(command):
    """The advice on made-up measurements."""
    write_model("y = MatMul(x, x)", {"x": normal(4, 4)})
    case = read_case(cli.build_parser().parse_args(CHECK))
    real = gather_evidence(case, 1, print)

    def on(kind="softmax", bf16_speedup=None, spread=(1.4, 1.5), **speed):
        usual = {"onednn_milliseconds": 9, "cpu_milliseconds": 9, "onednn_opening_seconds": 0}
        measured = replace(real.speed, speedup=spread[0], spread=spread, **usual | speed)
        steps = [Step("partition", kind, ["y"], 9)]
        return " ".join(
            advise(replace(real, speed=measured, steps=steps, bf16_speedup=bf16_speedup))
        )

    return on


def test_advice_follows_the_measurements(advice):
    assert advice() == advice(bf16_speedup=1.45) == ""
    assert "precision=bf16 the speed-up was 2.5x" in advice(bf16_speedup=2.5)
    assert "quantize_static" in advice("conv") and "quantize_dynamic" in advice("matmul")
    assert "onednn-ep compile" in advice(onednn_opening_seconds=2)
    assert "into 9 partitions" in advice(partitions=9)
    assert "idle machine" in advice(spread=(0.8, 1.3))
    assert "fixed cost" in advice(spread=(1, 1), cpu_milliseconds=0.01)
    slower = advice(spread=(0.8, 0.85))
    assert "100% of the time is in softmax" in slower and f"exclude_models to {MODEL}" in slower
