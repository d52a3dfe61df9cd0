"""Rounded models: no alarm for drift, and an alarm for a wrong layer."""

import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxruntime_ep_onednn.tools.faults import layers
from tests.support import integers, normal
from tests.tools.support import MODEL, PRIVATE, op_types, write_model

LAYERS, CHANNELS, STRIDED = 6, 8, 2


def stride(at):
    return 2 if at == STRIDED else 1


def write_quantised(dtype=np.uint8):
    """Its last Tanh hides a small error in the earlier layers from the output."""
    lines, weights = ["q0 = QuantizeLinear(x, s, z)"], {}
    for at in range(LAYERS):
        lines += [
            f"d{at} = DequantizeLinear(q{at}, s, z)  w{at} = DequantizeLinear(codes{at}, ws)",
            f"[conv{at}] c{at} = Conv<pads=[1,1,1,1], strides={[stride(at)] * 2}>(d{at}, w{at})",
            f"q{at + 1} = QuantizeLinear(c{at}, s, z)",
        ]
        weights[f"codes{at}"] = integers(np.int8, CHANNELS, CHANNELS, 3, 3, low=-60, high=60)
    lines += [f"d = DequantizeLinear(q{LAYERS}, s, z)  y = Tanh(d)"]
    zero = dtype(128 if dtype is np.uint8 else 0)
    weights |= {"s": np.float32(0.03), "z": zero, "ws": np.float32(0.0035)}
    write_model("\n".join(lines), {"x": normal(1, CHANNELS, 24, 24)}, weights)


def write_float16(last="y = Identity(c)"):
    lines = ["c0 = Cast<to=10>(x)"]
    lines += [
        f"[conv{at}] c{at + 1} = Conv<pads=[1,1,1,1], strides={[stride(at)] * 2}>(c{at}, w{at})"
        for at in range(LAYERS)
    ]
    weights = {f"w{at}": np.float16(normal(CHANNELS, CHANNELS, 3, 3) / 8) for at in range(LAYERS)}
    body = "\n".join([*lines, f"c = Relu(c{LAYERS})", last])
    return write_model(body, {"x": normal(1, CHANNELS, 24, 24)}, weights)


WRITERS = [write_quantised, lambda: write_quantised(np.int8), write_float16]


@pytest.mark.parametrize("write", WRITERS, ids=["uint8", "int8", "float16"])
def test_a_wrong_layer_is_found_and_a_sound_model_passes(write, command, inject):
    write()
    sound = command("compare", *PRIVATE, "--json").json
    assert sound["layers"]["count"] >= LAYERS and sound["tolerance"] >= 2**-10
    assert sound["layers"]["worst"]["rms_error"] < sound["layers"]["rms_tolerance"]

    inject("wrong layer")
    faulty = command("compare", *PRIVATE, "--json", status=1).json
    convolutions = [name for name in faulty["first_divergence"]["nodes"] if "conv" in name]
    assert convolutions == [f"conv{STRIDED}"]
    assert faulty["layers"]["worst"]["rms_error"] == pytest.approx(0.06, abs=0.03)


def test_a_wrong_layer_is_reduced_to_a_repro_that_shows_it(command, inject, monkeypatch):
    write_float16()
    inject("wrong layer")
    command("reduce", *PRIVATE, "--output", "out")
    assert op_types("out/repro.onnx") == ["Conv"]
    (line,) = [line for line in Path("out/report.md").read_text().splitlines() if "compare" in line]
    monkeypatch.chdir("out")
    assert command(*shlex.split(line)[1:], "--json", status=1).json["result"] == "wrong result"


def test_drift_past_the_tolerance_is_no_fault_unless_a_tolerance_is_given(command):
    # The sine magnifies the rounding of its operand, which only the CPU provider makes.
    write_float16(
        "k = Constant<value=float16{25600}>()  m = Mul(c, k)  t = Transpose(m)  y = Sin(t)"
    )
    result = command("compare", *PRIVATE, "--json").json
    (output,) = result["outputs"]
    assert output["error"] > result["tolerance"] and not output["differs"]
    given = command("compare", *PRIVATE, "--tolerance", "0.02", "--json", status=1).json
    assert given["layers"] is None and given["outputs"][0]["error"] == output["error"]
    assert given["first_divergence"]["nodes"]
    assert "Cast" not in given["first_divergence"]["op_types"]


def test_a_fault_that_hides_from_the_layers_still_shows_in_the_outputs(command, inject):
    write_float16()
    inject("shy")
    out = command("compare", *PRIVATE, status=1).out
    assert "The fault repeats, but not in a copy" in out


def test_a_model_that_cannot_be_cut_is_judged_by_its_outputs(command, monkeypatch):
    write_float16()
    monkeypatch.setattr(layers, "dissect", None)
    done = command("compare", *PRIVATE, "--json")
    assert done.json["layers"] is None and "Only the outputs are judged" in done.err


def test_nodes_need_not_be_in_order(command):
    model = write_float16()
    model.graph.node.reverse()
    onnx.save(model, MODEL)
    assert command("compare", *PRIVATE, "--json").json["layers"]["count"] >= LAYERS


@pytest.mark.parametrize(("condition", "count"), [(True, 2), (False, 1)])
def test_the_branch_that_is_fed_is_judged_by_its_layers(condition, count, command):
    body = """y = If(c) <
        then_branch = t () => (float[?, 8] a) { m = MatMul(x, w)  r = Relu(m)  a = MatMul(r, w) },
        else_branch = e () => (float[?, 8] b) { b = MatMul(x, w) }>"""
    write_model(body, {"x": normal(3, 8), "c": np.array(condition)}, {"w": normal(8, 8)})
    result = command("compare", *PRIVATE, "--option", "precision=emulated_bf16", "--json").json
    assert result["layers"]["count"] == count
