"""Where a side file may be, what becomes of a bad one, and what opening holds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from onnxruntime_ep_onednn import _native
from tests.compiled.support import (
    compiled,
    forge,
    only_lasting_kinds,
    read_sections,
    set_attributes,
    side_file,
)
from tests.support import (
    ROOT,
    assert_close,
    build_model,
    i64,
    instructions,
    measures_memory,
    normal,
    open_session,
    resident_mb,
    run,
)
from tests.two_partitions import FEED, MODEL, assert_runs_right


def assert_refused(model, cause, name="net.onnx.onednn"):
    with pytest.raises(Exception, match=f"{name}.*{cause}.*`onednn-ep compile`"):
        open_session(model)


def test_the_folder_can_move_and_hold_links():
    Path("modèle 模型").mkdir()
    compiled(MODEL, "modèle 模型/réseau.onnx")
    folder = Path("modèle 模型").rename("другая папка")
    path = (folder / "réseau.onnx").rename(folder / "δίκτυο.onnx")
    assert_runs_right(open_session(path))
    Path("blobs").mkdir()  # as in Hugging Face's cache
    for number, file in enumerate(list(folder.iterdir())):
        file.rename(f"blobs/{number}")
        file.symlink_to(f"../blobs/{number}")
    assert_runs_right(open_session(path))


def test_bytes_need_to_be_told_their_path():
    path = compiled(MODEL)
    assert_refused(path.read_bytes(), "ep.context_file_path")
    assert_runs_right(open_session(path.read_bytes(), config={"ep.context_file_path": str(path)}))


@pytest.mark.parametrize(
    "name", ["../outside", "inner/../../outside", "link", "{}/outside", "a\0b"]
)
def test_a_path_that_leaves_the_folder_is_refused(name, tmp_path):
    Path("out/inner").mkdir(parents=True)
    path = compiled(MODEL, "out/net.onnx")
    shutil.copy(side_file(path), "outside")
    Path("out/link").symlink_to("../outside")
    onnx.save(set_attributes(onnx.load(path), ep_cache_context=name.format(tmp_path)), path)
    assert_refused(path, "outside the model's folder", name="")


DAMAGES = {
    "No such file": lambda side: None,
    "not a file": os.mkfifo,
    "it is not a file": Path.mkdir,
    "cut short": Path.touch,
    "not a file of this provider": lambda side: side.write_bytes(MODEL),
    "git lfs pull": lambda side: side.write_text("version https://git-lfs.github.com/spec/v1"),
    "another model": lambda side: side_file(compiled(MODEL, "b.onnx", {"enable_fusion": 0})).rename(
        side
    ),
}


@pytest.mark.parametrize("cause", DAMAGES)
def test_a_missing_or_foreign_side_file(cause):
    side_file(path := compiled(MODEL)).unlink()
    DAMAGES[cause](side_file(path))
    assert_refused(path, cause)


def test_every_cut_or_changed_byte_is_found():
    path = compiled(MODEL)
    good = side_file(path).read_bytes()
    for at in [*range(200), *range(200, len(good), 61), len(good) - 1]:
        side_file(path).write_bytes(good[:at] + bytes([good[at] ^ 1 << at % 8]) + good[at + 1 :])
        assert_refused(path, "")
        side_file(path).write_bytes(good[:at])
        assert_refused(path, "cut short")
    side_file(path).write_bytes(good + b"\n")
    assert_refused(path, "longer")


def test_damaged_embedded_data_names_the_model():
    path = compiled(MODEL, embed=True)
    path.write_bytes(path.read_bytes().replace(b'"kind":"conv"', b'"kind":"cove"'))
    assert_refused(path, "damaged", name="compiled data in 'net.onnx'")


def test_a_newer_format_asks_for_a_newer_release():
    path = compiled(MODEL)
    forge(path, read_sections(side_file(path).read_bytes()), version=2)
    assert_refused(path, "format 2, which needs a newer release")


def test_what_a_later_release_may_add_to_format_1_is_passed_over():
    body = "a = Add(x, x) b = Tanh(a) y = Mul(b, x)"
    path = compiled(build_model(body, feed := {"x": normal(3, 8)}), options={"claim": "all"})
    expected, sections = run(open_session(path), feed), read_sections(side_file(path).read_bytes())
    chain = sections["programs"]["programs"][0]["instructions"][0]
    chain |= {"kind": "a fusion of the future", "remark": 1}
    forge(path, sections | {"options": {"an option of the future": "1"}, "future": b"..."})
    assert_close(run(open_session(path), feed), expected)
    with pytest.warns(RuntimeWarning, match="option claim"):
        first, _ = instructions(path, feed)
    assert first["nodes"] == ["a", "b", "y"] and first["milliseconds"] > 0
    del chain["body"]
    forge(path, sections)
    assert_refused(path, "does not know the instruction 'a fusion of the future'")


def test_a_model_that_disagrees_with_its_file_on_a_type():
    model = onnx.load(path := compiled(MODEL))
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    onnx.save(model, path)
    assert_refused(path, "disagree")


def test_a_small_file_cannot_ask_for_much_memory():
    path = compiled(build_model("y = MatMul(x, w)", {"x": normal(1, 4)}, {"w": normal(4, 4)}))
    sections = read_sections(side_file(path).read_bytes())
    (program,) = sections["programs"]["programs"]
    del program["instructions"][0]["weight"]
    program["constants"][0] |= {"offset": 0, "shape": [2**40, 0, 1]}
    forge(path, sections)
    assert_refused(path, "more memory than its size explains")


@pytest.mark.parametrize("seed", range(3))
def test_forged_files_give_an_error_or_a_result(seed):
    command = [sys.executable, "-m", "tests.compiled.fuzz", f"--seed={1000 * seed}", "--count=10"]
    subprocess.run(command, cwd=ROOT, check=True)


def test_weights_for_other_kernels_are_packed_again_with_one_warning():
    _native.force_kernel("dots")
    try:
        path = compiled(MODEL)
    finally:
        _native.force_kernel("")
    with pytest.warns(RuntimeWarning, match="net.onnx.onednn.*another kind of processor") as caught:
        assert_runs_right(open_session(path))
    assert len(caught) == 1


def test_an_error_names_the_original_node():
    with only_lasting_kinds(), pytest.raises(Exception, match=r"node 'shift' \(Add\)"):
        run(open_session(compiled(MODEL)), FEED | {"v": normal(3)})


def private_mb():
    resident_mb()
    status = Path("/proc/self/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1024


def private_growth(path):
    assert_runs_right(open_session(compiled(MODEL, "small.onnx")))
    before, session = private_mb(), open_session(path)
    run(session, {"i": i64(1, 2)})
    return private_mb() - before


@measures_memory
def test_weights_stay_in_the_file(alone):
    weights = {"table": normal(2048, 2048), "w": normal(2048, 2048)}
    path = compiled(build_model("e = Gather(table, i) y = MatMul(e, w)", {"i": i64(1, 2)}, weights))
    assert alone(private_growth, str(path)) < 4
