import pytest

import onnxruntime_ep_onednn
from tests.support import (
    build_model,
    instructions,
    normal,
    open_session,
    read_report,
    report,
    run_script,
)
from tests.two_partitions import FEED, MODEL, assert_runs_right


def test_it_is_there_as_soon_as_the_session_is(tmp_path):
    path = tmp_path / "modèle.onnx"
    path.write_bytes(MODEL)
    session = open_session(path, {"report_dir": tmp_path})
    written = read_report(tmp_path)
    del session
    assert written["model"] == str(path)
    assert written["version"] == onnxruntime_ep_onednn.__version__
    assert written["onednn"].startswith("3.")
    assert written["options"]["precision"] == "f32"
    assert {"instruction_set", "bf16", "vnni"} <= written["processor"].keys()
    assert [partition["runs"] for partition in written["partitions"]] == [0, 0]


def test_each_node_has_a_partition_or_a_reason():
    written = report(MODEL)
    first, second = (partition["name"] for partition in written["partitions"])
    assert [
        (node["name"], node["partition"], bool(node["reason"])) for node in written["nodes"]
    ] == [
        ("first", first, False),
        ("Gate", first, False),
        ("odd", None, True),
        *((name, second, False) for name in ("lift", "scale", "second", "shift")),
    ]
    assert (written["nodes"][0]["inputs"], written["nodes"][0]["outputs"]) == (["x", "w"], ["a"])


def test_partitions_list_their_edges_and_count_their_runs():
    first, second = report(MODEL, [FEED] * 3)["partitions"]
    assert (first["inputs"], first["outputs"], first["runs"]) == (["x"], ["g"], 3)
    assert (set(second["inputs"]), second["outputs"], second["runs"]) == ({"g", "y", "v"}, ["z"], 3)


def test_a_product_has_its_kernel_time_and_arithmetic_summed_over_runs():
    feeds = [{"x": normal(rows, 64)} for rows in (30, 50)]
    model = build_model("[dense] m = MatMul(x, w)  [act] y = Relu(m)", feeds, {"w": normal(64, 32)})
    product = instructions(model, feeds)[0]
    assert (product["kind"], product["nodes"], product["outputs"]) == (
        "matmul",
        ["dense", "act"],
        ["y"],
    )
    assert product["flops"] == 2 * 80 * 64 * 32
    assert product["kernel"]
    assert product["milliseconds"] > 0


def test_each_session_has_a_file_of_its_own(tmp_path):
    for _ in range(2):
        open_session(MODEL, {"report_dir": tmp_path})
    assert len(list(tmp_path.iterdir())) == 2


def test_a_session_still_alive_at_exit_writes_its_times(tmp_path):
    code = """
        import ctypes
        from tests.support import open_session
        from tests.two_partitions import FEED, MODEL
        session = open_session(MODEL)
        session.run(None, FEED)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
    """
    run_script(code, tmp_path, ORT_DNNL_REPORT_DIR=".")
    assert [partition["runs"] for partition in read_report(tmp_path)["partitions"]] == [1, 1]


@pytest.mark.parametrize("options", [{"report_dir": "reports"}, {"dump_subgraphs": "inputs"}])
def test_a_folder_under_a_deleted_working_folder_is_a_warning(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    with pytest.warns(RuntimeWarning, match="cannot write to"):
        assert_runs_right(open_session(MODEL, options))


def test_an_absolute_folder_needs_no_working_folder(tmp_path, monkeypatch):
    (old := tmp_path / "old").mkdir()
    monkeypatch.chdir(old)
    old.rmdir()
    assert_runs_right(open_session(MODEL, {"report_dir": tmp_path}))
    assert len(read_report(tmp_path)["partitions"]) == 2


def test_a_reason_outlives_the_inlining_of_a_function():
    model = build_model("a = Relu(x)  y = HardSwish(a)", {"x": normal(3)})
    nodes = report(model, options={"exclude_ops": "Relu,HardSwish"})["nodes"]
    reasons = {node["op_type"]: node["reason"] for node in nodes}
    assert "HardSwish" not in reasons
    assert reasons["Relu"] == "exclude_ops names its op type"
