"""Draws ops on 8-bit tensors, and products by weights in blocks."""

import numpy as np

from benchmarks.cliffs.case import Case, Shape
from benchmarks.cliffs.heavy import convolution_shapes, matrix_sizes


def _grid(case: Case, scale: float = 0.05) -> list[str]:
    return [case.constant(scale, np.float32), case.constant(64, np.uint8)]


def _bytes(case: Case, shape: Shape) -> list[str]:
    return [case.fed(case.values(shape, np.uint8)), *_grid(case)]


def quantize(case: Case) -> None:
    case.is_quantized = True
    shape, dtype = case.any_shape(), case.pick(np.uint8, np.int8)
    op = case.pick("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
    if op == "DynamicQuantizeLinear":
        case.node(op, case.tensor(shape))
        return
    axis = case.axis(shape)
    grid = case.pick([], [], [shape[axis]])
    scale = case.constant(abs(case.values(grid)) / 50 + 0.02, np.float32)
    x = case.tensor(shape, np.float32 if op == "QuantizeLinear" else dtype)
    case.node(op, x, scale, case.constant(case.values(grid, dtype)), axis=axis)


def qlinear(case: Case) -> None:
    case.is_quantized = True
    op = case.pick("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax", "Concat", "AveragePool")
    shape = case.image() if op == "AveragePool" else case.any_shape()
    operands, result = _bytes(case, shape), _grid(case, 0.01 if op == "Sigmoid" else 0.1)
    attributes: dict[str, object] = {}
    if op in ("Add", "Mul"):
        operands += _bytes(case, case.pick(shape, case.broadcast(shape)))
    elif op == "Softmax":
        attributes = {"axis": (axis := case.axis(shape)), "opset": 13}
        result = _grid(case, 0.1 / shape[axis])
    elif op == "Concat":
        attributes = {"axis": case.axis(shape)}
        operands, result = [*result, *operands, *_bytes(case, shape)], []
    elif op == "AveragePool" and case.chance(0.5):
        op, attributes = "GlobalAveragePool", {"channels_last": case.pick(0, 1)}
    elif op == "AveragePool":
        side, rank = case.pick(2, 3), len(shape) - 2
        attributes = {"kernel_shape": [side] * rank, "strides": [case.pick(1, 2)] * rank}
    case.node(f"com.microsoft.QLinear{op}", *operands, *result, **attributes)


def integer_product(case: Case) -> None:
    attributes: dict[str, object] = {}
    if case.chance(0.5):
        rows, depth, columns = matrix_sizes(case)
        op, left, right = "MatMulInteger", [rows, depth], [depth, columns]
    else:
        form = case.pick("dense", "dense", "depthwise")
        op, (left, right, attributes) = "ConvInteger", convolution_shapes(case, form)
    dtype = case.pick(np.uint8, np.int8) if op == "MatMulInteger" else np.uint8
    operands = case.fed(case.values(left, np.uint8)), case.weight(case.values(right, dtype))
    left_zero, right_zero = case.pick(0, 64), 64 if dtype == np.uint8 else 0
    zeros = case.constant(left_zero, np.uint8), case.constant(right_zero, dtype)
    case.node(op, *operands, *zeros, **attributes)


def block_product(case: Case) -> None:
    case.is_quantized = True
    bits, block = case.pick(4, 4, 8), case.pick(16, 32, 32, 64, 128)
    blocks, columns = case.size(1, 4096 // block), case.size(8, 4096)
    depth = blocks * block
    rows = case.pick(1, case.size(1, min(512, 200_000_000 // (depth * columns))))
    codes = case.values([columns, blocks, block * bits // 8], np.uint8) * 2
    case.node(
        "com.microsoft.MatMulNBits",
        case.fed(case.values([rows, depth])),
        case.constant(codes),
        case.constant(case.values([columns * blocks])),
        K=depth,
        N=columns,
        bits=bits,
        block_size=block,
        accuracy_level=case.pick(0, 4),
    )


KINDS = (quantize, qlinear, integer_product, block_product)
