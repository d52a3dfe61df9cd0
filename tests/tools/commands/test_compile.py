"""`onednn-ep compile`, and the other commands on what it writes."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxruntime_ep_onednn import passes
from tests.codes import NARROW_TYPES, random_codes
from tests.programs import COMMAND
from tests.support import assert_close, normal, open_cpu_session, open_session, partitions, run
from tests.tools.support import INPUTS, MODEL, op_types, write_model, write_private_model

OUT = "sortie é/net.onnx"
X = {"x": normal(3, 32)}


@pytest.fixture(autouse=True)
def _signals_as_they_were():
    """The command ignores them from its last step to its end."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


def assert_same_as_the_original(feed, tolerance=1e-4):
    session = open_session(OUT)
    assert partitions(session)
    assert_close(run(session, feed), run(open_cpu_session(MODEL), feed), tolerance)


def listing():
    return {str(path) for path in Path().rglob("*")} - {MODEL, INPUTS}


def test_it_writes_two_files_that_give_the_plain_models_bits(command):
    write_private_model()
    assert command("compile", MODEL, "-o", OUT, "--json").json == {
        "files": [OUT, f"{OUT}.onednn"],
        "partitions": 1,
    }
    assert listing() == {"sortie é", OUT, f"{OUT}.onednn"}
    assert sorted(op_types(OUT)) == ["Det", "EPContext"]
    feed = {"secret_x": normal(5, 4, 6, 6)}
    assert_close(run(open_session(OUT), feed), run(open_session(MODEL), feed), tolerance=0)
    written = onnx.load(OUT)
    assert written.ir_version == onnx.load(MODEL).ir_version
    assert {opset.domain for opset in written.opset_import} == {"", "com.microsoft"}


@pytest.mark.filterwarnings("error")
def test_options_and_variables_are_fixed_in_it(command, monkeypatch):
    write_private_model()
    monkeypatch.setenv("ORT_DNNL_EXCLUDE_OPS", "Sigmoid")
    command("compile", MODEL, "-o", OUT, "--option", "precision=emulated_bf16")
    monkeypatch.delenv("ORT_DNNL_EXCLUDE_OPS")
    explained = command("explain", OUT, "--json").json
    assert "exclude_ops names its op type" in [one["reason"] for one in explained["reasons"]]
    assert "emulated_bf16" in str(explained["partitions"])


def test_explain_and_profile_name_the_original_nodes(command):
    write_private_model()
    command("compile", MODEL, "-o", OUT)
    plain, stored = (command("explain", model, "--json").json for model in (MODEL, OUT))
    assert (plain["fusions"], plain["reasons"]) == (stored["fusions"], stored["reasons"])
    command("explain", OUT, "--html", "page.html")
    assert "secret_conv" in Path("page.html").read_text("utf-8")
    steps = command("profile", OUT, "--json").json["steps"]
    timed = {name for step in steps if step["milliseconds"] for name in step["nodes"]}
    assert {"secret_conv", "secret_head", "secret_det"} <= timed


def test_made_up_tokens_fit_a_table_that_was_compiled_away(command):
    write_model(
        "e = Gather(t, ids) y = MatMul(e, w)",
        {"ids": np.int64([[1]])},
        {"t": normal(3, 4), "w": normal(4, 4)},
    )
    command("compile", MODEL, "-o", OUT)
    assert command("profile", OUT, "--json").json["onednn_milliseconds"] > 0


@pytest.mark.parametrize(
    "words", ["check", "bench", "compare", "reduce --output bug", "compile -o b.onnx"]
)
def test_the_other_commands_ask_for_the_original(words, command):
    write_private_model()
    command("compile", MODEL, "-o", OUT)
    name, *flags = words.split()
    assert "give the original" in command(name, OUT, *flags, status=2).err
    assert len(listing()) == 3


@pytest.mark.parametrize("taken", [OUT, f"{OUT}.onednn"])
def test_it_overwrites_only_by_force(taken, command):
    write_private_model()
    Path(taken).parent.mkdir()
    Path(taken).write_text("mine")
    assert taken in command("compile", MODEL, "-o", OUT, status=2).err
    assert Path(taken).read_text() == "mine" and len(listing()) == 2
    command("compile", MODEL, "-o", OUT, "--force")
    assert_same_as_the_original(dict(np.load(INPUTS)))


def test_it_never_overwrites_the_original_or_its_weights(command):
    model = write_model(
        "y = MatMul(x, w) z = Det(v)", X, {"w": normal(32, 32), "v": normal(32, 32)}
    )
    model.graph.input.append(onnx.helper.make_tensor_value_info("v", 1, [32, 32]))
    onnx.save(model, MODEL, save_as_external_data=True, location="b.onnx.data")
    for target in (f"./{MODEL}", "b.onnx", "b.onnx.data"):
        assert "original" in command("compile", MODEL, "-o", target, "--force", status=2).err
    assert listing() == {"b.onnx.data"}


@pytest.mark.parametrize("name", ["net", "net.ORT"])
def test_a_name_that_onnx_runtime_would_misread(name, private, refusal):
    assert "ends in .onnx" in refusal("compile", MODEL, "-o", name)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing(number, command, monkeypatch):
    write_private_model()
    optimise = passes.optimise

    def interrupted(program, settings):
        if len(program.instructions) > 2:  # and so not the probe
            os.kill(os.getpid(), number)
        return optimise(program, settings)

    monkeypatch.setattr(passes, "optimise", interrupted)
    command("compile", MODEL, "-o", OUT, status=130)
    assert listing() == set()


def test_a_default_can_still_be_overridden(command):
    feed = X | {"b": normal(32)}
    write_model("m = MatMul(x, w) y = Mul(m, b)", feed, {"w": normal(32, 32), "b": normal(32)})
    command("compile", MODEL, "-o", OUT)
    assert_same_as_the_original(X)
    assert_same_as_the_original(feed)


BODIES = {
    "folds a constant": "k = Neg(v) t = MatMul(a, k)",
    "reads four bits": "k = DequantizeLinear<axis=0, block_size=11>(q, s) t = MatMul(a, k)",
    "has constants of its own": "k = Constant<value = float[32] {"
    + "2," * 31
    + "3}>() t = Mul(a, k)",
    "gives a constant": "t = Constant<value = float[1,32] {" + "2," * 31 + "3}>()",
}


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("first", ["MatMul(x, v)", "Neg(x)"], ids=["a partition", "bodies alone"])
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_body_that(body, first, external, command):
    weights = {"v": normal(32, 32), "s": normal(3, 32)}
    weights["q"] = random_codes(4, 32, 32).astype(NARROW_TYPES[4, False])
    text = f"""a = {first} y = If(c) <then_branch = yes () => (float[?,32] t) {{ {body} }},
        else_branch = no () => (float[?,32] u) {{ u = MatMul(a, v) }}>"""
    model = write_model(text, X | {"c": np.array(True)}, weights)
    onnx.save(model, MODEL, save_as_external_data=external, location="weights", size_threshold=300)
    assert "bodies of If" in command("compile", MODEL, "-o", OUT).out
    for branch in (True, False):
        assert_same_as_the_original(X | {"c": np.array(branch)})


def test_a_body_in_a_model_whose_initializers_are_all_inputs(command):
    text = """a = MatMul(x, v) y = If(c) <else_branch = no () => (float[?,32] u) { u = Neg(a) },
        then_branch = yes () => (float[?,32] t) {
            k = Constant<value = float {2}>() t = Mul(a, k) }>"""
    feed, weights = X | {"c": np.array(True)}, {"v": normal(32, 32)}
    model = write_model(text, feed | weights, weights, static=True)
    model.ir_version = 3
    onnx.save(model, MODEL)
    command("compile", MODEL, "-o", OUT)
    assert_same_as_the_original(feed)


def test_a_body_that_is_always_taken_is_compiled(command):
    text = """y = If(c) <then_branch = yes () => (float[?,32] t) { t = MatMul(x, v) },
        else_branch = no () => (float[?,32] u) { u = Neg(x) }>"""
    write_model(text, X, {"v": normal(32, 32), "c": np.array(True)})
    command("compile", MODEL, "-o", OUT)
    assert op_types(OUT) == ["EPContext"]


def test_a_terminal_is_shown_a_bar(private):
    ours, its = pty.openpty()
    variables = os.environ | {"TERM": "xterm", "LANG": "C.UTF-8"}
    subprocess.run([COMMAND, "compile", MODEL, "-o", OUT], stderr=its, env=variables, check=True)
    shown = os.read(ours, 1 << 16).decode(errors="replace")
    assert "━━━" in shown and "packing its weights" in shown
