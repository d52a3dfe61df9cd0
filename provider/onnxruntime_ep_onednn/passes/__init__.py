"""Program -> Program."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .. import _native
from ..program import Program
from .activations import fuse_activations, fuse_clipped_adds
from .attention import fuse_attention
from .caches import fuse_appends, name_cache_views
from .chains import fuse_chains
from .convolutions import untranspose_convolutions
from .halves import move_halves
from .norms import fuse_norms, fuse_residuals
from .precision import mark_precision, narrow_activations
from .quantized import combine_bytes, keep_tensors_quantized, multiply_integers
from .rewrite import Settings, without_dead_code
from .siblings import merge_siblings
from .simplify import simplify
from .tables import gather_before_converting
from .unflatten import unflatten_products
from .weights import read_codes

__all__ = ["Settings", "optimise"]

# The finished Program is always verified. Tests set this, to find the pass that broke it.
VERIFY_EVERY_PASS = False

Pass = Callable[[Program, Settings], Program]


class Stage(NamedTuple):
    name: str
    passes: tuple[Pass, ...]
    fuses: bool = True  # and so is skipped if `enable_fusion` is off


# Until the last stage no instruction has an epilogue, so a rule sees every elementwise op.
STAGES = (
    # Tables come before a cast of one is folded, and again once their scales are constants.
    Stage("simplify", (gather_before_converting, simplify, mark_precision), fuses=False),
    # Dequantise, a float op and quantise become arithmetic on 8-bit tensors.
    Stage(
        "integers",
        (
            gather_before_converting,
            keep_tensors_quantized,
            multiply_integers,
            read_codes,
            combine_bytes,
        ),
    ),
    # What exporters spell out becomes one plain instruction.
    Stage(
        "recognise",
        (
            unflatten_products,
            untranspose_convolutions,
            fuse_activations,
            fuse_norms,
            fuse_clipped_adds,
            name_cache_views,
        ),
    ),
    # Instructions that share an operand or a cache become one.
    Stage("combine", (fuse_attention, fuse_appends, merge_siblings, narrow_activations)),
    # What is only moved is never widened.
    Stage("move", (move_halves,)),
    # Elementwise instructions join a kernel's epilogue, a chain, or the norm after them.
    Stage("attach", (fuse_chains, fuse_residuals)),
)


def optimise(program: Program, settings: Settings) -> Program:
    program = without_dead_code(program)
    for stage in STAGES:
        for one in stage.passes if settings.fusion or not stage.fuses else ():
            program = one(program, settings)
            if VERIFY_EVERY_PASS:
                verify(program, after=one.__name__)
    verify(program, after="the last pass")
    return program


def verify(program: Program, after: str) -> None:
    try:
        _native.verify(program)
    except RuntimeError as fault:
        raise RuntimeError(f"after {after}, {fault}") from None
