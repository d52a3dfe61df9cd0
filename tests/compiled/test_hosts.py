"""A host that is not Python: with a compiled model by itself, and with a plain one by a child."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxruntime_ep_onednn.tools import cli
from tests.codes import NARROW_TYPES, random_codes
from tests.compiled.support import compiled, only_lasting_kinds
from tests.native import BARE, LIBRARY, build_program, libraries_alone
from tests.support import assert_close, build_model, i64, normal, open_session, read_report, run

X = {"x": normal(3, 8)}
MODEL = build_model(
    "[dense] a = Gemm<transB=1, alpha=0.5>(x, w) [gate] y = Sigmoid(a)", X, {"w": normal(70, 8)}
)
BRANCHED = build_model(
    """a = MatMul(x, w) m = ReduceMax<keepdims=0>(a) c = Cast<to=9>(m)
    y = If(c) <then_branch = yes () => (float[?,5] p) { p = MatMul(a, v) },
               else_branch = no () => (float[?,5] q) { q = Neg(a) }>""",
    X,
    {"w": normal(8, 5), "v": normal(5, 5)},
)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build_program(Path(__file__).with_name("host.c"), tmp_path_factory.mktemp("host"))


@pytest.fixture(scope="module")
def apart(tmp_path_factory):
    return libraries_alone(tmp_path_factory.mktemp("libraries"))


@pytest.fixture
def host(program):
    """Runs a model, and returns what was said. Its result must be that of `like` in Python."""

    def start(library, model, like=None, entries=(), status=0, **variables):
        if isinstance(model, bytes):
            like, model = like or model, Path("plain.onnx")
            model.write_bytes(like)
        command = [program, library, model, "8", *entries]
        done = subprocess.run(
            command, input=X["x"].tobytes(), env=BARE | variables, capture_output=True, timeout=60
        )
        assert done.returncode == status, done.stderr
        if status == 0:
            (want,) = run(open_session(like), X)
            assert_close([np.frombuffer(done.stdout, np.float32).reshape(want.shape)], [want], 1e-6)
        return done.stderr.decode()

    return start


@pytest.mark.parametrize("embed", [False, True])
def test_a_compiled_model_needs_only_the_two_libraries(embed, host, apart):
    assert host(apart, compiled(MODEL, embed=embed), MODEL, ORT_DNNL_PYTHON="/nowhere") == ""
    assert len(list(apart.parent.iterdir())) == 2


def test_its_log_and_report(host, apart):
    entry = ["ep.onednnexecutionprovider.Debug_Log", " on "]
    said = host(apart, compiled(MODEL), MODEL, entry, ORT_DNNL_REPORT_DIR="~/é", HOME=".")
    assert "Operator type: [Gemm] index: [0] name: [dense] supported: [1]" in said
    (partition,) = read_report("é")["partitions"]
    assert partition["runs"] == 1 and partition["instructions"][0]["nodes"] == ["dense", "gate"]


def test_its_options_are_checked(host, apart):
    path = compiled(MODEL)
    assert host(apart, path, MODEL, ORT_DNNL_PRECISION="bf16").count("precision has no effect") == 1
    assert "ORT_DNNL_WINOGRAD cannot be 'x'" in host(apart, path, status=1, ORT_DNNL_WINOGRAD="x")


def test_its_bodies_run_on_the_cpu_provider_only_where_there_is_no_python(host, apart):
    Path("plain.onnx").write_bytes(BRANCHED)
    assert cli.main(["compile", "plain.onnx", "-o", "net.onnx"]) == 0
    path = Path("net.onnx")
    said = host(apart, path, BRANCHED, ORT_DNNL_DEBUG_LOG="1")
    assert said.count("bodies of If, Loop and Scan run on the CPU provider") == 1
    assert "ORT_DNNL_PYTHON" in said and "in 1 partitions" in said
    assert "in 2 partitions" in host(LIBRARY, path, BRANCHED, ORT_DNNL_DEBUG_LOG="1")


@pytest.mark.parametrize("variables", [{}, {"IGNORE_CHILDREN": "1"}, {"PYTHONHOME": "/nowhere"}])
def test_a_plain_model_finds_the_python_of_its_package(variables, host):
    Path("numpy.py").write_text("raise SystemExit('imported from the folder of the host')")
    said = host(LIBRARY, MODEL, PYTHONPATH=".", ORT_DNNL_DEBUG_LOG="1", **variables)
    assert "2 of 2 nodes in 1 partitions" in said and "# dense, gate" in said


def script(text):
    Path("python").write_text(f"#!/bin/sh\n{text}\n")
    Path("python").chmod(0o755)
    return str(Path("python").absolute())


def test_one_child_serves_every_graph(host, apart):
    python = script(f'echo started >> log; exec {sys.executable} "$@"')
    assert "in 2 partitions" in host(
        apart, BRANCHED, ORT_DNNL_PYTHON=f" {python} ", ORT_DNNL_DEBUG_LOG="1"
    )
    assert Path("log").read_text() == "started\n"


def test_every_form_of_constant_attribute_and_name_reaches_the_child(host):
    body = """k = DequantizeLinear<axis=0, block_size=3>(q, s) a = MatMul(x, k)
        t = Transpose<perm=[1,0]>(a)
        n = Shape(t) f = ConstantOfShape<value = float[1] {2}>(n) m = Mul(t, f)
        e = Einsum<equation="ij->ji">(m) y = Pad<mode="edge">(e, pads, "", axes)"""
    weights = {"q": random_codes(4, 8, 5).astype(NARROW_TYPES[4, False]), "s": normal(3, 5)}
    model = build_model(f"[name] {body}", X, weights | {"pads": i64(1, 2), "axes": i64(1)})
    said = host(LIBRARY, model.replace(b"name", b"n\xff\x1be"), ORT_DNNL_DEBUG_LOG="1")
    assert "supported: [0]" not in said and r"name: [n\xff\x1be]" in said


def test_merged_weights_come_back_from_the_child(host):
    body = """p = MatMul(x, v) q = MatMul(x, w) a = Reshape(p, heads) b = Reshape(q, heads)
        y = Concat<axis=2>(b, a)"""
    model = build_model(body, X, {"v": normal(8, 70), "w": normal(8, 5), "heads": i64(0, 1, -1)})
    assert "f32[8, 75]" in host(LIBRARY, model, ORT_DNNL_DEBUG_LOG="1")


def test_the_childs_warnings_and_dumps(host):
    said = host(LIBRARY, MODEL, ORT_DNNL_DUMP_SUBGRAPHS="inputs", ORT_DNNL_DUMP_DIR="dumps é")
    (dump,) = Path("dumps é").glob("*.onnx")
    assert said == "" and len(onnx.load(dump).graph.node) == 2
    assert np.array_equal(np.load(dump.with_suffix(".inputs.npz"))["x"], X["x"])
    said = host(LIBRARY, MODEL, ORT_DNNL_DUMP_SUBGRAPHS="1", ORT_DNNL_DUMP_DIR="plain.onnx/below")
    assert said.startswith("OneDnnExecutionProvider: cannot write to") and said.count("\n") == 1


def test_it_runs_and_compiles_kinds_that_do_not_last(host):
    model = build_model("a = MatMul(x, w) y = Gelu(a)", X, {"w": normal(8, 5)})
    assert "gelu" in host(LIBRARY, model, ORT_DNNL_DEBUG_LOG="1")
    host(LIBRARY, model, entries=["ep.context_enable", "1"])
    want = run(open_session(model), X)
    assert_close(run(open_session("plain_ctx.onnx"), X), want, tolerance=0)
    with only_lasting_kinds():
        assert_close(run(open_session("plain_ctx.onnx"), X), want)


@pytest.mark.parametrize(
    ("python", "cause"),
    [
        (lambda: "", "not inside a Python's packages"),
        (lambda: "python3", "No such file"),
        (lambda: script("echo No module named so >&2"), "it ended with: No module named so"),
        (lambda: script("echo onednn-ep 0.0.1 child 0 >&0; exec /bin/sleep 99"), "another release"),
    ],
)
def test_with_no_python_the_error_says_what_to_do(python, cause, host, apart):
    said = host(
        apart, MODEL, status=1, ORT_DNNL_PYTHON=python(), PATH=str(Path(sys.executable).parent)
    )
    assert cause in said and "ORT_DNNL_PYTHON" in said and "onednn-ep compile" in said


def test_a_child_that_dies_is_an_error(host, apart):
    Path("dying.py").write_text(
        "import os; from onnxruntime_ep_onednn import _native, ops\n"
        "ops.lower = lambda *_: os._exit(9); _native.serve_host(0)"
    )
    python = script(f"exec {sys.executable} dying.py")
    assert "has ended" in host(apart, MODEL, status=1, ORT_DNNL_PYTHON=python)
