"""Each option, given to the provider and as an environment variable."""

import onnxruntime as ort
import pytest

import onnxruntime_ep_onednn
from tests.support import (
    assert_matches_cpu,
    build_model,
    instructions,
    left_to_cpu,
    normal,
    open_session,
    partitions,
    read_report,
    report,
    run,
    run_script,
)
from tests.two_partitions import FEED, MODEL, assert_runs_right

SWITCHES = ["enable_fusion", "use_arena", "debug_log", "dump_subgraphs"]
LIGHT = build_model("a = Add(x, x)  y = Tanh(a)", {"x": normal(3)})


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["option", "variable"])
def given(request, monkeypatch):
    """Gives values in one way or the other, and returns the provider options to pass."""

    def give(**values):
        if request.param == "option":
            return values
        for name, value in values.items():
            monkeypatch.setenv(f"ORT_DNNL_{name.upper()}", value)
        return {}

    return give


def test_by_default_a_group_with_no_heavy_op_is_left():
    assert left_to_cpu(open_session(LIGHT)) == {"Add", "Tanh"}
    assert left_to_cpu(open_session(MODEL)) == {"Det"}


def test_a_heavy_op_of_any_size_is_taken():
    model = build_model("y = MatMul(x, x)", {"x": normal(1, 1)}, static=True)
    assert partitions(open_session(model)) == [["MatMul"]]


@pytest.mark.parametrize("value", ["all", " ALL\t"])
def test_claim_all(value, given):
    assert partitions(open_session(LIGHT, given(claim=value))) == [["Add", "Tanh"]]


@pytest.mark.parametrize(
    ("values", "left"),
    [
        ({"exclude_ops": "Sigmoid"}, {"Sigmoid"}),
        ({"exclude_ops": " Sigmoid , Add,"}, {"Sigmoid", "Add"}),
        ({"exclude_ops": "sigmoid"}, {"Sigmoid"}),
        ({"exclude_nodes": "Gate, shift "}, {"Sigmoid", "Add"}),
        ({"exclude_nodes": "gate"}, set()),
        ({"exclude_nodes": "", "exclude_ops": " "}, set()),
    ],
)
def test_exclusions(values, left, given):
    session = open_session(MODEL, given(claim="all", **values))
    assert left_to_cpu(session) == {"Det", *left}
    assert_runs_right(session)


def test_a_node_without_a_name_goes_by_its_first_output():
    assert left_to_cpu(open_session(LIGHT, {"claim": "all", "exclude_nodes": "a"})) == {"Add"}


@pytest.mark.parametrize(
    ("value", "fused"),
    [
        *((word, True) for word in ("1", "true", "On", " YES ")),
        *((word, False) for word in ("0", "False", "off", " no")),
    ],
)
def test_enable_fusion_takes_every_spelling_of_a_switch(value, fused, given):
    found = instructions(MODEL, options=given(enable_fusion=value))
    assert any(len(instruction["nodes"]) > 1 for instruction in found) == fused


@pytest.mark.parametrize("threads", ["0", "1", " 3 ", "1000"])
def test_num_of_threads(threads, given):
    assert_matches_cpu(
        "m = MatMul(x, x)  y = Softmax(m)",
        {"x": normal(300, 300) / 4},
        options=given(num_of_threads=threads),
        threads=4,
    )


def test_without_the_arena(given):
    session = open_session(MODEL, given(use_arena="0"))
    for _ in range(2):
        assert_runs_right(session)


def test_precision_ignores_case(given):
    run(open_session(MODEL, given(precision=" Emulated_BF16", report_dir="r")), FEED)
    assert read_report("r")["options"]["precision"] == "emulated_bf16"


def test_paths_keep_their_case_and_accents(given, tmp_path):
    open_session(
        MODEL, given(dump_subgraphs="1", dump_dir=" Été/Dumps ", report_dir="Mes Rapports")
    )
    assert len(list(tmp_path.glob("Été/Dumps/*.onnx"))) == 2
    assert len(read_report(tmp_path / "Mes Rapports")["partitions"]) == 2


def test_an_option_wins_over_its_variable(monkeypatch):
    monkeypatch.setenv("ORT_DNNL_CLAIM", "all")
    assert not partitions(open_session(LIGHT, {"claim": "auto"}))


def test_variables_are_read_for_each_session(monkeypatch):
    assert not partitions(open_session(LIGHT))
    monkeypatch.setenv("ORT_DNNL_CLAIM", "all")
    assert partitions(open_session(LIGHT))


def test_python_values_need_no_quotes():
    options = {"enable_fusion": False, "num_of_threads": 1}
    providers = [(onnxruntime_ep_onednn.register(), options)]
    assert_runs_right(ort.InferenceSession(MODEL, providers=providers, enable_fallback=0))


@pytest.mark.parametrize(
    ("name", "value", "choice"),
    [
        ("precision", "f8", "emulated_bf16"),
        ("claim", "most", "auto"),
        *(("num_of_threads", value, "0") for value in ("-1", "1.5", "many", "²")),
        *((switch, "maybe", "1") for switch in SWITCHES),
    ],
)
def test_a_bad_value_raises_with_the_valid_choices(name, value, choice, given):
    with pytest.raises(Exception, match=f"(?i){name}") as raised:
        open_session(MODEL, given(**{name: value}))
    assert value in str(raised.value)
    assert choice in str(raised.value)


@pytest.mark.parametrize("body", ["y = MatMul(x, x)", "y = Relu(x)", "y = Det(x)"])
def test_a_misspelt_option_never_ends_in_a_quiet_cpu_session(body):
    providers = [(onnxruntime_ep_onednn.register(), {"precison": "f32"})]
    # Fallback stays on here, as it is for most users.
    with pytest.raises(Exception, match=r"precison.*precision"):
        ort.InferenceSession(build_model(body, {"x": normal(2, 2)}), providers=providers)


def test_a_bad_option_raises_even_if_the_graph_was_folded_away():
    model = build_model("y = Neg(w)", {}, {"w": normal(2)})
    with pytest.raises(Exception, match="precison"):
        open_session(model, {"precison": "f32"}).run(None, {})


@pytest.mark.parametrize(
    ("patterns", "is_spared"),
    [
        ("tiny [é].onnx", True),
        (" other.onnx , tiny*,", True),
        ("models/*.onnx", True),
        ("./models/tiny*", True),
        ("../work/models/*", True),
        ("~/work/*/t?ny*", True),
        ("*", True),
        ("tiny", False),
        ("TINY*", False),
        ("iny*", False),
        ("other/tiny*", False),
    ],
)
def test_exclude_models_matches_a_name_or_a_path(patterns, is_spared, given, tmp_path, monkeypatch):
    path = tmp_path / "work/models/tiny [é].onnx"
    path.parent.mkdir(parents=True)
    path.write_bytes(MODEL)
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path))
    for spelling in str(path), f"models/{path.name}":
        reasons = {
            node["reason"] for node in report(spelling, (), given(exclude_models=patterns))["nodes"]
        }
        assert (reasons == {"exclude_models matches its model"}) == is_spared


def test_exclude_models_leaves_a_model_that_is_given_as_bytes():
    assert partitions(open_session(MODEL, {"exclude_models": "*.onnx"}))


def test_a_session_with_no_node_left_has_a_report_too():
    assert report(build_model("y = Neg(w)", {}, {"w": normal(2)}))["nodes"] == []


def test_a_name_that_matches_no_node_gives_a_warning(tmp_path):
    code = """
        import onnxruntime as ort, onnxruntime_ep_onednn
        from tests.two_partitions import MODEL
        options = {"exclude_nodes": "shift,ghost", "f32_nodes": "first,phantom",
                   "precision": "emulated_bf16"}
        ort.InferenceSession(MODEL, providers=[(onnxruntime_ep_onednn.register(), options)])
    """
    warnings = run_script(code, tmp_path).stderr
    assert (warnings.count("ghost"), warnings.count("phantom")) == (1, 1)
    assert "shift" not in warnings
    assert "first" not in warnings
