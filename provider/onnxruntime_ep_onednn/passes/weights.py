"""Has products of floats, and gathers, read quantised weights as they are."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..codes import Codes, pack_rows
from ..graph import Array
from ..program import Instruction, Program, Type, Value, constant
from .rewrite import Rewriter, Settings, Uses, rewrite

# Weights with one scale for a whole column are given blocks all the same.
LARGEST_BLOCK, BLOCK_MULTIPLE = 256, 16


def read_codes(program: Program, settings: Settings) -> Program:
    if not any(one.kind == "dequantize" for one in program.instructions):
        return program
    return rewrite(program, partial(_multiply, settings), _gather)


class Weights(NamedTuple):
    """The operands and attributes of matmul_codes or gather_codes, and what they stand for."""

    operands: list[Value]
    attributes: dict[str, Any]
    columns: int
    source: Instruction


def _codes(uses: Uses, value: Value) -> Codes | None:
    signed = value.type is Type.I8
    if (unpack := uses.made_by(value, "unpack")) and unpack.operands[0].data is not None:
        attributes = unpack.attributes
        return Codes(unpack.operands[0].data, attributes["bits"], signed, attributes["shape"])
    if value.data is None or value.type not in (Type.U8, Type.I8):
        return None
    return Codes(value.data.view(np.uint8), 8, signed, value.data.shape)


def _by_block(uses: Uses, value: Value, axis: int, shape: tuple[int, int]) -> Array | None:
    """Scales or zero points as [columns, blocks]. `axis` is the one that runs down a column."""
    spread = uses.made_by(value, "spread")
    data = (spread.operands[0] if spread else value).data
    if data is None or data.ndim > 2:
        return None
    data = np.atleast_2d(data) if axis else np.atleast_2d(data).T
    if spread:
        fits = spread.attributes["axis"] in (axis, axis - 2) and data.shape == shape
        return data if fits else None
    return np.broadcast_to(data, shape) if data.shape in ((1, 1), (shape[0], 1)) else None


def _weights(uses: Uses, value: Value, axis: int, block: int = 0) -> Weights | None:
    """`block` is for weights that have none."""
    source = uses.made_by(value, "dequantize")
    codes = source and _codes(uses, source.operands[0])
    if not (source and codes) or len(codes.shape) != 2 or 0 in codes.shape:
        return None
    depth, columns = codes.shape[axis], codes.shape[1 - axis]
    if spread := uses.made_by(source.operands[1], "spread"):
        block = spread.attributes["block"]
    multiple = BLOCK_MULTIPLE if depth <= LARGEST_BLOCK else LARGEST_BLOCK
    whole = -(-depth // multiple) * multiple
    block = block or min(whole, LARGEST_BLOCK)
    shape = columns, -(-depth // block)
    scales, zeros = (_by_block(uses, one, axis, shape) for one in source.operands[1:])
    block = min(block, whole)
    if scales is None or zeros is None or block % BLOCK_MULTIPLE or block > 2**16:
        return None
    rows = codes.rows() if axis else pack_rows(codes.unpacked().T, codes.bits)
    operands = [constant(rows), constant(scales)]
    attributes = {"bits": codes.bits, "block": block, "signed": int(codes.signed), "depth": depth}
    if zeros.min() == zeros.max():
        attributes["zero"] = int(zeros.flat[0])
    else:
        operands.append(constant(pack_rows(zeros.astype(np.uint8), codes.bits)))
    return Weights(operands, attributes, columns, source)


def _multiply(settings: Settings, b: Rewriter, uses: Uses, product: Instruction) -> Value | None:
    if product.kind != "matmul" or product.operands[1].type is not Type.F32:
        return None
    x, right = product.operands
    transpose = uses.made_by(right, "transpose")
    if transpose and transpose.attributes.get("perm", (1, 0)) != (1, 0):
        return None
    rounded_block = settings.rounding_nodes.get(product.origins[0].name, 0)
    matrix = transpose.operands[0] if transpose else right
    if (found := _weights(uses, matrix, int(bool(transpose)), rounded_block)) is None:
        return None
    b.absorb(product, found.source, *filter(None, [transpose]))
    return b.emit(
        "matmul_codes",
        x,
        *found.operands,
        **found.attributes,
        columns=found.columns,
        rounds=int(bool(rounded_block)) or None,
        matrices_only=product.attributes.get("matrices_only"),
    )


def _gather(b: Rewriter, uses: Uses, gather: Instruction) -> Value | None:
    if gather.kind != "gather" or gather.attributes["axis"] != 0:
        return None
    table, indices = gather.operands
    if (found := _weights(uses, table, 1)) is None:
        return None
    b.absorb(gather, found.source)
    size = found.columns
    from_start = b.where(b.apply("less", indices, 0), b.add(indices, size), indices)
    checked = b.apply("index", from_start, size)
    return b.emit("gather_codes", checked, *found.operands, type=Type.F32, **found.attributes)
