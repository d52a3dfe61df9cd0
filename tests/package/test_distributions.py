"""The files that `make wheel` leaves in dist/."""

import tarfile
import zipfile

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.packaged


def sources(folder):
    paths = (ROOT / folder).rglob("*")
    return {path for path in paths if path.is_file() and path.suffix not in (".pyc", ".so")}


def test_the_wheel_is_manylinux_and_holds_the_package_alone():
    (wheel,) = ROOT.glob("dist/*-manylinux*_x86_64.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert {name.partition("/")[0] for name in names} == {"onnxruntime_ep_onednn"}
    assert {str(path.relative_to(ROOT / "provider")) for path in sources("provider")} <= names


def test_the_archive_holds_the_two_libraries_and_the_licences():
    (path,) = ROOT.glob("dist/libonnxruntime_ep_onednn-*-manylinux*_x86_64.zip")
    with zipfile.ZipFile(path) as archive:
        names = {name.removeprefix(f"{path.stem}/") for name in archive.namelist()}
    libraries = {"libonnxruntime_ep_onednn.so", "libdnnl_ep_onednn.so"}
    assert {name for name in names if not name.startswith("licenses/")} == libraries
    assert {"licenses/LICENSE", "licenses/NOTICE", "licenses/onednn/LICENSE"} <= names


def test_the_sdist_holds_every_source_and_no_binary():
    (sdist,) = ROOT.glob("dist/*.tar.gz")
    with tarfile.open(sdist) as archive:
        paths = {ROOT / name.partition("/")[2] for name in archive.getnames()}
    assert {
        ROOT / "CMakeLists.txt",
        *sources("provider"),
        *sources("csrc"),
        *sources("cmake"),
    } <= paths
    assert not [path for path in paths if path.suffix in (".so", ".onnx", ".whl")]
