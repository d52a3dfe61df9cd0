"""Sizes, types and values that the tests of several op families go through."""

import numpy as np

NEWEST_OPSET = 28
# One below, at and above each vector width, in f32 and in bytes.
WIDTHS = [1, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65]
THREADS = [1, 3, 16]
INDEX_TYPES = [np.int32, np.int64]
NUMBER_TYPES = [np.float32, np.int8, np.uint8, *INDEX_TYPES]
ALL_TYPES = [*NUMBER_TYPES, np.float16, np.bool_]
RANKS = [0, 1, 2, 3, 4, 5, 6, 12, 13]
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 2.5, -2.5], np.float32)


def shape_of_rank(rank):
    """A small shape with no axis of size 1 to merge away."""
    return (3, *[2] * (rank - 1))[:rank]


def fed_or_constant(fed, inputs, operands):
    """The `inputs` and `weights` arguments, with the operands on one side or the other."""
    if fed:
        return {"inputs": inputs | operands}
    return {"inputs": inputs, "weights": operands}
