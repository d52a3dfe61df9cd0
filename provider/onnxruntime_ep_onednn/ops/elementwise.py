"""Ops that work on each element by itself, with broadcasting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ..builder import Builder, Unsupported
from ..graph import Node
from ..program import Type, Value, constant, scalar_for
from .registry import ALL_NUMBERS, ANY, BOOLS, MICROSOFT, NodeBuilder, choice, op

LARGEST = {Type.F32: (2 - 2**-23) * 2**127, Type.BF16: (2 - 2**-7) * 2**127, Type.F16: 65504.0}
# Past this, f32 holds only even numbers.
LARGEST_ODD_F32 = 2**24 - 1
# Larger whole powers go to the C library, which is more accurate than a run of products.
MOST_PRODUCTS = 4

Activation = Callable[[Builder, Value, Callable[[str, float], float]], Value]

# Each gets a function that gives its parameters by name and default.
ACTIVATIONS: dict[str, Activation] = {
    "Sigmoid": lambda b, x, get: b.apply("sigmoid", x),
    "Tanh": lambda b, x, get: b.apply("tanh", x),
    "Softplus": lambda b, x, get: b.apply("softplus", x),
    "Softsign": lambda b, x, get: b.div(x, b.add(b.apply("abs", x), 1)),
    "Mish": lambda b, x, get: b.mul(x, b.apply("tanh", b.apply("softplus", x))),
    "Swish": lambda b, x, get: b.apply("swish", x, alpha=get("alpha", 1.0)),
    "LeakyRelu": lambda b, x, get: b.apply("leaky_relu", x, alpha=get("alpha", 0.01)),
    "Elu": lambda b, x, get: b.apply("elu", x, alpha=get("alpha", 1.0)),
    "Selu": lambda b, x, get: b.scale(
        b.apply("elu", x, alpha=get("alpha", 1.6732631921768188)), get("gamma", 1.0507010221481323)
    ),
    "HardSigmoid": lambda b, x, get: b.apply(
        "hard_sigmoid", x, alpha=get("alpha", 0.2), beta=get("beta", 0.5)
    ),
    "HardSwish": lambda b, x, get: b.apply("hard_swish", x, alpha=1 / 6, beta=0.5),
    "ThresholdedRelu": lambda b, x, get: b.where(b.apply("less", get("alpha", 1.0), x), x, 0),
}


@op(*ACTIVATIONS)
def activation(b: NodeBuilder, node: Node) -> Value:
    return ACTIVATIONS[node.op_type](b, b.inputs(node)[0], node.attribute)


@op("Atan", "Ceil", "Cos", "Erf", "Exp", "Floor", "Log", "Round", "Sin", "Sqrt", "Tan")
@op("Abs", "Add", "Div", "Less", "Mul", "Neg", "Sign", "Sub", types=ALL_NUMBERS)
@op("Equal", types=ALL_NUMBERS | BOOLS)
@op("And", "Not", "Or", "Xor", types=BOOLS)
def same_name(b: NodeBuilder, node: Node) -> Value:
    return b.apply(node.op_type.lower(), *b.inputs(node))


@op("Greater", "GreaterOrEqual", "LessOrEqual", types=ALL_NUMBERS)
def compare(b: NodeBuilder, node: Node) -> Value:
    operands = b.inputs(node)[:: -1 if node.op_type.startswith("Greater") else 1]
    return b.apply("less_equal" if node.op_type.endswith("OrEqual") else "less", *operands)


@op("Max", "Min", types=ALL_NUMBERS)
@op("Mean", "Sum")
def variadic(b: NodeBuilder, node: Node) -> Value:
    name = node.op_type.lower() if node.op_type in ("Max", "Min") else "add"
    result = functools.reduce(functools.partial(b.apply, name), b.inputs(node))
    return b.div(result, len(node.inputs)) if node.op_type == "Mean" else result


@op("Reciprocal")
def reciprocal(b: NodeBuilder, node: Node) -> Value:
    return b.div(1, b.inputs(node)[0])


@op("Mod", types=ALL_NUMBERS)
def mod(b: NodeBuilder, node: Node) -> Value:
    x, y = b.inputs(node)
    if node.attribute("fmod", 0):
        return b.apply("fmod", x, y)
    if x.type is not Type.F32:
        return b.apply("mod", x, y)
    rest = b.apply("fmod", x, y)
    opposed = b.apply("less", b.mul(b.apply("sign", rest), y), 0)
    return b.where(opposed, b.add(rest, y), rest)


@op(
    "Pow",
    types=ALL_NUMBERS,
    limits="an integer to a fractional or fed float power; a fed float64 power",
)
def power(b: NodeBuilder, node: Node) -> Value:
    base, exponent = b.inputs(node)
    number = exponent.scalar
    if number and number in range(1, MOST_PRODUCTS + 1):
        if scalar_for(exponent, base) is None:  # it may add axes
            base = b.mul(base, constant(np.ones((1,) * exponent.least_rank), base.type))
        return functools.reduce(b.mul, [base] * int(number))
    if base.type is Type.F32:
        return _float_power(b, base, exponent)
    if exponent.type is Type.F32 and not (number is not None and number.is_integer()):
        raise Unsupported("an integer to a float power is not supported")
    return b.cast(b.apply("pow", b.cast(base, Type.I64), b.cast(exponent, Type.I64)), base.type)


def _float_power(b: Builder, base: Value, exponent: Value) -> Value:
    rounded = b.cast(exponent, Type.F32)
    result = b.apply("pow", base, rounded)
    is_small = exponent.data is not None and bool(
        (abs(exponent.data.astype(float)) <= LARGEST_ODD_F32).all()
    )
    if exponent.type is Type.F32 or is_small:
        return result
    # A large odd exponent has been rounded to an even one, and the result has lost its sign.
    is_odd = b.apply("equal", b.apply("mod", b.cast(exponent, Type.I64), 2), 1)
    is_large = b.apply("less", LARGEST_ODD_F32, b.apply("abs", rounded))
    is_negative = b.apply("less", b.add(base, b.div(1, base)), 0)  # -0 too
    flips = b.apply("and", b.apply("and", is_odd, is_large), is_negative)
    return b.where(flips, b.apply("neg", result), result)


@op("Relu", types=ALL_NUMBERS)
def relu(b: NodeBuilder, node: Node) -> Value:
    (x,) = b.inputs(node)
    return b.clip(x, 0, math.inf) if x.type is Type.F32 else b.apply("max", x, 0)


@op("Clip", types=ALL_NUMBERS)
def clip(b: NodeBuilder, node: Node) -> Value:
    (x,), limits = b.inputs(node, 1), b.optional(node, 1, 2)
    if x.type is Type.F32:
        # The default limits are the largest finite numbers, not the infinities. Before opset 12
        # the CPU provider clips halves as f32.
        largest = LARGEST[b.type_of(node.inputs[0]) if node.version >= 12 else Type.F32]
        defaults = node.attribute("min", -largest), node.attribute("max", largest)
        given = zip((*node.inputs[1:], "", ""), defaults, strict=False)
        low, high = (_float_in(b, name) if name else default for name, default in given)
        if low is not None and high is not None:
            return b.clip(x, low, high)
        limits = [
            b.where(b.apply("is_nan", limit), none, limit) if limit else constant(default, x.type)
            for limit, default, none in zip(limits, defaults, (-math.inf, math.inf), strict=True)
        ]
    for name, limit in zip(("max", "min"), limits, strict=True):
        if limit is not None:
            x = b.apply(name, x, b.reshape(limit, []))
    return x


def _float_in(b: NodeBuilder, name: str) -> float | None:
    data = b.graph.tensors[name].data
    return (
        float(data.item())
        if data is not None and data.size == 1 and data.dtype.kind == "f"
        else None
    )


@op("PRelu")
def prelu(b: NodeBuilder, node: Node) -> Value:
    return b.apply("prelu", *b.inputs(node))


@op("Celu")
def celu(b: NodeBuilder, node: Node) -> Value:
    (x,) = b.inputs(node)
    curve = b.scale(
        b.sub(b.apply("exp", b.div(x, node.attribute("alpha", 1.0))), 1),
        node.attribute("alpha", 1.0),
    )
    return b.add(b.clip(x, 0, math.inf), b.clip(curve, -math.inf, 0))


@op("Gelu")
def gelu(b: NodeBuilder, node: Node) -> Value:
    exact = choice(node, "approximate", "none", "tanh") == "none"
    return b.apply("gelu" if exact else "gelu_tanh", *b.inputs(node))


@op("BiasGelu", "FastGelu", "Gelu", domain=MICROSOFT)
def gelu_with_bias(b: NodeBuilder, node: Node) -> Value:
    x = b.onto("add", b.inputs(node, 1)[0], b.optional(node, 1, 1)[0])
    return b.apply("gelu_tanh" if node.op_type == "FastGelu" else "gelu", x)


@op("QuickGelu", domain=MICROSOFT)
def quick_gelu(b: NodeBuilder, node: Node) -> Value:
    return b.apply("swish", *b.inputs(node), alpha=node.attribute("alpha", 1.702))


@op("IsNaN")
def is_nan(b: NodeBuilder, node: Node) -> Value:
    return b.apply("is_nan", *b.inputs(node))


@op("IsInf")
def is_inf(b: NodeBuilder, node: Node) -> Value:
    (x,) = b.inputs(node)
    positive, negative = node.attribute("detect_positive", 1), node.attribute("detect_negative", 1)
    if positive and negative:
        return b.apply("equal", b.apply("abs", x), math.inf)
    return b.apply("equal", x, math.inf if positive else -math.inf if negative else math.nan)


@op("Where", types=BOOLS)
def where(b: NodeBuilder, node: Node) -> Value:
    return b.where(*b.inputs(node))


@op("Cast", "CastLike", types=ANY, limits="uint64; float64 except to or from f32")
def cast(b: NodeBuilder, node: Node) -> Value:
    for name in ("to", "saturate", "round_mode"):  # the last two are for 8-bit floats
        node.attribute(name)
    return b.widen(b.cast(b.inputs(node, 1)[0], b.type_of(node.outputs[0])))


@op("Identity", types=ANY)
def identity(b: NodeBuilder, node: Node) -> Value:
    return b.inputs(node)[0]


@op("Dropout", limits="training mode; the mask before opset 12")
def dropout(b: NodeBuilder, node: Node) -> list[Value | None]:
    (x,), (training,) = b.inputs(node, 1), b.optional(node, 2, 1)
    node.attribute("ratio"), node.attribute("seed")
    if training is not None and training.scalar != 0:
        raise Unsupported("training mode is not supported")
    return [x, b.expand(constant(True), b.shape(x)) if node.version >= 12 else None]
