"""Ops that slide over or resample an image: convolutions, pooling and resizing."""

from __future__ import annotations

import math
from typing import Any

from ..builder import Unsupported
from ..graph import Node
from ..program import Type, Value, constant
from .elementwise import ACTIVATIONS
from .registry import (
    ANY,
    BYTES,
    FLOATS,
    MICROSOFT,
    NodeBuilder,
    choice,
    op,
    require_default,
)

LIMITS = "more than three spatial axes"


def window_attributes(node: Node, *others: str) -> dict[str, Any]:
    """Those that the node sets to something other than their default."""
    found = {
        name: node.attribute(name)
        for name in ("kernel_shape", "pads", "strides", "dilations", *others)
    }
    if (
        auto_pad := choice(node, "auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    ) != "NOTSET":
        found["auto_pad"] = auto_pad
    return {name: value for name, value in found.items() if value}


def pool_attributes(node: Node) -> dict[str, Any]:
    if not node.attribute("kernel_shape"):
        raise Unsupported("kernel_shape is missing")
    return window_attributes(node, "ceil_mode", "count_include_pad")


def image_rank(b: NodeBuilder, node: Node, *operands: Value) -> int | None:
    """None unless it is proven. The plan works without it."""
    kernel = node.attribute("kernel_shape")
    filters = 3 if node.op_type == "QLinearConv" else 1
    hints = (b.likely_rank(node.inputs[index]) for index in (filters, 0))
    if not 3 <= (len(kernel) + 2 if kernel else next(filter(None, hints), 0)) <= 5:
        raise Unsupported("only windows of one, two or three axes are supported")
    if per_axis := kernel or node.attribute("strides") or node.attribute("dilations"):
        return len(per_axis) + 2
    return next(filter(None, (x.rank for x in operands)), None)


def convolve(b: NodeBuilder, node: Node, x: Value, filters: Value, bias: Value | None) -> Value:
    transposed = node.op_type == "ConvTranspose"
    extra = ("output_padding", "output_shape") if transposed else ()
    attributes = window_attributes(node, "group", *extra)
    rank = image_rank(b, node, filters, x)
    y = b.emit("conv_transpose" if transposed else "conv", x, filters, rank=rank, **attributes)
    return y if bias is None else b.onto("add", y, b.align(bias, y, 1))


@op("Conv", "ConvTranspose", limits=LIMITS)
def conv(b: NodeBuilder, node: Node) -> Value:
    (x, filters), (bias,) = b.inputs(node, 2), b.optional(node, 2, 1)
    return convolve(b, node, x, filters, bias)


@op("FusedConv", domain=MICROSOFT, limits=LIMITS)
def fused_conv(b: NodeBuilder, node: Node) -> Value:
    y = b.onto("add", conv(b, node), b.optional(node, 3, 1)[0])
    name = choice(node, "activation", "", "Relu", "Clip", *ACTIVATIONS)
    parameters = dict(
        zip(("alpha", "beta"), node.attribute("activation_params") or (), strict=False)
    )
    if name in ("Relu", "Clip"):
        return b.clip(y, *((0, math.inf) if name == "Relu" else parameters.values()))
    return ACTIVATIONS[name](b, y, parameters.get) if name else y


@op("MaxPool", types=FLOATS | BYTES, limits=f"{LIMITS}; the indices")
@op("AveragePool", limits=LIMITS)
def pool(b: NodeBuilder, node: Node) -> Value:
    node.attribute("storage_order")  # only the indices depend on it
    attributes = pool_attributes(node)
    # As on the CPU provider. It shows only on an image that is smaller than the window.
    if node.version < 19 and "count_include_pad" in attributes and "ceil_mode" not in attributes:
        attributes["whole_window"] = 1
    return b.emit(
        "pool",
        *b.inputs(node),
        rank=image_rank(b, node),
        op=node.op_type.removesuffix("Pool").lower(),
        **attributes,
    )


@op("Resize", "Upsample", types=ANY, limits="antialias; tf_crop_and_resize; interpolated integers")
def resize(b: NodeBuilder, node: Node) -> Value:
    (x,), mode = b.inputs(node, 1), choice(node, "mode", "nearest", "linear", "cubic")
    if mode != "nearest" and x.type is not Type.F32:
        raise Unsupported(f"mode={mode} on {x.type!s} is not supported")
    attributes: dict[str, Any] = {"mode": mode, "rank": x.rank}
    if node.op_type == "Upsample" or node.version < 11:
        scales = b.optional(node, 1, 1)[0] or constant(node.attribute("scales"), Type.F32)
        return b.emit(
            "resize", x, scales, coordinates="asymmetric", nearest_mode="simple", **attributes
        )
    require_default(node, antialias=0)
    node.attribute("extrapolation_value")  # only cropping uses it
    coordinates = (
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
    )
    return b.emit(
        "resize",
        x,
        *b.optional(node, 2, 2),
        coordinates=choice(node, "coordinate_transformation_mode", "half_pixel", *coordinates),
        nearest_mode=choice(
            node, "nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
        ),
        keep_aspect_ratio_policy=choice(
            node, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller"
        ),
        cubic_coeff_a=node.attribute("cubic_coeff_a", -0.75),
        exclude_outside=node.attribute("exclude_outside", 0),
        axes=node.attribute("axes") or None,
        **attributes,
    )
