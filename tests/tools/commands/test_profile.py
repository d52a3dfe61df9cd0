import gc
import json
import tempfile
from pathlib import Path

import pytest

from onnxruntime_ep_onednn.text import printable
from tests.support import normal
from tests.tools.support import HOSTILE_NAME, PRIVATE, rename_nodes, write_model


def test_instructions_and_cpu_nodes_are_timed(command, private):
    result = command("profile", *PRIVATE, "--runs", "3", "--json").json
    (conv,) = [step for step in result["steps"] if step["kind"] == "conv"]
    assert conv["partition"] and conv["nodes"] == ["secret_conv", "secret_relu"]
    assert conv["kernel"] and conv["milliseconds"] > 0 and conv["gflops"] > 0
    (on_cpu,) = [step for step in result["steps"] if not step["partition"]]
    assert on_cpu["nodes"] == ["secret_det"]
    assert result["cpu_milliseconds"] == on_cpu["milliseconds"]
    assert conv["input_shapes"] == [[2, 4, 6, 6], [8, 4, 3, 3]]
    assert conv["output_shapes"] == [[2, 8, 4, 4]]
    assert (on_cpu["input_shapes"], on_cpu["output_shapes"]) == ([[2, 4, 6, 6]], [[2, 4]])


def test_it_shows_shapes_and_ends_with_the_share_of_declined_nodes(command, private):
    out = command("profile", *PRIVATE, "--runs", "1", "--top", "99").out
    assert "2x4x6x6, 8x4x3x3 -> 2x8x4x4" in out
    assert out.endswith("is in nodes that the provider declines.\n")


def test_a_node_without_a_name_goes_by_its_output(command):
    write_model("m = MatMul(x, x)  d = Det(m)", {"x": normal(3, 3)})
    steps = command("profile", *PRIVATE, "--json").json["steps"]
    assert [step["nodes"] for step in steps if not step["partition"]] == [["d"]]


def test_the_trace_nests_steps_in_partitions_and_keeps_names(command, private):
    rename_nodes({"secret_conv": HOSTILE_NAME, "secret_det": HOSTILE_NAME + "2"})
    out = command("profile", *PRIVATE, "--trace", "trace.json").out
    assert printable(HOSTILE_NAME + "2") in out and "\x1b" not in out
    events = json.loads(Path("trace.json").read_bytes())["traceEvents"]
    steps = [event for event in events if event["args"]]
    assert {HOSTILE_NAME, HOSTILE_NAME + "2"} <= {step["args"]["nodes"][0] for step in steps}
    total = sum(event["dur"] for event in events if not event["args"])
    assert steps[-1]["ts"] + steps[-1]["dur"] == pytest.approx(total)


def test_a_failed_run_is_one_line_and_leaves_nothing(refusal, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    write_model("y = MatMul(a, b)", {"a": normal(2, 3), "b": normal(4, 2)})
    assert "MatMul" in refusal("profile", *PRIVATE)
    gc.collect()
    assert not list(tmp_path.glob("onednn-ep-*"))
