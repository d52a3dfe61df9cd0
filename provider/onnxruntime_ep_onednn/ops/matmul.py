"""Matrix products."""

from __future__ import annotations

from ..builder import Builder
from ..graph import Node
from ..program import Value
from .registry import MICROSOFT, NodeBuilder, op


@op("MatMul")
def matmul(b: NodeBuilder, node: Node) -> Value:
    return b.matmul(*b.inputs(node))


def matrix_product(b: Builder, node: Node, left: Value, right: Value) -> Value:
    """The product in Gemm and its kin."""
    if node.attribute("transA", 0):
        left = b.transpose(left, (1, 0))
    if node.attribute("transB", 0):
        right = b.transpose(right, (1, 0))
    product = b.matmul(left, right, matrices_only=1)
    product.rank = 2
    return product


@op("Gemm")
def gemm(b: NodeBuilder, node: Node) -> Value:
    (left, right), (addend,) = b.inputs(node, 2), b.optional(node, 2, 1)
    product = b.scale(matrix_product(b, node, left, right), node.attribute("alpha", 1.0))
    beta = node.attribute("beta", 1.0)
    return product if addend is None or beta == 0 else b.onto("add", product, b.scale(addend, beta))


@op("FusedMatMul", domain=MICROSOFT)
def fused_matmul(b: NodeBuilder, node: Node) -> Value:
    operands = []
    for side, x in zip("AB", b.inputs(node), strict=True):
        if node.attribute(f"transBatch{side}", 0):
            x = b.move_axes(x, [0], [-2], least_rank=3)
        if node.attribute(f"trans{side}", 0):
            x = b.move_axes(x, [-1], [-2], least_rank=2)
        operands.append(x)
    return b.scale(b.matmul(*operands), node.attribute("alpha", 1.0))
