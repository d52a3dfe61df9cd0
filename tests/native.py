"""Builds programs in C and C++ against the library in ONNX Runtime's wheel."""

import os
import shutil
import subprocess
from pathlib import Path

import onnxruntime as ort
import pytest

import onnxruntime_ep_onednn
from tests.support import ROOT

LIBRARY = Path(onnxruntime_ep_onednn.get_library_path())
# With no Python on its PATH. A library that was built with the sanitizers needs their runtime.
BARE = {"PATH": "/nowhere", "ORT_DISABLE_TELEMETRY": "1"} | {
    name: os.environ[name] for name in ("LD_PRELOAD", "ASAN_OPTIONS") if name in os.environ
}


def build_program(source, folder):
    headers = sorted((ROOT / "build").glob("*/deps/onnxruntime/include/**/onnxruntime_c_api.h"))
    if not headers:
        pytest.skip("needs ONNX Runtime's headers, which `make build` fetches")
    (runtime,) = Path(ort.__file__).parent.glob("capi/libonnxruntime.so*")
    (linked := folder / "libonnxruntime.so.1").symlink_to(runtime)
    compiler = ["cc"] if source.suffix == ".c" else ["c++", "-std=c++20"]
    flags = ["-Wall", "-Wextra", "-Werror", "-isystem", headers[0].parent, f"-Wl,-rpath,{folder}"]
    subprocess.run([*compiler, *flags, source, linked, "-o", folder / source.stem], check=True)
    return folder / source.stem


def libraries_alone(folder):
    """The plugin, copied with oneDNN to where no Python is near."""
    for file in LIBRARY.parent.glob("lib*.so"):
        shutil.copy(file, folder)
    return folder / LIBRARY.name
