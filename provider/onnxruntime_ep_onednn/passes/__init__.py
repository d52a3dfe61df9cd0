"""Program -> Program."""

from __future__ import annotations

from collections.abc import Callable

from ..program import Program
from .activations import fuse_activations
from .attention import fuse_attention
from .chains import fuse_chains
from .norms import fuse_norms, fuse_residuals
from .precision import mark_precision, narrow_activations
from .quantized import keep_tensors_quantized, multiply_integers, requantize
from .rewrite import Settings
from .siblings import merge_siblings
from .simplify import simplify
from .unflatten import unflatten_products
from .verify import verify

__all__ = ["Settings", "optimise"]

# The finished Program is always verified. Tests set this, to find the pass that broke it.
VERIFY_EVERY_PASS = False

Pass = Callable[[Program, Settings], Program]

PLAIN: tuple[Pass, ...] = (simplify, mark_precision)
FUSIONS: tuple[Pass, ...] = (
    keep_tensors_quantized,
    multiply_integers,
    requantize,
    unflatten_products,
    fuse_activations,
    fuse_norms,
    fuse_attention,
    merge_siblings,
    narrow_activations,
    fuse_chains,
    fuse_residuals,
)


def optimise(program: Program, settings: Settings) -> Program:
    for one in PLAIN + FUSIONS if settings.fusion else PLAIN:
        program = one(program, settings)
        if VERIFY_EVERY_PASS:
            verify(program, after=one.__name__)
    verify(program, after="the last pass")
    return program
