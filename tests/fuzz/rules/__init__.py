"""A rule adds one op, or one pattern of ops, to a graph. To cover a new op, add a rule here."""

from tests.fuzz.rules import (
    attention,
    bodies,
    contrib,
    decoding,
    elementwise,
    images,
    products,
    qlinear,
    quantized,
    reductions,
    views,
)

# Hypothesis shrinks towards the first, so the simplest rules lead.
MODULES = (
    elementwise,
    views,
    reductions,
    products,
    images,
    attention,
    quantized,
    qlinear,
    contrib,
    decoding,
    bodies,
)
RULES = {rule.__name__: rule for module in MODULES for rule in module.RULES}
