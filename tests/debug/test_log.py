import re

import onnx
import pytest

from tests.support import build_model, normal, open_session, report
from tests.two_partitions import MODEL, assert_runs_right

NODE_LINE = re.compile(
    r"Operator type: \[(\w+)\] index: \[\d+\] name: \[(.*?)\] supported: \[([01])\]"
    r"(?: reason: \[(.+)\])?$",
    re.MULTILINE,
)


@pytest.fixture
def log(capfd):
    def opened(model=MODEL, **options):
        open_session(model, {"debug_log": 1, **options})
        captured = capfd.readouterr()
        assert captured.out == ""
        return captured.err

    return opened


def test_each_node_has_one_line_with_a_reason_if_it_was_declined(log):
    lines = NODE_LINE.findall(log(exclude_nodes="shift"))
    assert [(op, name, supported, bool(reason)) for op, name, supported, reason in lines] == [
        ("Conv", "first", "1", False),
        ("Sigmoid", "Gate", "1", False),
        ("Det", "odd", "0", True),
        ("Reshape", "lift", "1", False),
        ("Mul", "scale", "1", False),
        ("Conv", "second", "1", False),
        ("Add", "shift", "0", True),
    ]
    assert "exclude_nodes" in lines[-1][3]


def test_a_group_that_is_too_light_says_how_to_claim_it(log):
    ((*_, supported, reason),) = NODE_LINE.findall(log(build_model("y = Neg(x)", {"x": normal(1)})))
    assert supported == "0"
    assert "claim" in reason


def test_partitions_follow_with_their_instructions_and_then_the_totals(log):
    expected = report(MODEL)
    text = log()
    assert len(set(re.findall(r"OneDnn_[0-9a-f]+_\d+", text))) == 2
    for partition in expected["partitions"]:
        assert all(instruction["text"] in text for instruction in partition["instructions"])
    totals = text.splitlines()[-1]
    assert {"6", "7", "2"} <= set(re.findall(r"\b\d+\b", totals))
    assert expected["processor"]["instruction_set"] in totals


@pytest.mark.parametrize("variable", ["ORT_DNNL_DEBUG_LOG", "ORT_ENNL_DEBUG_LOG"])
def test_either_variable_turns_it_on_and_the_option_off(variable, monkeypatch, capfd):
    monkeypatch.setenv(variable, " True ")
    open_session(MODEL)
    assert len(NODE_LINE.findall(capfd.readouterr().err)) == 7
    assert_runs_right(open_session(MODEL, {"debug_log": 0}))
    assert capfd.readouterr().err == ""


def test_a_name_cannot_steer_the_terminal_or_forge_a_line(log):
    model = onnx.load_from_string(MODEL)
    model.graph.node[0].name = "é\x1b[2J\nforged"
    text = log(model.SerializeToString())
    assert "é" in text
    assert "\x1b" not in text
    assert "\nforged" not in text
