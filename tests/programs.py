"""A small model on disk, and ways to start the programs that use it."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from tests.support import build_model, normal, run_script

COMMAND = Path(sys.executable).with_name("onednn-ep")
OURS = "OneDnnExecutionProvider"

# The start of a program that knows nothing of the provider. `check` returns a session's providers.
PRELUDE = """
import numpy as np
import onnxruntime as ort

CPU, LEGACY, OURS = "CPUExecutionProvider", "DnnlExecutionProvider", "OneDnnExecutionProvider"

def check(session):
    (y,) = session.run(None, {"x": np.eye(4, dtype=np.float32)})
    np.testing.assert_allclose(y, np.load("expected.npy"), atol=1e-6)
    return session.get_providers()

def providers_of(*arguments, **keywords):
    return check(ort.InferenceSession("model.onnx", *arguments, enable_fallback=0, **keywords))
"""


def write_model(folder):
    """Write the files that PRELUDE reads: a model of two nodes, and its result."""
    weight = normal(4, 8)
    model = build_model("a = MatMul(x, w)  y = Relu(a)", {"x": normal(4, 4)}, {"w": weight})
    (folder / "model.onnx").write_bytes(model)
    np.save(folder / "expected.npy", np.maximum(weight, 0))


def start(*command, folder, status=0, stdin="", **variables):
    """Run a command to its end inside `folder`, and check its exit status."""
    done = subprocess.run(
        command,
        cwd=folder,
        env=os.environ | variables,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )
    assert done.returncode == status, done.stderr
    return done


def run_program(code, folder):
    """Run PRELUDE and then `code` in a fresh Python, since what they change cannot be undone."""
    write_model(folder)
    return run_script(PRELUDE + textwrap.dedent(code), folder)


def heavy_ops_left(report_dir):
    """For each session, the types of heavy op that it left to the CPU provider."""
    reports = (json.loads(path.read_bytes()) for path in report_dir.glob("OneDnn_*.json"))
    return [
        {node["op_type"] for node in report["nodes"] if not node["partition"]}
        & {"Conv", "ConvTranspose", "Gemm", "MatMul"}
        for report in reports
    ]
