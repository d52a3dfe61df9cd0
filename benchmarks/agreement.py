"""Whether an engine gives the CPU provider's results. A fast wrong answer is worth nothing."""

import numpy as np

from onnxruntime_ep_onednn.tools.cases.arrays import Array
from onnxruntime_ep_onednn.tools.faults.difference import measure

TOLERANCE = 5e-4  # for f32, relative to an output's largest magnitude
LEAST_COSINE = 0.99  # for bf16 and int8, where single values stray


def disagreement(results: list[Array], expected: list[Array], precision: str) -> str | None:
    """Say how the results differ, or None if they agree."""
    for got, want in zip(results, expected, strict=True):
        if precision == "f32" or got.shape != want.shape:
            if (difference := measure("", got, want, TOLERANCE)).differs:
                return str(difference)
        elif not (similarity := cosine(got, want)) >= LEAST_COSINE:  # NaN fails too
            return f"cosine {similarity:.4f}"
    return None


def cosine(got: Array, want: Array) -> float:
    a, b = got.ravel().astype(np.float64), want.ravel().astype(np.float64)
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b)))
