import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxruntime_ep_onednn
from onnxruntime_ep_onednn.tools import arguments
from tests.support import normal, run_script
from tests.tools.support import INPUTS, MODEL, PRIVATE, save_optimised, write_model

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"


def test_info_describes_the_provider_and_the_processor(command):
    facts = command("info", "--json").json
    assert facts["version"] == onnxruntime_ep_onednn.__version__
    assert {type(facts["bf16"]), type(facts["vnni"])} == {bool}
    assert facts["instruction_set"] in command("info").out


def test_neither_info_nor_a_trial_imports_onnx(tmp_path):
    code = """
        import sys
        import onnxruntime_ep_onednn.tools.faults.worker
        from onnxruntime_ep_onednn.tools import cli
        cli.main(["info"])
        print("onnx" in sys.modules)
    """
    assert run_script(code, tmp_path).stdout.endswith("\nFalse\n")


def test_a_closed_pipe_is_no_error(private):
    program = Path(sys.executable).with_name("onednn-ep")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([program, "explain", MODEL], **pipes) as child:
        child.stdout.close()
        assert child.stderr.read() == b""
    assert child.returncode == 141


@pytest.mark.parametrize(
    "text", ["x=1x3x8", "x=1,3,8", " x = 1 X 3 X 8 ", "x=[1, 3, 8]", "x=(1,3,8,)", "x=1\xd73\xd78"]
)
def test_shapes_as_people_type_them(text):
    assert arguments.shape(text) == ("x", (1, 3, 8))


@pytest.mark.parametrize("text", ["1x8..256", " 1 x 8 .. 256", "[1, 8...256]", "1..1x8\u2026256"])
def test_ranges_as_people_type_them(text):
    assert arguments.shape(text) == ("", (1, range(8, 257)))


def test_a_name_may_hold_any_sign():
    assert arguments.shape("a=b:0=[]") == ("a=b:0", ())


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--shape", "=1x3"], "NAME="),
        (["--shape", "1x3"], "has the shape [1, 3]"),
        (["--shape", "9..8x4x6x6"], "smaller size first"),
        (["--shape", "1..8x4x6x6"], "only `onednn-ep bench`"),
        (["--shape", "batch=4"], "with the sizes 'secret_x_0'"),
        (["--shape", "secret_x_0=4x4"], "one number"),
        (["--shape", "secret_x_0=4", "--inputs", INPUTS], "has 2 there"),
        (["--shape", "secret_x=-1x3"], "NAME="),
        (["--shape", "secret_x=1,,3"], "NAME="),
        (["--shape", "image=1x3"], "'secret_x'"),
        (["--shape", "secret_x=1x5x6x6"], "4, 6, 6]"),
        (["--shape", "secret_x=99999999999999x4x6x6"], "cannot make input"),
        (["--shape", "secret_x=1x4x6x6", "--inputs", INPUTS], "not allowed"),
        (["--option", "precision"], "KEY=VALUE"),
        (["--option", "precison=f32"], "precison"),
        (["--option", "precision=f8"], "f8"),
        (["--tolerance", "nan"], "nan"),
        (["--tolerance", "0,01"], "0.001"),
        (["--threads", "-1"], "whole number"),
        (["--timeout", "0"], "seconds"),
    ],
)
def test_a_bad_flag_is_named(refusal, private, flags, named):
    assert named in refusal("compare", MODEL, *flags)


@pytest.mark.parametrize("name", [MODEL, INPUTS])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (Path.unlink, "No such file"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:300]), "truncated"),
        (lambda path: path.write_bytes(LFS_POINTER), "Git LFS"),
    ],
)
def test_a_bad_file_is_named(refusal, private, name, damage, cause):
    damage(Path(name))
    line = refusal("compare", *PRIVATE)
    assert name in line and cause in line


def test_external_data_works_until_it_is_damaged(command, refusal):
    model = write_model("y = MatMul(x, w)", {"x": normal(2, 64)}, {"w": normal(64, 64)})
    onnx.save(model, MODEL, save_as_external_data=True, location="w.bin")
    assert "runs 1 of 1" in command("explain", MODEL).out
    for content, cause in (b"cut", "truncated"), (LFS_POINTER, "Git LFS"):
        Path("w.bin").write_bytes(content)
        assert cause in refusal("explain", MODEL)
    Path("w.bin").unlink()
    assert "w.bin, which is missing" in refusal("explain", MODEL)


@pytest.mark.parametrize("name", ["model.ort", "misnamed.onnx"])
def test_an_ort_file_serves_wherever_onnx_runtimes_view_is_enough(name, command, refusal, private):
    save_optimised(MODEL, "model.ort", ort.GraphOptimizationLevel.ORT_ENABLE_BASIC)
    Path("model.ort").rename(name)
    assert command("explain", name, "--json").json["partitions"]
    assert command("check", name, "--turns", "1", "--json").json["partitions"]
    assert ".ort format" in refusal("compile", name, "-o", "out.onnx")
    Path(name).write_bytes(Path(name).read_bytes()[:300])
    assert ".ort format" in refusal("explain", name)


def test_an_invalid_model_is_one_line(refusal):
    write_model("y = NoSuchOp(x)", {"x": normal(2)})
    assert "NoSuchOp" in refusal("explain", MODEL)


@pytest.mark.parametrize(
    ("inputs", "named"),
    [
        ({"image": normal(2, 4, 6, 6)}, "no input 'image'; it takes 'secret_x'"),
        ({"secret_x": normal(2, 4, 6, 6), "more": normal(1)}, "no input 'more'"),
        ({"secret_x": np.zeros((2, 4, 6, 6), complex)}, "complex128, but the model takes float32"),
        ({"secret_x": normal(4, 6, 6)}, "shape [4, 6, 6]"),
    ],
)
def test_inputs_that_do_not_fit_are_named(refusal, private, inputs, named):
    np.savez(INPUTS, **inputs)
    assert named in refusal("bench", *PRIVATE)


def test_nothing_is_unpickled(refusal, private):
    class Trap:
        def __reduce__(self):
            return open, ("unpickled", "w")

    np.savez(INPUTS, secret_x=np.array([Trap()]))
    assert INPUTS in refusal("compare", *PRIVATE)
    assert not Path("unpickled").exists()
