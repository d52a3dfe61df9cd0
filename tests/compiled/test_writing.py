"""Compiled models by ONNX Runtime's own two ways, and what is fixed in them."""

import json
import os
import resource
import signal
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import get_model_compatibility_for_ep_devices

import onnxruntime_ep_onednn
from onnxruntime_ep_onednn import passes
from tests.codes import n_bit_weights
from tests.compiled.support import compiled, compiling, read_sections, side_file
from tests.language import first_feed, language_model, next_feed
from tests.support import (
    assert_close,
    build_model,
    i64,
    instructions,
    integers,
    left_to_cpu,
    normal,
    open_cpu_session,
    open_session,
    partitions,
    run,
    run_script,
    session_options,
)
from tests.two_partitions import FEED, MODEL, assert_runs_right

X = {"x": normal(3, 8)}
BRANCH = """z = If(c) <then_branch = yes () => (float[?,8] p) { p = MatMul(x, v) },
                       else_branch = no () => (float[?,8] q) { q = Neg(x) }>"""


def op_types(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def devices():
    name = onnxruntime_ep_onednn.register()
    return [device for device in ort.get_ep_devices() if device.ep_name == name]


def compiler(model, embed=False):
    settings = session_options()
    settings.add_provider_for_devices(devices(), {})
    return ort.ModelCompiler(settings, model, embed)


def test_partitions_share_one_side_file_and_the_rest_stays_onnx():
    assert_runs_right(compiling(MODEL, "net.onnx"))
    assert op_types("net.onnx") == ["EPContext", "Det", "EPContext"]
    assert sorted(path.name for path in Path().iterdir()) == ["net.onnx", "net.onnx.onednn"]
    session = open_session("net.onnx", config={"session.disable_model_compile": "1"})
    assert partitions(session) == [["EPContext"]] * 2
    assert_close(run(session, FEED), run(open_session(MODEL), FEED), tolerance=0)


def test_with_no_path_it_goes_beside_the_original():
    Path("a.b.onnx").write_bytes(MODEL)
    open_session("a.b.onnx", config={"ep.context_enable": "1"})
    assert side_file("a.b_ctx.onnx").exists()
    assert_runs_right(open_session("a.b_ctx.onnx"))


def test_an_embedded_model_holds_its_weights_once_and_needs_no_file():
    compiler(MODEL).compile_to_file("apart.onnx")
    data = compiler(MODEL, embed=True).compile_to_bytes()
    assert data.count(side_file("apart.onnx").read_bytes()) == 1
    assert_runs_right(open_session(data))


def test_the_same_model_gives_the_same_file():
    assert (
        len({side_file(compiled(MODEL, name)).read_bytes() for name in ("a.onnx", "b.onnx")}) == 1
    )


def test_bytes_in_and_out_must_be_embedded():
    with pytest.raises(Exception, match=r"ep\.context_embed_mode"):
        compiler(MODEL).compile_to_bytes()


def test_a_compiled_model_is_not_compiled_again():
    with pytest.raises(Exception, match="compiled already"):
        compiler(compiled(MODEL)).compile_to_file("twice.onnx")
    assert not list(Path().glob("twice*"))


QUANTISED = {
    "int8": (
        "y = MatMulInteger(x, w)",
        {"x": integers(np.uint8, 5, 70)},
        {"w": integers(np.uint8, 70, 90)},
    ),
    "4 bits": (
        "y = com.microsoft.MatMulNBits<K=96, N=40, block_size=32, accuracy_level=4>(x, w, s)",
        {"x": normal(5, 96)},
        n_bit_weights(96, 40)[0],
    ),
    "Winograd": ("y = Conv(x, w)", {"x": normal(1, 32, 30, 30)}, {"w": normal(32, 32, 3, 3)}),
}


@pytest.mark.filterwarnings("ignore:.*option claim", "error:.*packed for another")
@pytest.mark.parametrize("embed", [False, True])
@pytest.mark.parametrize(("body", "feed", "weights"), QUANTISED.values(), ids=QUANTISED)
def test_the_same_bits_from_the_same_kernels(body, feed, weights, embed):
    model = build_model(body, feed, weights)
    path = compiled(model, embed=embed)
    assert_close(run(open_session(path), feed), run(open_session(model), feed), tolerance=0)
    plain, stored = ([one["kernel"] for one in instructions(m, feed)] for m in (model, path))
    assert plain == stored


@pytest.mark.parametrize("style", ["builder", "optimum"])
def test_a_language_model_decodes_as_it_did(style):
    model, feed = language_model(style), first_feed([3, 1, 4])
    plain, stored = open_session(model), open_session(compiled(model))
    for _ in range(4):
        assert_close(run(stored, feed), results := run(plain, feed), tolerance=0)
        feed = next_feed(feed, results)


def test_a_weight_is_stored_once_for_a_table_and_for_every_partition():
    body = "e = Gather(w, i) a = MatMul(e, w) s = Sin(a) y = MatMul(s, w)"
    model = build_model(body, {"i": i64(1, 2)}, {"w": normal(256, 256)})
    path = compiled(model, options={"exclude_ops": "Sin"})
    assert op_types(path).count("EPContext") == 2
    assert len(read_sections(side_file(path).read_bytes())["data"]) == 256 * 256 * 4


def test_what_is_inlined_after_the_file_is_written_stays_onnx():
    body = "a = MatMul(x, w) y = HardSwish(a)"
    model = build_model(body, X, {"w": normal(8, 8)})
    path = compiled(model, options={"exclude_ops": "HardSwish", "claim": "all"}, optimise=False)
    session = open_session(path)
    assert left_to_cpu(session) == {"HardSigmoid", "Mul"}
    assert_close(run(session, X), run(open_cpu_session(model), X))


def test_an_initializer_that_was_an_input_too():
    model = onnx.load_from_string(
        build_model(
            "m = MatMul(x, w) y = Mul(m, b)",
            X | {"b": normal(8)},
            {"w": normal(8, 8), "b": normal(8)},
        )
    ).SerializeToString()
    assert_close(run(open_session(compiled(model)), X), run(open_cpu_session(model), X))


def test_values_may_be_renamed_and_outputs_dropped():
    body = "a = MatMul(x, w) y = Sub(a, u) z = Tanh(a)"
    feed = X | {"u": normal(3, 8)}
    original = build_model(body, feed, {"w": normal(8, 8)})
    model = onnx.compose.add_prefix(onnx.load(path := compiled(original)), "new/")
    model.graph.value_info.append(model.graph.output.pop(0))
    onnx.save(model, path)
    results = run(open_session(path), {f"new/{name}": value for name, value in feed.items()})
    assert_close(results, run(open_cpu_session(original), feed)[1:])


def test_a_body_is_lowered_on_opening_with_the_options_of_compiling():
    feed = X | {"c": np.array(True)}
    weights = {"w": normal(8, 5), "v": normal(8, 8)}
    model = build_model(f"y = MatMul(x, w) {BRANCH}", feed, weights, static=True)
    options = {"precision": "emulated_bf16"}
    path = compiled(model, options=options)
    assert sorted(op_types(path)) == ["EPContext", "If"]
    assert_close(
        run(open_session(path), feed), run(open_session(model, options), feed), tolerance=0
    )


def test_a_partition_waits_for_a_reader_of_the_state_that_it_may_overwrite():
    body = "a = MatMul(x, w) next = Sub(h, a) y = Cos(h)"
    feed = X | {"h": normal(3, 8)}
    model = build_model(body, feed, {"w": normal(8, 8)})
    session = open_session(compiled(model, options={"exclude_ops": "Cos"}))
    assert left_to_cpu(session) == {"Cos"}
    state, binding = feed["h"].copy(), session.io_binding()
    binding.bind_cpu_input("x", feed["x"])
    binding.bind_input("h", "cpu", 0, np.float32, state.shape, state.ctypes.data)
    binding.bind_output("next", "cpu", 0, np.float32, state.shape, state.ctypes.data)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    assert_close(binding.copy_outputs_to_cpu(), run(open_cpu_session(model), feed))


@pytest.mark.parametrize(
    "option",
    [
        "precision=f32",
        "claim=all",
        "exclude_ops=Conv",
        "enable_fusion=0",
        "dump_subgraphs=1",
        "exclude_models=*",
    ],
)
def test_an_option_that_no_longer_acts_gives_a_warning(option):
    path, (name, value) = compiled(MODEL), option.split("=")
    with pytest.warns(RuntimeWarning, match=f"option {name} has no effect") as caught:
        session = open_session(path, {name: value})
    assert len(caught) == 1 and len(partitions(session)) == 2
    assert len(list(Path().iterdir())) == 2


@pytest.mark.filterwarnings("error")
def test_the_other_options_act():
    body, feed, weights = QUANTISED["Winograd"]
    path = compiled(build_model(body, feed, weights))
    for winograd in (0, 1):
        options = {
            "winograd": winograd,
            "num_of_threads": 1,
            "use_arena": 0,
            "report_dir": winograd,
        }
        run(open_session(path, options), feed)
        (report,) = Path(str(winograd)).iterdir()
        assert ('"kernel":"winograd' in report.read_text()) == winograd


def test_the_log_and_the_report_name_the_original_nodes(capfd):
    def shown(model):
        run(open_session(model, {"debug_log": 1, "report_dir": "reports"}), FEED)
        (path,) = Path("reports").iterdir()
        text = path.read_text().replace(path.stem, "")
        path.unlink()
        report = json.loads(text)
        lines = [one for partition in report["partitions"] for one in partition["instructions"]]
        return (
            [node | {"index": node["partition"] and node["index"]} for node in report["nodes"]],
            [one | {"milliseconds": 0, "spread_milliseconds": 0} for one in lines],
            [
                line
                for line in capfd.readouterr().err.replace(path.stem, "").splitlines()
                if "Det" not in line
            ],
        )

    assert shown(compiled(MODEL)) == shown(MODEL)


def test_opening_needs_no_lowering(tmp_path):
    code = f"""
        import sys, onnxruntime as ort, onnxruntime_ep_onednn
        ort.InferenceSession("{compiled(MODEL)}", providers=[onnxruntime_ep_onednn.register()])
        assert "onnxruntime_ep_onednn.backend" not in sys.modules
    """
    run_script(code, tmp_path)


def test_the_model_says_whether_it_suits_the_processor():
    (entry,) = (one for one in onnx.load(compiled(MODEL)).metadata_props if "OneDnn" in one.key)
    verdicts = {
        entry.value: "EP_SUPPORTED_OPTIMAL",
        entry.value.replace(" lanes", "0 lanes"): "EP_SUPPORTED_PREFER_RECOMPILATION",
        entry.value.replace('"format":1', '"format":2'): "EP_UNSUPPORTED",
        "nonsense": "EP_UNSUPPORTED",
    }
    for text, verdict in verdicts.items():
        assert get_model_compatibility_for_ep_devices(devices(), text).name == verdict


def test_compiling_again_leaves_an_open_session_alone():
    running = open_session(compiled(MODEL))
    other = build_model("y = MatMul(x, w)", X, {"w": normal(8, 8)})
    assert_close(run(open_session(compiled(other)), X), run(open_cpu_session(other), X))
    assert_runs_right(running)


@pytest.mark.parametrize("path", ["missing/net.onnx", "folder.onnx", "side.onnx"])
def test_a_place_that_cannot_be_written_is_named_and_nothing_is_left(path):
    folders = {Path("folder.onnx"), Path("side.onnx.onednn")}
    for folder in folders:
        folder.mkdir()
    with pytest.raises(Exception, match=path):
        compiler(MODEL).compile_to_file(path)
    assert set(Path().iterdir()) == folders


def test_a_full_disk_leaves_the_earlier_files_as_they_were():
    path, limits = compiled(MODEL), resource.getrlimit(resource.RLIMIT_FSIZE)
    larger = compiler(build_model("y = MatMul(x, w)", X, {"w": normal(8, 50_000)}))
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(Exception, match=r"cannot write net\.onnx\.onednn: File too large"):
            larger.compile_to_file(str(path))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(list(Path().iterdir())) == 2
    assert_runs_right(open_session(path))


def test_an_interruption_leaves_nothing(monkeypatch):
    monkeypatch.setattr(passes, "optimise", lambda *_: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        compiling(MODEL, "net.onnx")
    assert not list(Path().iterdir())
