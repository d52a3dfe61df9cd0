"""cmake/fetch.py, with a py-rattler that needs no network and crashes when Python shuts down."""

import runpy
import sys

import pytest

from tests.programs import start
from tests.support import ROOT

SCRIPT = ROOT / "cmake/fetch.py"
DIGEST = runpy.run_path(str(SCRIPT))["PINS"]["highway"][1]
RATTLER = """
import atexit, os, signal, types

atexit.register(signal.raise_signal, signal.SIGSEGV)
Client = object

class Gateway:
    async def query(self, *_, **__):
        return [[types.SimpleNamespace(url="package", sha256=bytes.fromhex(os.environ["OFFERED"]))]]
"""
STREAMING = """
import os

async def download_and_extract(client, url, folder, digest):
    folder.mkdir(parents=True)
    if os.environ["BREAKS"]:
        raise OSError("the download broke off")
    (folder / "header.h").touch()
"""


@pytest.fixture
def fetch(tmp_path):
    (tmp_path / "rattler").mkdir()
    (tmp_path / "rattler/__init__.py").write_text(RATTLER)
    (tmp_path / "rattler/package_streaming.py").write_text(STREAMING)

    def call(status, offered=DIGEST, breaks=""):
        variables = {"PYTHONPATH": str(tmp_path), "OFFERED": offered, "BREAKS": breaks}
        command = [sys.executable, SCRIPT, "deps", "highway"]
        return start(*command, folder=tmp_path, status=status, **variables)

    return call


def test_a_fetch_succeeds_and_is_not_repeated(fetch, tmp_path):
    fetch(status=0)
    fetch(status=0, breaks="yes")
    assert {path.name for path in (tmp_path / "deps/highway").iterdir()} == {"header.h", "sha256"}


@pytest.mark.parametrize(
    ("trouble", "message"), [({"offered": "00"}, "pinned hash"), ({"breaks": "yes"}, "broke off")]
)
def test_a_failure_is_explained_and_leaves_no_stamp(fetch, tmp_path, trouble, message):
    assert message in fetch(status=1, **trouble).stderr
    assert not (tmp_path / "deps/highway/sha256").exists()
