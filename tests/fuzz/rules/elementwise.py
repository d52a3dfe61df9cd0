"""Elementwise ops. Operands are first brought into each op's domain, so no NaN arises."""

import math

import numpy as np
import onnx

from tests.fuzz.graph import BOOL, FLOAT, INT64

INT32 = np.dtype(np.int32)
ACTIVATIONS = [
    "Relu",
    "Relu",
    "Sigmoid",
    "Tanh",
    "HardSwish",
    "HardSigmoid",
    "LeakyRelu",
    "Elu",
    "Softplus",
    "Erf",
]
OTHER_UNARY = [
    "Abs",
    "Neg",
    "Sin",
    "Cos",
    "Selu",
    "Celu",
    "Softsign",
    "Floor",
    "Ceil",
    "Round",
    "Sign",
    "Identity",
]


def either_order(g, op, a, b, **keywords):
    return g.emit(op, *((a, b) if g.chance(0.5) else (b, a)), **keywords)


def away_from_zero(g, x):
    return g.emit("Add", g.emit("Abs", x), g.constant(1, x.dtype))


def clip(g, x, low, high):
    return g.emit("Clip", x, g.operand(low, x.dtype), g.operand(high, x.dtype))


def cast(g, x, dtype):
    if x.dtype == FLOAT and dtype != BOOL:
        x = clip(g, x, -100, 100)
    return g.emit("Cast", x, dtype=dtype, to=onnx.helper.np_dtype_to_tensor_dtype(dtype))


def gelu(g, x):
    spelling = g.choose("erf", "erf", "tanh", "node")
    if spelling == "node":
        if g.opset < 20:
            return g.emit(f"com.microsoft.{g.choose('Gelu', 'QuickGelu')}", x)
        return g.emit("Gelu", x, approximate=g.choose("none", "tanh"))
    if spelling == "tanh":
        cube = g.emit("Pow", x, g.scalar(3))
        inner = either_order(g, "Add", x, either_order(g, "Mul", cube, g.scalar(0.044715)))
        curve = g.emit("Tanh", either_order(g, "Mul", inner, g.scalar(math.sqrt(2 / math.pi))))
    elif g.chance(0.7):
        curve = g.emit("Erf", g.emit("Div", x, g.scalar(math.sqrt(2))))
    else:
        curve = g.emit("Erf", either_order(g, "Mul", x, g.scalar(math.sqrt(0.5))))
    # A wrong constant makes a near miss, which must not be taken for GELU.
    factors = [
        x,
        either_order(g, "Add", curve, g.scalar(1)),
        g.scalar(g.choose(0.5, 0.5, 0.5, 0.6)),
    ]
    g.random.shuffle(factors)
    return either_order(g, "Mul", g.emit("Mul", *factors[:2]), factors[2])


def activate(g, x):
    kind = g.choose("node", "node", "node", "clip", "gelu", "silu")
    if kind == "node":
        return g.emit(g.choose(*ACTIVATIONS), x)
    if kind == "clip":
        return clip(g, x, g.choose(0, -1), g.choose(6, 0.5))
    if kind == "gelu":
        return gelu(g, x)
    return either_order(g, "Mul", x, g.emit(g.choose("Sigmoid", "Sigmoid", "HardSigmoid"), x))


def float_unary(g, x):
    op = g.choose(*OTHER_UNARY, "Exp", "Log", "Sqrt", "Reciprocal", "Pow", "Pow")
    if op == "Exp":
        return g.emit(op, clip(g, x, -20, 3))
    if op == "Pow":
        exponent = g.choose(2, 3, 0.5, -1, 1.7)
        base = g.emit("Tanh", x) if exponent in (2, 3) else away_from_zero(g, x)
        return g.emit(op, base, g.scalar(exponent))
    return g.emit(op, x if op in OTHER_UNARY else away_from_zero(g, x))


def arithmetic(g, x):
    op = g.choose("Add", "Add", "Sub", "Sub", "Mul", "Div", "Max", "Min")
    a, b = x, g.partner(x)
    if g.chance(0.5):
        a, b = b, a
    if op == "Div":
        return g.emit(op if x.dtype == FLOAT else g.choose("Div", "Mod"), a, away_from_zero(g, b))
    result = g.emit(op, a, b)
    if op == "Mul" and x.dtype != FLOAT:  # or a few more products would overflow
        return g.emit("Mod", result, g.constant(97, x.dtype))
    return result


def compare(g, x):
    op = g.choose("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
    return either_order(g, op, x, g.partner(x), dtype=BOOL)


def select(g, condition):
    a = g.partner(condition, g.choose(FLOAT, FLOAT, INT64))
    b = g.input(condition.shape, a.dtype) if g.chance(0.3) else g.constant(g.array((), a.dtype))
    if g.chance(0.5):
        a, b = b, a
    return g.emit("Where", condition, a, b, dtype=a.dtype)


def logic(g, x):
    op = g.choose("Not", "And", "Or", "Xor")
    return g.emit(op, x) if op == "Not" else either_order(g, op, x, g.partner(x))


def retype(g, x):
    return cast(g, x, g.choose(FLOAT, FLOAT, INT64, INT32, BOOL))


def step(g, x):
    if x.dtype == BOOL:
        return g.choose(logic, select, select, retype)(g, x)
    if x.dtype == FLOAT:
        return g.choose(*[arithmetic] * 4, activate, float_unary, float_unary, compare, retype)(
            g, x
        )
    return g.choose(arithmetic, arithmetic, compare, retype)(g, x)


def epilogue(g, x, channel_axis=-1):
    """What follows a heavy op: biases, scales, activations and residuals, in any order."""
    for _ in range(g.choose(0, 1, 1, 2, 2, 3, 4)):
        kind = g.choose("channel", "activation", "activation", "residual", "any")
        channels = x.rank and x.shape[channel_axis].fixed
        if kind == "channel" and channels:
            vector = g.weight(channels, *[1] * (-channel_axis - 1))
            x = either_order(g, g.choose("Add", "Add", "Mul", "Sub"), x, vector)
        elif kind == "residual":
            same = g.find(lambda v, x=x: v != x and (v.shape, v.dtype) == (x.shape, FLOAT))
            x = either_order(g, "Add", x, same or g.input(x.shape))
        else:
            x = arithmetic(g, x) if kind == "any" else activate(g, x)
    return x


def one_elementwise_op(g):
    step(g, g.pick())


def chain(g, x):
    for _ in range(g.random.randint(2, 8)):
        x = step(g, x)


def chain_from_floats(g):
    chain(g, g.pick(dtype=FLOAT))


def chain_from_integers(g):
    chain(g, g.pick(dtype=g.choose(INT64, INT32)))


def chain_from_a_comparison(g):
    chain(g, compare(g, g.pick(suits=lambda v: v.dtype != BOOL)))


def activation(g):
    activate(g, g.pick(dtype=FLOAT))


RULES = [
    one_elementwise_op,
    activation,
    chain_from_floats,
    chain_from_integers,
    chain_from_a_comparison,
]
