"""ONNX op -> instructions. Importing a family's module registers its ops."""

from . import (  # noqa: F401
    attention,
    blocks,
    decoding,
    einsum,
    elementwise,
    indexing,
    matmul,
    normalization,
    qlinear,
    quantized,
    recurrent,
    reduction,
    shape,
    transformer,
    window,
)
from .lowering import is_heavy, lower, lower_node
from .registry import REGISTRY
from .rounding import rounding_products
from .saturation import saturating_nodes

__all__ = [
    "REGISTRY",
    "is_heavy",
    "lower",
    "lower_node",
    "rounding_products",
    "saturating_nodes",
]
