import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import normal
from tests.tools.support import INPUTS, MODEL, PRIVATE, everything_in, op_types, write_model

REDUCE = "reduce", *PRIVATE, "--output", "out"
REPRO = "out/repro.onnx"


def report():
    return Path("out/report.md").read_text(encoding="utf-8")


def assert_gives_nothing_away(private):
    shared = everything_in("out")
    assert b"secret" not in shared and MODEL.encode() not in shared
    assert str(Path.cwd()).encode() not in shared
    for value in private.values():
        assert value.tobytes()[:16] not in shared and np.abs(value).tobytes()[:16] not in shared


@pytest.mark.parametrize(
    ("fault", "kind", "smallest"),
    [
        ("wrong fusion", "wrong result", ["Conv", "Relu"]),
        ("error", "error", ["Sigmoid"]),
        ("crash", "crash", ["Sigmoid"]),
    ],
)
def test_a_fault_shrinks_to_a_repro_that_gives_nothing_away(
    command, private, inject, monkeypatch, fault, kind, smallest
):
    inject(fault)
    done = command(*REDUCE, "--json")
    assert (done.json["fault"], done.json["data"]) == (kind, "random")
    assert "Trial 1" in done.err
    assert op_types(REPRO) == smallest
    onnx.checker.check_model(REPRO, full_check=True)
    assert_gives_nothing_away(private)
    assert all(fact in report() for fact in (kind, "oneDNN", "ONNX Runtime", "instruction set"))

    (line,) = [line for line in report().splitlines() if "onednn-ep compare" in line]
    assert ("claim=all" in line) == (smallest == ["Sigmoid"])
    monkeypatch.chdir("out")
    assert command(*shlex.split(line)[1:], "--json", status=1).json["result"] == kind


def test_options_reach_the_report_without_names_or_paths(command, private, monkeypatch):
    monkeypatch.setenv("ORT_DNNL_PRECISION", "emulated_bf16")
    monkeypatch.setenv("ORT_DNNL_DUMP_DIR", "secret folder")
    command(*REDUCE, "--tolerance", "1e-5", "--option", "f32_nodes=secret_head")
    assert op_types(REPRO) == ["Conv"]
    assert "--option precision=emulated_bf16" in report()
    assert_gives_nothing_away(private)


def test_real_values_are_written_only_when_asked(command, inject):
    write_model("y = Sigmoid(x)", {"x": np.float32([1, 1234.5, 3])})
    inject("cursed value")
    assert "needs the real values" in command(*REDUCE, "--option", "claim=all").out
    assert 1234.5 not in np.load("out/repro.inputs.npz")["input_1"]
    assert "1234" not in report()

    command(*REDUCE, "--option", "claim=all", "--keep-data", "--force")
    assert np.load("out/repro.inputs.npz")["input_1"].tolist() == [1, 1234.5, 3]


def test_ctrl_c_leaves_the_best_result_so_far(private, inject):
    inject("interrupt")
    program = Path(sys.executable).with_name("onednn-ep")
    done = subprocess.run(
        [program, *REDUCE], capture_output=True, encoding="utf-8", start_new_session=True
    )
    assert done.returncode == 130 and "Traceback" not in done.stderr
    assert "Interrupted" in done.stdout
    assert "Sigmoid" in op_types(REPRO) and 1 < len(op_types(REPRO)) < 8
    assert_gives_nothing_away(private)


def test_no_fault_writes_nothing(command, private):
    assert "nothing to reduce" in command(*REDUCE, status=1).out
    assert sorted(path.name for path in Path().iterdir()) == sorted([MODEL, INPUTS])


def test_an_earlier_repro_is_kept(refusal):
    write_model("y = Abs(x)", {"x": normal(2)})
    Path("out").mkdir()
    Path("out/report.md").write_text("mine")
    assert "--force" in refusal(*REDUCE)
    assert report() == "mine"
