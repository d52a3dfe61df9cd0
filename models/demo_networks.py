"""A small CNN and a small transformer with random weights, written as exporters write them."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

OPSET = 20
IR_VERSION = 10


class _Builder:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[onnx.TensorProto] = []

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type.lower()}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op_type, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def constant(self, value: ArrayLike) -> str:
        name = f"weight_{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def weight(self, *shape: int, scale: float = 0.1, mean: float = 0) -> str:
        return self.constant(self._random.normal(mean, scale, shape).astype(np.float32))

    def model(
        self, name: str, source: onnx.ValueInfoProto, result: onnx.ValueInfoProto
    ) -> onnx.ModelProto:
        """The model whose result is that of the last op."""
        self._nodes[-1].output[0] = result.name
        graph = helper.make_graph(self._nodes, name, [source], [result], self._weights)
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets)


def cnn(widths: tuple[int, ...] = (32, 64, 128), classes: int = 10) -> onnx.ModelProto:
    """A residual network that halves the image at each of its widths."""
    b = _Builder()
    x = b.op("Relu", _conv(b, "image", 3, widths[0], stride=2))
    x = _residual_block(b, b.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), widths[0])
    for before, width in pairwise(widths):
        x = _residual_block(b, b.op("Relu", _conv(b, x, before, width, stride=2)), width)
    pooled = b.op("Flatten", b.op("GlobalAveragePool", x))
    b.op("Gemm", pooled, b.weight(classes, widths[-1]), b.weight(classes), transB=1)
    return b.model(
        "cnn",
        helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, "height", "width"]),
        helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", classes]),
    )


def transformer(layers: int = 4, width: int = 256, heads: int = 4) -> onnx.ModelProto:
    """An encoder that turns token ids into one vector each."""
    b = _Builder()
    x = b.op("Gather", b.weight(1000, width, scale=1), "input_ids")
    for _ in range(layers):
        x = _norm(b, b.op("Add", _attention(b, x, width, heads), x), width)
        hidden = b.op("Gelu", _linear(b, x, width, 4 * width))
        x = _norm(b, b.op("Add", _linear(b, hidden, 4 * width, width), x), width)
    return b.model(
        "transformer",
        helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "sequence"]),
        helper.make_tensor_value_info("states", TensorProto.FLOAT, ["batch", "sequence", width]),
    )


def _conv(b: _Builder, x: str, before: int, after: int, stride: int = 1) -> str:
    kernel = b.weight(after, before, 3, 3, scale=1 / math.sqrt(9 * before))
    return b.op("Conv", x, kernel, b.weight(after), pads=[1] * 4, strides=[stride] * 2)


def _residual_block(b: _Builder, x: str, width: int) -> str:
    inner = b.op("Relu", _conv(b, x, width, width))
    return b.op("Relu", b.op("Add", _conv(b, inner, width, width), x))


def _linear(b: _Builder, x: str, before: int, after: int) -> str:
    product = b.op("MatMul", x, b.weight(before, after, scale=1 / math.sqrt(before)))
    return b.op("Add", product, b.weight(after))


def _norm(b: _Builder, x: str, width: int) -> str:
    return b.op("LayerNormalization", x, b.weight(width, mean=1), b.weight(width))


def _attention(b: _Builder, x: str, width: int, heads: int) -> str:
    def by_head(order: list[int]) -> str:
        split = b.op("Reshape", _linear(b, x, width, width), b.constant([0, 0, heads, -1]))
        return b.op("Transpose", split, perm=order)

    scores = b.op("MatMul", by_head([0, 2, 1, 3]), by_head([0, 2, 3, 1]))
    scaled = b.op("Div", scores, b.constant(np.float32(math.sqrt(width // heads))))
    mixed = b.op("MatMul", b.op("Softmax", scaled, axis=-1), by_head([0, 2, 1, 3]))
    joined = b.op("Reshape", b.op("Transpose", mixed, perm=[0, 2, 1, 3]), b.constant([0, 0, width]))
    return _linear(b, joined, width, width)
