"""Draws elementwise ops, pools, and ops that work along some axes."""

import numpy as np

from benchmarks.cliffs.case import Case, Shape

ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Gelu", "Elu", "Softplus")


def _any_shape(case: Case) -> list[int]:
    return case.image() if case.chance(0.4) else case.shape(case.pick(2, 2, 3, 4))


def _axis(case: Case, shape: Shape) -> int:
    return case.pick(*(axis for axis, size in enumerate(shape) if size > 1))


def _broadcast(case: Case, shape: Shape) -> list[int]:
    return [case.pick(1, size) for size in shape]


def elementwise(case: Case) -> None:
    shape = _any_shape(case)
    dtype = case.pick(*[np.float32] * 6, np.int32, np.int64)
    if case.chance(0.2):  # an outer product
        left = _broadcast(case, shape)
        right = [size // taken for size, taken in zip(shape, left, strict=True)]
        value = case.node("Mul", *(case.fed(case.values(part, dtype)) for part in (left, right)))
    else:
        value = case.tensor(shape, dtype)
    for _ in range(case.pick(1, 1, 2, 3)):
        other = case.fed(case.values(_broadcast(case, shape), dtype))
        if case.chance(0.15):
            mask = case.fed(case.values(_broadcast(case, shape), np.bool_))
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
        divisor = abs(case.values(_broadcast(case, shape), dtype)) + 1
        dividend = case.fed((x * 1000).astype(dtype))
        case.node(op, dividend, case.weight(divisor), fmod=int(dtype == np.float32))
    else:
        case.node(op, case.fed(abs(x) + 0.1 if op in ("Log", "Sqrt") else x))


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
    shape = _any_shape(case)
    axes = sorted({_axis(case, shape) for _ in range(case.pick(1, 1, 2, 3))})
    dtype = case.pick(*[np.float32] * 6, np.int32, np.int64)
    of_floats = ("Mean", "L2", "L1", "SumSquare", "LogSumExp") if dtype == np.float32 else ()
    op = "Reduce" + case.pick("Sum", "Sum", "Max", "Min", *of_floats)
    case.node(op, case.tensor(shape, dtype), case.constant(axes), keepdims=case.pick(0, 1))


def softmax(case: Case) -> None:
    shape = _any_shape(case)
    op = case.pick("Softmax", "Softmax", "LogSoftmax")
    case.node(op, case.tensor(shape), axis=_axis(case, shape))


def norm(case: Case) -> None:
    op = case.pick("Layer", "Layer", "Instance", "Group", "Batch", "Lp") + "Normalization"
    shape = _any_shape(case) if op.startswith("L") else case.image()
    x = case.tensor(shape)
    if op == "LpNormalization":
        case.node(op, x, axis=_axis(case, shape), p=case.pick(1, 2))
        return
    length = shape[-1 if op == "LayerNormalization" else 1]
    count = 4 if op == "BatchNormalization" else 2
    operands = [case.constant(abs(case.values([length])) + 0.5) for _ in range(count)]
    if op == "GroupNormalization":
        case.node(op, x, *operands, num_groups=int(np.gcd(length, case.pick(1, 8, 32))))
    else:
        case.node(op, x, *operands)


def scan(case: Case) -> None:
    shape = _any_shape(case)
    dtype = case.pick(*[np.float32] * 4, np.int32, np.int64)
    x, axis = case.fed(case.values(shape, dtype)), _axis(case, shape)
    if case.chance(0.5):
        case.node(case.pick("ArgMax", "ArgMin"), x, axis=axis, keepdims=case.pick(0, 1))
    else:
        flags = {name: int(case.chance(0.2)) for name in ("exclusive", "reverse")}
        case.node("CumSum", x, case.constant(axis), **flags)


KINDS = (elementwise, function, pool, reduce, softmax, norm, scan)
