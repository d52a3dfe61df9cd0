"""The public functions, as a user's script meets them."""

import importlib.metadata
import re
import subprocess

import numpy as np
import onnxruntime as ort
import pytest

import onnxruntime_ep_onednn
from tests.support import run_script
from tests.two_partitions import FEED, MODEL

PRELUDE = """
import sys, numpy as np, onnxruntime as ort, onnxruntime_ep_onednn as plugin
def check(session):
    assert session.get_providers()[0] == "OneDnnExecutionProvider"
    assert session.run(["z"], dict(np.load("feed.npz")))[0].shape == (1, 16, 4, 4)
"""
ORDINARY_USE = "check(ort.InferenceSession('model.onnx', providers=[plugin.register()]))\n"


@pytest.fixture
def script(tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    np.savez(tmp_path / "feed.npz", **FEED)
    return lambda code, **variables: run_script(PRELUDE + code, tmp_path, **variables)


def test_register_is_idempotent_and_names_the_provider():
    name = onnxruntime_ep_onednn.register()
    assert name == onnxruntime_ep_onednn.register() == "OneDnnExecutionProvider"
    assert onnxruntime_ep_onednn.get_ep_names() == [onnxruntime_ep_onednn.get_ep_name()] == [name]
    assert ort.get_available_providers().count(name) == 1


def test_a_child_forked_amid_a_registration_can_register(script):
    script(
        """
import os, signal, threading
inside, forking = threading.Event(), threading.Event()
os.register_at_fork(before=forking.set)  # it runs before the hooks that were added earlier
list_devices = ort.get_ep_devices

def held_up():
    inside.set()
    forking.wait()
    return list_devices()

ort.get_ep_devices = held_up
threading.Thread(target=plugin.register, kwargs={"default": True}).start()
inside.wait()
if (child := os.fork()) == 0:
    signal.alarm(60)
    plugin.register(default=True)
    check(ort.InferenceSession("model.onnx"))
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
        + ORDINARY_USE
    )


@pytest.mark.parametrize("arguments", ["", "legacy_name=True, default=True"])
def test_register_does_without_onnx_runtimes_private_function(script, arguments):
    script(
        f"""
import inspect
from onnxruntime.capi import onnxruntime_inference_collection as layer
private = "check_and_normalize_provider_args"
exec(inspect.getsource(layer).replace(private, "renamed"), vars(layer))
delattr(layer, private)
ort.InferenceSession = layer.InferenceSession
check(ort.InferenceSession("model.onnx", providers=[plugin.register({arguments})]))
"""
    )


def test_the_version_is_the_packages():
    assert onnxruntime_ep_onednn.__version__ == importlib.metadata.version("onnxruntime-ep-onednn")


def test_ordinary_use_prints_nothing_writes_nothing_and_imports_little(script, tmp_path):
    done = script(ORDINARY_USE + "assert not {'onnx', 'rich'} & set(sys.modules)")
    assert done.stdout + done.stderr == ""
    assert {path.name for path in tmp_path.iterdir()} == {"model.onnx", "feed.npz"}


def test_the_plugin_convention_works_without_register_and_beside_it(script):
    done = script(
        """
ort.register_execution_provider_library("any name", plugin.get_library_path())
settings = ort.SessionOptions()
devices = [device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
settings.add_provider_for_devices(devices[:1], {"debug_log": "1"})
check(ort.InferenceSession("model.onnx", settings))
"""
        + ORDINARY_USE
    )
    assert "name: [first] supported: [1]" in done.stderr


def test_onednn_does_the_work_on_its_fast_kernels(script):
    code = """if True:
        from tests.support import build_model, normal, open_claimed
        feed = {"x": normal(1000, 256)}
        open_claimed(build_model("y = MatMul(x, w)", feed, {"w": normal(256, 256)})).run(None, feed)
    """
    lines = script(code, ONEDNN_VERBOSE="1").stdout.splitlines()
    executed = [line for line in lines if ",exec," in line and ",reorder," not in line]
    assert len(executed) >= 2
    assert not [line for line in executed if ",ref" in line]


def test_an_old_onnx_runtime_is_refused_by_name(script):
    done = script(
        "ort.__version__ = '1.22.0'\n"
        "try: plugin.register()\n"
        "except Exception as error: print(error)"
    )
    assert "1.22.0" in done.stdout
    assert "1.25" in done.stdout


def test_the_plugin_library_has_no_python_symbol():
    listed = subprocess.check_output(["nm", "--dynamic", onnxruntime_ep_onednn.get_library_path()])
    assert b"dnnl_primitive_execute" in listed
    assert not re.search(rb"\b_?Py[A-Z_]|pybind", listed)
