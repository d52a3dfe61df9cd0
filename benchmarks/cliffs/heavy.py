"""Draws products, convolutions, attention and recurrent ops."""

import math
from collections.abc import Callable

import numpy as np

from benchmarks.cliffs.case import MOST_ELEMENTS, SHORT_SIDES, Case
from onnxruntime_ep_onednn.tools.cases.arrays import Array

MOST_MULTIPLICATIONS = 500_000_000  # about 10 ms on one core


def matrix_sizes(case: Case) -> list[int]:
    while True:
        rows, depth, columns = case.shape(3, case.size(100_000, MOST_MULTIPLICATIONS))
        if case.fits([rows, depth], [depth, columns], [rows, columns]):
            return [rows, depth, columns]


def matmul(case: Case) -> None:
    rows, depth, columns = matrix_sizes(case)
    flips = {"transA": int(case.chance(0.15)), "transB": int(case.chance(0.4))}
    left = case.fed(case.values([depth, rows] if flips["transA"] else [rows, depth]))
    right = case.weight(case.values([columns, depth] if flips["transB"] else [depth, columns]))
    bias = [case.constant(case.values([columns]))] if case.chance(0.5) else []
    product = case.node("Gemm", left, right, *bias, **flips)
    if case.chance(0.3):
        case.node("Relu", product)


def stacked_matmul(case: Case) -> None:
    rows, depth, columns = (case.size(1, 200) for _ in range(3))
    stack = max(case.elements() // max(rows * depth, depth * columns, rows * columns), 2)
    left, right = [stack, rows, depth], [stack, depth, columns]
    if case.chance(0.25):
        case.node("QLinearMatMul", *_quantized_operands(case, left, right, depth, case.fed))
    else:
        case.node("MatMul", case.fed(case.values(left)), case.fed(case.values(right)))


def _quantized_operands(
    case: Case,
    left: list[int],
    right: list[int],
    depth: int,
    hold: Callable[[Array], str] | None = None,
) -> list[str]:
    """`hold` makes the right operand, which is otherwise a weight."""
    case.is_quantized = True
    scale, zero = case.constant(0.02, np.float32), case.constant(64, np.uint8)
    return [
        *(case.fed(case.values(left, np.uint8)), scale, zero),
        *((hold or case.weight)(case.values(right, np.int8)), scale, case.constant(0, np.int8)),
        *(case.constant(0.02 * math.sqrt(depth), np.float32), zero),
    ]


def int8_matmul(case: Case) -> None:
    rows, depth, columns = matrix_sizes(case)
    if case.chance(0.5):
        operands = _quantized_operands(case, [rows, depth], [depth, columns], depth)
        case.node("QLinearMatMul", *operands)
        return
    case.is_quantized = True
    left = case.fed(case.values([rows, depth]))
    right = case.constant(case.values([depth, columns], np.int8))
    case.node("com.microsoft.DynamicQuantizeMatMul", left, right, case.constant(0.02, np.float32))


def convolution_shapes(case: Case, form: str) -> tuple[list[int], list[int], dict[str, object]]:
    """The shapes of an image and of its filters, and the attributes."""
    while True:
        image = case.image(case.size(10_000, MOST_ELEMENTS // 2), least_side=1)
        rank = len(image) - 2
        side = case.pick(1, 3, 3, 3, 5, 7, *([2, 11, 31] if rank == 1 else []))
        groups, inputs = 1, image[1]
        outputs = case.pick(*SHORT_SIDES) if case.chance(0.25) else case.size(8, 512)
        if form == "depthwise":
            groups, inputs, outputs, side = image[1], 1, case.pick(1, 1, 1, 2), max(side, 3)
        elif form == "grouped":
            inputs = case.pick(2, 4, 8, 16, 24, 32)
            groups, outputs = max(image[1] // inputs, 2), inputs * case.pick(1, 1, 2)
        image[1] = groups * inputs
        stride, dilation = case.pick((1, 1), (1, 1), (1, 1), (2, 1), (1, 2))
        results = math.prod(image) // image[1] * groups * outputs
        if results <= 2 * MOST_ELEMENTS and results * inputs * side**rank <= MOST_MULTIPLICATIONS:
            attributes: dict[str, object] = {
                "group": groups,
                "strides": [stride] * rank,
                "dilations": [dilation] * rank,
                "pads": [side // 2 * dilation] * 2 * rank,
            }
            return image, [groups * outputs, inputs, *[side] * rank], attributes


def conv(case: Case, form: str = "dense") -> None:
    image, filters, attributes = convolution_shapes(case, form)
    operands = case.tensor(image), case.weight(case.values(filters))
    result = case.node("Conv", *operands, case.constant(case.values(filters[:1])), **attributes)
    if case.chance(0.5):
        case.node("Relu", result)


def grouped_conv(case: Case) -> None:
    conv(case, "grouped")


def depthwise_conv(case: Case) -> None:
    conv(case, "depthwise")


def int8_conv(case: Case) -> None:
    image, filters, attributes = convolution_shapes(
        case, case.pick("dense", "depthwise", "grouped")
    )
    operands = _quantized_operands(case, image, filters, math.prod(filters[1:]))
    case.node("QLinearConv", *operands, **attributes)


def conv_transpose(case: Case) -> None:
    while True:
        image = case.image(case.size(10_000, MOST_ELEMENTS // 4))
        rank, channels = len(image) - 2, image[1]
        long_windows = [(12, 2), (16, 8)] if rank == 1 else []
        side, stride = case.pick((2, 2), (3, 1), (3, 2), (4, 2), *long_windows)
        groups = case.pick(1, 1, channels, math.gcd(channels, 4))
        outputs = 1 if groups == channels > 1 else case.pick(1, 3, case.size(4, 256))
        results = math.prod(image) // channels * groups * outputs * stride**rank
        work = math.prod(image) * outputs * side**rank
        if results <= 2 * MOST_ELEMENTS and work <= MOST_MULTIPLICATIONS:
            break
    case.node(
        "ConvTranspose",
        case.tensor(image),
        case.weight(case.values([channels, outputs, *[side] * rank])),
        case.constant(case.values([groups * outputs])),
        group=groups,
        strides=[stride] * rank,
        pads=[(side - stride) // 2] * 2 * rank,
    )


def attention_sizes(case: Case) -> tuple[int, int, int, int, int]:
    keys, size, heads = case.size(4, 1024), case.pick(8, 16, 32, 40, 64, 128), case.size(1, 16)
    queries = case.pick(1, keys, keys, case.size(1, keys))
    batch = max(case.elements() // (heads * keys * max(queries, size)), 1)
    return batch, heads, queries, keys, size


def attention(case: Case) -> None:
    batch, heads, queries, keys, size = attention_sizes(case)
    q, k, v = (case.fed(case.values([batch, heads, n, size])) for n in (queries, keys, keys))
    scores = case.node("MatMul", q, case.node("Transpose", k, perm=[0, 1, 3, 2]))
    scores = case.node("Mul", scores, case.constant(size**-0.5, np.float32))
    if case.chance(0.5):
        scores = case.node("Add", scores, case.fed(case.values([batch, 1, 1, keys])))
    case.node("MatMul", case.node("Softmax", scores), v)


def recurrent(case: Case) -> None:
    op, gates = case.pick(("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction, passes = case.pick(("forward", 1), ("bidirectional", 2))
    inputs, hidden, batch = case.size(4, 512), case.size(8, 512), case.pick(1, 1, case.size(2, 64))
    step = passes * batch * gates * hidden * (inputs + hidden)
    steps = case.size(1, min(MOST_MULTIPLICATIONS // step, 500) + 1)
    operands = [case.fed(case.values([steps, batch, inputs]))]
    for depth in (inputs, hidden):
        weights = case.values([passes, gates * hidden, depth], scale=depth**-0.5)
        operands.append(case.constant(weights))
    operands.append(case.constant(case.values([passes, 2 * gates * hidden])))
    if case.chance(0.3):
        operands.append(case.fed(case.indices([batch], steps).astype(np.int32) + 1))
    case.node(op, *operands, hidden_size=hidden, direction=direction)


KINDS = (
    matmul,
    stacked_matmul,
    int8_matmul,
    conv,
    grouped_conv,
    depthwise_conv,
    int8_conv,
    conv_transpose,
    attention,
    recurrent,
)
