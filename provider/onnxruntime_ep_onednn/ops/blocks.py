"""ONNX Runtime's ops on weights that are quantised in blocks."""

from __future__ import annotations

import numpy as np

from ..builder import Builder, Unsupported
from ..codes import pack_rows
from ..graph import Node
from ..program import Type, Value, constant
from .registry import BYTES, MICROSOFT, NodeBuilder, op, require_default
from .rounding import can_round

LARGEST_BLOCK = 2**16


def _coding(node: Node, bits: int, block: int) -> tuple[int, int]:
    bits, block = node.attribute("bits", bits), node.attribute("block_size", block)
    if bits not in (2, 4, 8):
        raise Unsupported(f"bits={bits} is not supported")
    if not 16 <= block <= LARGEST_BLOCK or block.bit_count() > 1:
        raise Unsupported(f"block_size={block} is not supported")
    return bits, block


def _regrouped_weights(
    b: Builder, operands: list[Value], groups: Value, bits: int, block: int, shape: tuple[int, int]
) -> Value:
    """Weights whose rows name their blocks, as floats."""
    (codes, scales, *zeros), (depth, columns) = operands, shape
    blocks, per_byte = -(-depth // block), 8 // bits
    groups = b.apply("index", b.cast(b.reshape(groups, [depth]), Type.I64), blocks)
    zero: Value | int = 2 ** (bits - 1)
    if zeros and zeros[0].type is Type.U8:
        unpacked = b.unpack(zeros[0], bits, (columns, -(-blocks // per_byte) * per_byte))
        zero = b.gather(b.cast(unpacked, Type.F32), groups, 1)
    elif zeros:
        zero = b.gather(b.reshape(zeros[0], [columns, blocks]), groups, 1)
    weights = b.slice(b.unpack(codes, bits, (columns, blocks * block)), 1, 0, depth)
    scale = b.gather(b.reshape(scales, [columns, blocks]), groups, 1)
    return b.transpose(b.mul(b.sub(b.cast(weights, Type.F32), zero), scale), (1, 0))


@op("MatMulNBits", domain=MICROSOFT, limits="weights that are packed for a GPU")
def matmul_n_bits(b: NodeBuilder, node: Node) -> Value:
    (x, codes, scales), (zeros, groups, bias) = b.inputs(node, 3), b.optional(node, 3, 3)
    require_default(node, weight_prepacked=0)
    (bits, block), depth, columns = _coding(node, 4, 0), node.attribute("K"), node.attribute("N")
    if min(depth, columns) < 0:
        raise Unsupported("K or N is negative")
    operands = [codes, scales, *filter(None, [zeros])]
    rounds = node.attribute("accuracy_level", 0) == 4 and can_round(bits, block)
    rounds &= groups is None and (zeros is None or zeros.type is Type.U8)
    is_in_order = groups is None or (
        groups.data is not None
        and groups.data.size == depth
        and np.array_equal(groups.data, np.arange(depth) // block)
    )
    if groups is not None and not is_in_order:
        y = b.matmul(x, _regrouped_weights(b, operands, groups, bits, block, (depth, columns)))
    else:
        y = b.emit(
            "matmul_codes",
            x,
            *operands,
            rank=x.rank,
            has_axes=True,
            bits=bits,
            block=block,
            zero=None if zeros else 2 ** (bits - 1),
            depth=depth,
            columns=columns,
            rounds=int(rounds) or None,
        )
    return b.onto("add", y, bias)


@op(
    "GatherBlockQuantized",
    domain=MICROSOFT,
    types=BYTES,
    limits="other axes than the first to gather and the last for blocks; floats of 4 or 8 bits",
)
def gather_block_quantized(b: NodeBuilder, node: Node) -> Value:
    (table, indices, scales), (zeros,) = b.inputs(node, 3), b.optional(node, 3, 1)
    (bits, block), rank = _coding(node, 4, 128), b.likely_rank(node.inputs[0]) or 0
    axes = node.attribute("gather_axis", 0), node.attribute("quantize_axis", 1)
    if rank < 2 or axes[0] not in (0, -rank) or axes[1] not in (-1, rank - 1):
        raise Unsupported(f"gather_axis={axes[0]} with quantize_axis={axes[1]} is not supported")
    coding = {"bits": bits, "zero": 2 ** (bits - 1)}
    if codes := b.codes(node.inputs[0]):
        table = constant(codes.rows())
        coding = {"bits": codes.bits, "signed": int(codes.signed), "depth": codes.shape[-1]}
        if zeros and (points := b.codes(node.inputs[3])):
            zeros = constant(pack_rows(points.unpacked(), points.bits))
    operands = [b.cast(indices, Type.I64), table, scales, *filter(None, [zeros])]
    return b.emit("gather_codes", *operands, type=Type.F32, has_axes=True, block=block, **coding)
