"""ONNX op -> instructions. Importing a family's module registers its ops."""

from . import (  # noqa: F401
    attention,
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
from .quantized import leave_weight_only_products
from .registry import REGISTRY
from .saturation import saturating_nodes

__all__ = [
    "REGISTRY",
    "is_heavy",
    "leave_weight_only_products",
    "lower",
    "lower_node",
    "saturating_nodes",
]
