import numpy as np
import pytest

from tests.support import normal
from tests.tools.support import INPUTS, MODEL, PRIVATE, write_model

ROUNDED = "--option", "precision=emulated_bf16"


def test_agreement_gives_the_error_of_each_output(command, private):
    result = command("compare", *PRIVATE, "--json").json
    assert result["first_divergence"] is None
    assert [output["name"] for output in result["outputs"]] == ["secret_d", "secret_y"]
    assert all(output["error"] < 1e-5 for output in result["outputs"])


def test_it_says_which_inputs_it_made_up(command, private):
    out = command("compare", MODEL, "--shape", "secret_x=3,4,6,6").out
    assert "secret_x float32[3, 4, 6, 6]" in out and "agree" in out


def test_inputs_and_shapes_combine(command):
    write_model("y = MatMul(a, b)", {"a": normal(2, 3), "b": normal(3, 4)})
    np.savez(INPUTS, a=np.ones((2, 3)))
    assert command("compare", *PRIVATE, "--shape", "3x9", "--json").json["inputs"] == {
        "a": {"type": "float32", "shape": [2, 3], "made_up": False},
        "b": {"type": "float32", "shape": [3, 9], "made_up": True},
    }


def test_a_fault_that_needs_a_fusion_is_found(command, private, inject):
    inject("wrong fusion")
    found = command("compare", *PRIVATE, "--json", status=1).json["first_divergence"]
    assert found["nodes"] == ["secret_conv", "secret_relu"] and found["alone"]
    assert found["value"]["name"] == "secret_r"
    command("compare", *PRIVATE, "--option", "enable_fusion=0")


@pytest.mark.parametrize("fault", ["error", "crash"])
def test_a_failure_is_traced_to_its_node(command, private, inject, fault):
    inject(fault)
    result = command("compare", *PRIVATE, "--json", status=1).json
    assert result["result"] == fault
    assert result["first_divergence"]["nodes"] == ["secret_gate"]


def test_a_hang_is_a_finding(command, inject):
    write_model("[gate] y = Sigmoid(x)", {"x": normal(3)})
    inject("hang")
    out = command("compare", *PRIVATE, "--option", "claim=all", "--timeout", "1", status=1).out
    assert "hang" in out and "gate" in out


def test_the_default_tolerance_follows_the_precision(command, private):
    assert command("compare", *PRIVATE, *ROUNDED, "--json").json["tolerance"] == 0.1
    out = command("compare", *PRIVATE, *ROUNDED, "--tolerance", "1e-5", status=1).out
    assert "DIFFERS" in out and "secret_conv" in out and "secret_head" not in out


def test_inputs_that_no_provider_takes_are_not_a_finding(refusal):
    write_model("y = Add(a, b)", {"a": normal(2), "b": normal(3)})
    assert "the CPU provider cannot run" in refusal("compare", *PRIVATE)


def test_a_random_model_is_not_blamed_on_the_provider(refusal):
    write_model("r = RandomNormalLike(x)  y = MatMul(r, x)", {"x": normal(4, 4)})
    assert "from run to run" in refusal("compare", *PRIVATE)


def test_strings_and_sequences_are_compared(command):
    inputs = {"x": normal(4, 4), "text": np.array(["a", "é"])}
    model = write_model("m = MatMul(x, x)  y = SplitToSequence(m)  z = Identity(text)", inputs)
    outputs = command("compare", *PRIVATE, "--json").json["outputs"]
    assert [output["name"] for output in outputs] == [value.name for value in model.graph.output]


def test_a_dumped_partition_works_with_its_inputs(command, private, tmp_path):
    dump = "--option", "dump_subgraphs=inputs", "--option", "dump_dir=dumps"
    command("compare", *PRIVATE, *dump)
    partition = min(tmp_path.glob("dumps/*.onnx"))
    inputs = partition.with_suffix(".inputs.npz")
    assert "agree" in command("compare", str(partition), "--inputs", str(inputs)).out
