import numpy as np
import onnx
import pytest

from tests.codes import NARROW_TYPES, random_codes
from tests.support import (
    assert_close,
    build_model,
    normal,
    open_claimed,
    open_cpu_session,
    open_session,
    run,
    run_script,
)
from tests.two_partitions import BAD_FEED, FEED, MODEL, assert_runs_right


def dumping(model, folder, mode=1):
    return open_session(model, {"dump_subgraphs": mode, "dump_dir": folder})


def replay(dump):
    return open_cpu_session(dump).run(None, dict(np.load(dump.with_suffix(".inputs.npz"))))


def test_each_partition_is_a_valid_model_in_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_runs_right(open_session(MODEL, {"dump_subgraphs": 1}))
    dumps = sorted(tmp_path.iterdir())
    assert [dump.suffix for dump in dumps] == [".onnx", ".onnx"]
    for dump in dumps:
        onnx.checker.check_model(dump, full_check=True)


def test_a_dump_and_its_inputs_give_the_partitions_results(tmp_path):
    z = run(dumping(MODEL, tmp_path, " Inputs "), FEED)[1]
    _, last = sorted(tmp_path.glob("*.onnx"))
    assert len(list(tmp_path.glob("*.inputs.npz"))) == 2
    assert_close(replay(last), [z])


def test_a_dump_keeps_weights_of_four_bits(tmp_path):
    weights = {"q": random_codes(4, 33, 5).astype(NARROW_TYPES[4, False]), "s": normal(3, 5)}
    body = "w = DequantizeLinear<axis=0, block_size=11>(q, s) y = MatMul(x, w)"
    feed = {"x": normal(2, 33)}
    results = run(dumping(build_model(body, feed, weights), tmp_path, "inputs"), feed)
    assert_close(replay(*tmp_path.glob("*.onnx")), results)


@pytest.mark.parametrize("opset", [11, 21])
def test_a_dump_keeps_opsets_domains_and_every_kind_of_attribute(opset, tmp_path):
    feed = {"x": normal(1, 3, 5, 5)}
    model = build_model(
        """c = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)  s = Shape(c)
        k = ConstantOfShape<value=float[1] {2.5}>(s)  a = Mul(c, k)  e = Elu<alpha=0.3>(a)
        g = com.microsoft.FusedConv<activation="Clip", activation_params=[0.0, 2.0]>(e, w)
        m = Clip(g, "", top)  y = Softmax(m)""",
        feed,
        {"w": normal(3, 3, 1, 1), "top": np.float32(1)},
        opset=opset,
    )
    results = run(dumping(model, tmp_path, "inputs"), feed)
    (dump,) = tmp_path.glob("*.onnx")
    assert_close(replay(dump), results)


def test_the_dump_of_a_body_holds_its_outer_values_and_weights(tmp_path):
    feed = {"x": normal(3, 40), "c": True}
    body = """y = If(c) <then_branch = yes () => (float[?,?] t) { t = MatMul(x, w) },
                         else_branch = no () => (float[?,?] e) { e = Neg(x) }>"""
    results = run(dumping(build_model(body, feed, {"w": normal(40, 40)}), tmp_path, "inputs"), feed)
    (dump,) = tmp_path.glob("*.onnx")
    assert_close(replay(dump), results)


def test_a_failure_names_a_model_and_inputs_that_repeat_it(tmp_path):
    session = dumping(MODEL, tmp_path / "new" / "folder")
    with pytest.raises(Exception, match="shift") as raised:
        run(session, BAD_FEED)
    (inputs,) = tmp_path.glob("new/folder/*.inputs.npz")
    dump = inputs.with_name(inputs.name.replace(".inputs.npz", ".onnx"))
    assert str(dump) in str(raised.value)
    assert str(inputs) in str(raised.value)
    with pytest.raises(Exception, match="shift"):
        run(open_claimed(dump), dict(np.load(inputs)))
    assert_runs_right(session)


@pytest.mark.parametrize("name", ["file", "allow_pickle", "../up/é:0"])
def test_an_input_may_have_any_name(name, tmp_path):
    feed = {name: normal(2, 2)}
    model = build_model(f'y = MatMul("{name}", "{name}")', feed)
    results = run(dumping(model, tmp_path, "inputs"), feed)
    (dump,) = tmp_path.glob("*.onnx")
    assert_close(replay(dump), results)


def test_models_that_differ_only_in_a_weight_keep_their_own_dumps(tmp_path):
    feed, w = {"x": normal(1, 300)}, normal(300, 300)
    for value in (1, 2):
        w[150, 150] = value
        dumping(build_model("y = MatMul(x, w)", feed, {"w": w}), tmp_path)
    weights = [onnx.load(dump).graph.initializer[0] for dump in tmp_path.glob("*.onnx")]
    assert sorted(onnx.numpy_helper.to_array(weight)[150, 150] for weight in weights) == [1, 2]


@pytest.mark.parametrize("option", ["dump_dir", "report_dir"])
def test_a_folder_that_cannot_be_written_gives_a_warning(option, tmp_path):
    (tmp_path / "a file").write_text("mine")
    code = f"""
        import onnxruntime as ort, onnxruntime_ep_onednn, pytest
        from tests.two_partitions import BAD_FEED, MODEL, assert_runs_right
        options = {{"dump_subgraphs": "1", "{option}": "a file/below"}}
        providers = [(onnxruntime_ep_onednn.register(), options)]
        session = ort.InferenceSession(MODEL, providers=providers, enable_fallback=0)
        assert_runs_right(session)
        with pytest.raises(Exception, match="shift"):
            session.run(None, BAD_FEED)
    """
    warnings = run_script(code, tmp_path).stderr
    assert "a file/below" in warnings
    assert "Traceback" not in warnings
    assert (tmp_path / "a file").read_text() == "mine"


def test_weights_too_large_for_one_file_go_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr("onnxruntime_ep_onednn.debug.dump.MOST_INLINE_BYTES", 1000)
    feed, weights = (
        {"x": normal(2, 40)},
        {"w": normal(40, 30), "v": normal(30, 20), "b": normal(20)},
    )
    model = build_model("a = MatMul(x, w)  y = Gemm(a, v, b)", feed, weights)
    results = run(dumping(model, tmp_path, "inputs"), feed)
    (dump,) = tmp_path.glob("*.onnx")
    assert dump.with_suffix(".data").stat().st_size == weights["w"].nbytes + weights["v"].nbytes
    onnx.checker.check_model(dump)
    assert_close(replay(dump), results)
