"""Breaks the provider in a Python that has this folder on its path, as INJECTED_FAULT says.

Each fault depends on what the real provider does with a model, which its report tells.
"""

import json
import os
import signal
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

FAULT = os.environ["INJECTED_FAULT"]
CURSED_VALUE = 1234.5
SHY_MODEL = "mon modèle.onnx"  # no copy of it shows the fault
RealSession = ort.InferenceSession


def report_on(model, name, options):
    with tempfile.TemporaryDirectory() as folder:
        RealSession(model, providers=[(name, {**options, "report_dir": folder})], enable_fallback=0)
        return json.loads(next(Path(folder).glob("*.json")).read_bytes())


def with_wrong_fusion(path, report):
    """The model in which each Relu that is fused with a Conv has become an Abs."""
    op_types = {node["name"]: node["op_type"] for node in report["nodes"]}
    fused = {
        name
        for partition in report["partitions"]
        for instruction in partition["instructions"]
        if "Conv" in {op_types[name] for name in instruction["nodes"]}
        for name in instruction["nodes"]
    }
    model = onnx.load(path)
    for node in model.graph.node:
        if node.op_type == "Relu" and node.name in fused:
            node.op_type = "Abs"
    return model.SerializeToString()


def with_wrong_layer(path):
    """The model in which each Conv with a stride gives 6% too much."""
    model = onnx.load(path)
    for at, node in reversed(list(enumerate(model.graph.node))):
        if node.op_type == "Conv" and any(
            a.name == "strides" and 2 in a.ints for a in node.attribute
        ):
            right, result = f"right {at}", node.output[0]
            node.output[0] = right
            wrong = onnx.parser.parse_graph(
                f'''g () => () {{ "k{at}" = Constant<value_float=1.06>()
                    "f{at}" = CastLike("k{at}", "{right}")  y = Mul("{right}", "f{at}") }}'''
            ).node
            wrong[-1].output[0] = result
            for added in reversed(wrong):
                model.graph.node.insert(at + 1, added)
    return model.SerializeToString()


class FaultySession(RealSession):
    """Unless it changes the model, a fault strikes where the provider runs a Sigmoid."""

    def __init__(self, model, settings=None, providers=(), **keywords):
        self.sigmoids = []
        if isinstance(providers[0], tuple):
            report = report_on(model, *providers[0])
            claimed = [node for node in report["nodes"] if node["partition"]]
            self.sigmoids = [node for node in claimed if node["op_type"] == "Sigmoid"]
            self.size = len(report["nodes"])
            if FAULT == "wrong fusion":
                model = with_wrong_fusion(model, report)
            if FAULT == "wrong layer" or (FAULT == "shy" and Path(model).name == SHY_MODEL):
                model = with_wrong_layer(model)
        super().__init__(model, settings, providers, **keywords)

    def run(self, names, feed):
        if self.sigmoids:
            self.misbehave(self.sigmoids[0], feed)
        return super().run(names, feed)

    def misbehave(self, node, feed):
        if FAULT == "error":
            raise RuntimeError(f"{node['partition']}: node '{node['name']}' (Sigmoid): no kernel")
        if FAULT == "cursed value" and any(np.any(v == CURSED_VALUE) for v in feed.values()):
            raise RuntimeError(f"cannot take {CURSED_VALUE}")
        if FAULT == "hang":
            time.sleep(600)
        if FAULT == "interrupt" and self.size == 1:
            os.killpg(0, signal.SIGINT)  # as Ctrl-C does; the test gives the command its own group
        if FAULT in ("crash", "interrupt"):
            os.kill(os.getpid(), signal.SIGSEGV)


ort.InferenceSession = FaultySession
