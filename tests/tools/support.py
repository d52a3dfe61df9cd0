"""A private model, and ways to run `onednn-ep` on it."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from tests.support import build_model, normal, session_options

# Det stands for an op that the provider does not take.
BODY = """
    [secret_abs] secret_a = Abs(secret_x)
    [secret_conv] secret_c = Conv(secret_a, secret_w)
    [secret_relu] secret_r = Relu(secret_c)
    [secret_det] secret_d = Det(secret_a)
    [secret_pool] secret_p = GlobalAveragePool(secret_r)
    [secret_gate] secret_g = Sigmoid(secret_p)
    [secret_flat] secret_f = Flatten(secret_g)
    [secret_head] secret_y = MatMul(secret_f, secret_m)
"""
HOSTILE_NAME = "</script><img src=x onerror=\"alert('x')\">[/bold]:smile:\x1b[2J\n&amp;é"
MODEL, INPUTS = "mon modèle.onnx", "entrées 1.npz"
PRIVATE = MODEL, "--inputs", INPUTS


@dataclass
class Done:
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def write_model(body, inputs, weights=None, **keywords):
    """Write MODEL and INPUTS into the current folder, and return the model."""
    model = onnx.load_from_string(build_model(body, inputs, weights, **keywords))
    onnx.save(model, MODEL)
    np.savez(INPUTS, **inputs)
    return model


def write_private_model():
    """Write the model of BODY, and return the values that must stay private."""
    inputs = {"secret_x": normal(2, 4, 6, 6) / 4}
    weights = {"secret_w": normal(8, 4, 3, 3), "secret_m": normal(8, 5)}
    model = write_model(BODY, inputs, weights)
    model.doc_string = model.producer_name = model.graph.name = "secret"
    model.metadata_props.add(key="secret", value="secret")
    for node in model.graph.node:
        node.doc_string = "secret"
    for size, value in zip(
        model.graph.input[0].type.tensor_type.shape.dim[1:], (4, 6, 6), strict=True
    ):
        size.dim_value = value
    onnx.save(model, MODEL)
    return inputs | weights


def save_optimised(source, target, level=ort.GraphOptimizationLevel.ORT_ENABLE_ALL):
    """As ONNX Runtime saves it: in its own format, if the target's name ends in .ort."""
    settings = session_options()
    settings.graph_optimization_level, settings.optimized_model_filepath = level, target
    ort.InferenceSession(source, settings, ["CPUExecutionProvider"])


def rename_nodes(names):
    model = onnx.load(MODEL)
    for node in model.graph.node:
        node.name = names.get(node.name, node.name)
    onnx.save(model, MODEL)


def op_types(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def everything_in(folder):
    return b"".join(path.read_bytes() for path in Path(folder).iterdir())
