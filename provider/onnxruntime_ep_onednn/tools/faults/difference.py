"""Measures how far an output is from the CPU provider's."""

from dataclasses import dataclass

import numpy as np

from onnxruntime_ep_onednn.tools.cases.inputs import Array, describe


@dataclass(frozen=True)
class Difference:
    name: str
    differs: bool
    error: float | None  # relative to the largest expected magnitude; None if there is no measure
    detail: str

    def __str__(self) -> str:
        return self.detail if self.error is None else f"error {self.error:.2g} ({self.detail})"


def measure(name: str, got: object, want: object, tolerance: float) -> Difference:
    """Compare two results of `InferenceSession.run`: tensors, or sequences or maps of them."""
    if isinstance(got, dict) and isinstance(want, dict) and got.keys() == want.keys():
        return measure(name, np.array([got[key] for key in want]), [*want.values()], tolerance)
    if isinstance(got, list) and isinstance(want, list):
        if len(got) != len(want):
            return Difference(name, True, None, f"{len(got)} items, expected {len(want)}")
        items = [measure(name, a, b, tolerance) for a, b in zip(got, want, strict=True)]
        return worst(items) if items else Difference(name, False, 0.0, "empty")
    return _measure_tensor(name, np.asarray(got), np.asarray(want), tolerance)


def worst(differences: list[Difference]) -> Difference:
    return max(differences, key=lambda item: (item.differs, item.error is None, item.error or 0))


def _measure_tensor(name: str, got: Array, want: Array, tolerance: float) -> Difference:
    if describe(got) != describe(want):
        return Difference(name, True, None, f"{describe(got)}, expected {describe(want)}")
    # 8-bit integers are quantised values. Wider ones are indices or sizes, which must be exact.
    if want.dtype.kind == "f" or (want.dtype.kind in "iu" and want.itemsize == 1):
        return _measure_numbers(name, got, want, tolerance)
    if wrong := np.count_nonzero(got != want):
        return Difference(name, True, None, f"{wrong:,} of {want.size:,} values differ")
    return Difference(name, False, 0.0, "equal")


def _measure_numbers(name: str, got: Array, want: Array, tolerance: float) -> Difference:
    finite = np.isfinite(got) & np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return Difference(name, True, None, "NaN or Inf in other places")
    expected = want[finite].astype(np.float64)
    largest = float(np.abs(got[finite] - expected).max(initial=0))
    scale = float(np.abs(expected).max(initial=0))
    error = min(largest / (scale or 1), float(np.finfo(np.float64).max))
    if want.dtype == np.float16:  # its last digit is coarser than the usual tolerance
        tolerance = max(tolerance, 2 * float(np.finfo(np.float16).eps))
    detail = f"off by {largest:.3g} where values reach {scale:.3g}"
    return Difference(name, error > tolerance, error, detail)
