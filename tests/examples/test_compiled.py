"""The program in C++, and the server with several workers."""

import io
import re
import subprocess
import sys
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest

from tests.compiled.support import compiled, side_file
from tests.native import BARE, build_program, libraries_alone
from tests.support import ROOT, assert_close, build_model, i64, normal

LETTERS = "---- ETAONIHSRDLUMWCFGYPBVK'XJQZ"


@pytest.fixture(scope="module")
def transcribe(tmp_path_factory):
    """With a model that hears class N in a frame whose Nth sample is the loudest."""
    folder = tmp_path_factory.mktemp("transcribe")
    body = """x = Unsqueeze(input_values, one) c = Conv<strides=[320]>(x, w)
        logits = Transpose<perm=[0,2,1]>(c)"""
    weights = {"one": i64(1), "w": np.eye(32, 400, dtype=np.float32)[:, None]}
    model = compiled(
        build_model(body, {"input_values": normal(1, 400)}, weights), folder / "a.onnx"
    )
    command = [
        build_program(ROOT / "examples/transcribe.cpp", folder),
        libraries_alone(folder),
        model,
    ]
    return lambda samples: subprocess.check_output(
        command, input=samples.tobytes(), env=BARE
    ).decode()


@pytest.mark.parametrize("frames", [0, 1, 549, 550, 551, 1050, 1700])
def test_speech_of_any_length_is_heard_once(frames, transcribe):
    classes = np.arange(frames) % 28 + 4
    samples = np.append(np.eye(320, dtype=np.float32)[classes], np.zeros(80, np.float32))
    assert transcribe(samples) == "".join(LETTERS[one] for one in classes) + "\n"


def post(port, data):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("POST", "/", data)
    reply = connection.getresponse()
    return reply.status, reply.read()


def test_the_workers_map_one_file(tmp_path):
    x, w = normal(2, 512), normal(512, 512)
    model = compiled(build_model("y = MatMul(x, w)", {"x": x}, {"w": w}), tmp_path / "net.onnx")
    np.savez(request := io.BytesIO(), x=x)
    command = [
        sys.executable,
        ROOT / "examples/serve_with_workers.py",
        model,
        "--workers=3",
        "--port=0",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            ready = [re.findall(r"\d+", server.stdout.readline()) for _ in range(3)]
            port = int(ready[0][1])
            assert post(port, b"nonsense")[0] == 400
            status, reply = post(port, request.getvalue())
            assert status == 200
            assert_close([np.load(io.BytesIO(reply))["y"]], [x @ w])
            for worker, _ in ready:
                assert str(side_file(model)) in Path(f"/proc/{worker}/maps").read_text()
        finally:
            server.terminate()
    assert not any(Path(f"/proc/{worker}").exists() for worker, _ in ready)
