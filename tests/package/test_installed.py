"""The package as a user gets it: installed into a clean environment, away from the sources."""

import json
import sys
from importlib import metadata
from pathlib import Path

import pytest

import onnxruntime_ep_onednn
from tests.programs import COMMAND, PRELUDE, run_program, start, write_model
from tests.support import assert_matches_cpu, normal

pytestmark = pytest.mark.packaged

PACKAGE = Path(onnxruntime_ep_onednn.__file__).parent


def test_it_is_the_installed_copy():
    assert PACKAGE.is_relative_to(sys.prefix)
    assert onnxruntime_ep_onednn.__version__ == metadata.version("onnxruntime-ep-onednn")


def test_it_runs_a_model():
    assert_matches_cpu(
        "a = Conv(x, w)  b = Relu(a)  c = MatMul(b, v)  y = Softmax(c)",
        inputs={"x": normal(2, 7, 9, 9)},
        weights={"w": normal(17, 7, 3, 3) / 8, "v": normal(7, 5)},
    )


def test_the_plugin_convention_works(tmp_path):
    code = """
        import onnxruntime_ep_onednn as plugin
        ort.register_execution_provider_library("onednn", plugin.get_library_path())
        settings = ort.SessionOptions()
        devices = [d for d in ort.get_ep_devices() if d.ep_name == plugin.get_ep_name()]
        settings.add_provider_for_devices(devices, {})
        assert providers_of(settings) == [OURS, CPU]
        """
    run_program(code, tmp_path)


def test_the_command_works(tmp_path):
    write_model(tmp_path)
    (tmp_path / "program.py").write_text(PRELUDE + "providers_of()")
    assert json.loads(start(COMMAND, "info", "--json", folder=tmp_path).stdout)["onednn"]
    start(COMMAND, "compare", "model.onnx", "--shape", "x=4x4", folder=tmp_path)
    start(COMMAND, "explain", "model.onnx", "--html", "page.html", folder=tmp_path)
    assert "MatMul" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "2 of 2 nodes" in start(COMMAND, "run", "program.py", folder=tmp_path).stderr


OWN = ("ep::", "typeinfo for ep::", "vtable for ep::")
BUNDLED = ["onednn", "onnxruntime", "highway", "json", "xxhash", "pybind11"]


@pytest.mark.parametrize(
    "pattern",
    ["py.typed", "_native.pyi", "licenses/onednn/THIRD-PARTY-PROGRAMS"]
    + [f"licenses/{name}/LICENSE*" for name in BUNDLED],
)
def test_it_carries_its_types_and_licences(pattern):
    assert any(PACKAGE.glob(pattern))


@pytest.mark.parametrize(
    ("pattern", "entry_points"),
    [
        ("_native*.so", {"PyInit__native"}),
        ("libonnxruntime_ep_onednn.so", {"CreateEpFactories", "ReleaseEpFactory"}),
    ],
)
def test_it_exports_only_its_entry_points_and_its_own_namespace(pattern, entry_points):
    (library,) = PACKAGE.glob(pattern)
    listed = start("nm", "--dynamic", "--defined-only", "--demangle", library, folder=PACKAGE)
    names = {line.split(maxsplit=2)[2] for line in listed.stdout.splitlines()}
    assert {name for name in names if not name.startswith(OWN)} == entry_points


def test_it_loads_its_own_onednn_and_keeps_it_from_other_libraries(tmp_path):
    code = """
        import ctypes
        import onnxruntime_ep_onednn
        assert providers_of(None, [onnxruntime_ep_onednn.register()]) == [OURS, CPU]
        assert not hasattr(ctypes.CDLL(None), "dnnl_version")
        print(*{line.split(maxsplit=5)[5] for line in open("/proc/self/maps") if "libdnnl" in line})
        """
    assert Path(run_program(code, tmp_path).stdout.strip()).parent == PACKAGE
