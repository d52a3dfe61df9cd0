"""Draws elementwise ops, pools, and ops that work along some axes."""

import numpy as np
import onnx

from benchmarks.cliffs.case import Case

ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Gelu", "Elu", "Softplus")


def elementwise(case: Case) -> None:
    shape = case.any_shape()
    dtype = case.pick(*[np.float32] * 6, np.int32, np.int64)
    if case.chance(0.2):  # an outer product
        left = case.broadcast(shape)
        right = [size // taken for size, taken in zip(shape, left, strict=True)]
        value = case.node("Mul", *(case.fed(case.values(part, dtype)) for part in (left, right)))
    else:
        value = case.tensor(shape, dtype)
    for _ in range(case.pick(1, 1, 2, 3)):
        other = case.fed(case.values(case.broadcast(shape), dtype))
        if case.chance(0.15):
            mask = case.fed(case.values(case.broadcast(shape), np.bool_))
            value = case.node("Where", mask, value, other)
        else:
            value = case.node(case.pick("Add", "Sub", "Mul", "Max"), value, other)
        if dtype == np.float32 and case.chance(0.3):
            value = case.node(case.pick(*ACTIVATIONS), value)


def function(case: Case) -> None:
    shape = case.shape(2)
    op = case.pick(
        *("Pow", "Pow", "Mod", "Mod", "Tan", "Atan", "Sin", "Cos", "Exp", "Log", "Sqrt", "Erf"),
        *("Reciprocal", "Round", "Mish", "Selu", "Softsign", *ACTIVATIONS),
    )
    x = case.values(shape)
    if op == "Pow":
        exponent = case.pick(np.float32(case.pick(2, 3, 0.5, -1, 1.7)), case.values(shape[1:]))
        case.node(op, case.fed(abs(x) + 0.1), case.weight(np.asarray(exponent)))
    elif op == "Mod":
        dtype = case.pick(np.float32, np.int32, np.int64)
        divisor = abs(case.values(case.broadcast(shape), dtype)) + 1
        dividend = case.fed((x * 1000).astype(dtype))
        case.node(op, dividend, case.weight(divisor), fmod=int(dtype == np.float32))
    else:
        case.node(op, case.fed(abs(x) + 0.1 if op in ("Log", "Sqrt") else x))


def rare_function(case: Case) -> None:
    op = case.pick(
        *("Abs", "Neg", "Sign", "Clip", "Floor", "Ceil", "Celu", "ThresholdedRelu", "HardSigmoid"),
        *("IsNaN", "IsInf", "Not", "Mean", "LRN", "ReduceProd", "ReduceLogSum"),
    )
    shape = case.shape(4) if op == "LRN" else case.any_shape()
    integers = (np.int32, np.int64, np.int8) if op in ("Abs", "Neg", "Sign", "Clip") else ()
    dtype = np.bool_ if op == "Not" else case.pick(np.float32, *integers)
    if op.startswith("Reduce"):
        case.node(
            op, case.fed(abs(case.values(shape, scale=1e-4)) + 1), case.constant([case.axis(shape)])
        )
    elif op == "LRN":
        case.node(op, case.tensor(shape), size=case.pick(3, 5))
    elif op == "Clip":
        limits = [case.weight(np.asarray(limit, dtype)) for limit in (0, 6)]
        case.node(op, case.tensor(shape, dtype), *limits)
    else:
        case.node(op, *(case.tensor(shape, dtype) for _ in range(3 if op == "Mean" else 1)))


def cast(case: Case) -> None:
    types = [np.float32, np.float32, np.float16, np.int32, np.int64, np.uint8, np.int8, np.bool_]
    source = case.pick(*types)
    target = np.dtype(case.pick(*(other for other in types if other != source)))
    x = case.fed(abs(case.values(case.any_shape(), source)))
    case.node("Cast", x, to=int(onnx.helper.np_dtype_to_tensor_dtype(target)))


def binary(case: Case) -> None:
    shape = case.any_shape()
    op = case.pick("Equal", "Less", "GreaterOrEqual", "And", "Xor", "Div", "PRelu", "Min", "Sum")
    only = {"And": np.bool_, "Xor": np.bool_, "PRelu": np.float32, "Sum": np.float32}
    dtype = only.get(op, case.pick(np.float32, np.float32, np.int32, np.int64))
    other = case.values(case.pick(shape, case.broadcast(shape), []), dtype)
    other = abs(other) + 1 if op == "Div" else other
    case.node(op, case.tensor(shape, dtype), case.weight(np.asarray(other, dtype)))


def pool(case: Case) -> None:
    op, image = case.pick("MaxPool", "AveragePool"), case.image()
    dtype = np.uint8 if op == "MaxPool" and case.chance(0.25) else np.float32
    x, rank = case.tensor(image, dtype), len(image) - 2
    if dtype == np.float32 and case.chance(0.2):
        case.node(f"Global{op}", x)
        return
    side, stride = case.pick((2, 2), (3, 2), (3, 1), (4, 4), (5, 1), (9 if rank < 3 else 2, 1))
    pads = [(side - 1) // 2 if stride < side else 0] * 2 * rank
    case.node(op, x, kernel_shape=[side] * rank, strides=[stride] * rank, pads=pads)


def reduce(case: Case) -> None:
    shape = case.any_shape()
    axes = sorted({case.axis(shape) for _ in range(case.pick(1, 1, 2, 3))})
    dtype = case.pick(*[np.float32] * 6, np.int32, np.int64)
    of_floats = ("Mean", "L2", "L1", "SumSquare", "LogSumExp") if dtype == np.float32 else ()
    op = "Reduce" + case.pick("Sum", "Sum", "Max", "Min", *of_floats)
    case.node(op, case.tensor(shape, dtype), case.constant(axes), keepdims=case.pick(0, 1))


def softmax(case: Case) -> None:
    shape = case.any_shape()
    op = case.pick("Softmax", "Softmax", "LogSoftmax")
    case.node(op, case.tensor(shape), axis=case.axis(shape))


def norm(case: Case) -> None:
    op = case.pick("Layer", "Layer", "Instance", "Group", "Batch", "Lp") + "Normalization"
    shape = case.any_shape() if op.startswith("L") else case.image()
    x = case.tensor(shape)
    if op == "LpNormalization":
        case.node(op, x, axis=case.axis(shape), p=case.pick(1, 2))
        return
    length = shape[-1 if op == "LayerNormalization" else 1]
    count = 4 if op == "BatchNormalization" else 2
    operands = [case.constant(abs(case.values([length])) + 0.5) for _ in range(count)]
    if op == "GroupNormalization":
        case.node(op, x, *operands, num_groups=int(np.gcd(length, case.pick(1, 8, 32))))
    else:
        case.node(op, x, *operands)


def scan(case: Case) -> None:
    shape = case.any_shape()
    dtype = case.pick(*[np.float32] * 4, np.int32, np.int64)
    x, axis = case.fed(case.values(shape, dtype)), case.axis(shape)
    if case.chance(0.5):
        case.node(case.pick("ArgMax", "ArgMin"), x, axis=axis, keepdims=case.pick(0, 1))
    else:
        flags = {name: int(case.chance(0.2)) for name in ("exclusive", "reverse")}
        case.node("CumSum", x, case.constant(axis), **flags)


KINDS = (elementwise, function, rare_function, cast, binary, pool, reduce, softmax, norm, scan)
