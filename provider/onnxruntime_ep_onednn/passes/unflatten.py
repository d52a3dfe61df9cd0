"""Moves a reshape from after a Gemm to before it, so that what follows can be its epilogue."""

from __future__ import annotations

from ..program import Instruction, Program, Value
from .rewrite import Rewriter, Settings, Uses, rewrite
from .simplify import simplify


def unflatten_products(program: Program, settings: Settings) -> Program:
    rewritten = rewrite(program, _unflatten)
    # Q, K and V now each reshape the same rows, which must be one value for them to be merged.
    return program if rewritten is program else simplify(rewritten, settings)


def _last_size(uses: Uses, shape: Value) -> int | None:
    if concat := uses.made_by(shape, "concat"):
        shape = concat.operands[-1]
    return int(shape.data.flat[-1]) if shape.data is not None and shape.data.size else None


def _unflatten(b: Rewriter, uses: Uses, reshape: Instruction) -> Value | None:
    if reshape.kind != "reshape":
        return None
    flat, shape = reshape.operands
    add = uses.made_once(flat, "add")
    product = uses.made_once(add.operands[0] if add else flat, "matmul")
    if product is None or "matrices_only" not in product.attributes:
        return None
    (left, right), bias = product.operands[:2], add.operands[1] if add else None
    if (
        right.data is None
        or right.data.ndim != 2
        or not 0 < right.data.shape[1] == _last_size(uses, shape)
    ):
        return None
    if bias and (bias.data is None or bias.data.shape != right.data.shape[1:]):
        return None
    b.absorb(product)
    rank = reshape.outputs[0].rank
    rows = b.emit(
        "reshape_rows", left, shape, rank=rank, columns=right.data.shape[1], **reshape.attributes
    )
    kept = {name: value for name, value in product.attributes.items() if name != "matrices_only"}
    result = b.emit(
        "matmul", rows, *product.inputs[1:], type=product.outputs[0].type, rank=rank, **kept
    )
    b.absorb(*filter(None, [add]))
    return b.onto("add", result, bias)
