"""Measures how far an output is from the CPU provider's."""

from dataclasses import dataclass

import numpy as np

from onnxruntime_ep_onednn.tools.cases.arrays import Array, describe

# What 8-bit values are measured against, since their zero point is unknown: a tenth of their range.
TYPICAL_BYTE = 25.6
LARGEST = float(np.finfo(np.float64).max)


@dataclass(frozen=True)
class Difference:
    name: str
    differs: bool
    error: float | None  # relative to the largest expected magnitude; None if there is no measure
    detail: str
    rms_error: float | None = None  # the root mean square, relative to that of the expected values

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
        return worst(items) if items else Difference(name, False, 0.0, "empty", 0.0)
    return _measure_tensor(name, np.asarray(got), np.asarray(want), tolerance)


def worst(differences: list[Difference]) -> Difference:
    return max(differences, key=lambda item: (item.differs, item.error is None, item.error or 0))


def is_quantised(value: Array) -> bool:
    """Wider integers are indices or sizes, which must be exact."""
    return value.dtype.kind in "iu" and value.itemsize == 1


def _measure_tensor(name: str, got: Array, want: Array, tolerance: float) -> Difference:
    if describe(got) != describe(want):
        return Difference(name, True, None, f"{describe(got)}, expected {describe(want)}")
    if want.dtype.kind == "f" or is_quantised(want):
        return _measure_numbers(name, got, want, tolerance)
    if wrong := np.count_nonzero(got != want):
        rms_error = _rms_error(got, want) if want.dtype.kind in "biu" else None
        return Difference(name, True, None, f"{wrong:,} of {want.size:,} values differ", rms_error)
    return Difference(name, False, 0.0, "equal", 0.0)


def _measure_numbers(name: str, got: Array, want: Array, tolerance: float) -> Difference:
    finite = np.isfinite(got) & np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return Difference(name, True, None, "NaN or Inf in other places")
    expected = want[finite].astype(np.float64)
    largest = float(np.abs(got[finite] - expected).max(initial=0))
    scale = float(np.abs(expected).max(initial=0))
    error = min(largest / (scale or 1), LARGEST)
    if want.dtype == np.float16:  # its last digit is coarser than the usual tolerance
        tolerance = max(tolerance, 2 * float(np.finfo(np.float16).eps))
    detail = f"off by {largest:.3g} where values reach {scale:.3g}"
    return Difference(name, error > tolerance, error, detail, _rms_error(got[finite], want[finite]))


def _rms_error(got: Array, want: Array) -> float:
    expected = want.astype(np.float64)
    usual = TYPICAL_BYTE if is_quantised(want) else _rms(expected)
    return min(_rms(got - expected) / (usual or 1), LARGEST)


def _rms(values: Array) -> float:
    largest = float(np.abs(values).max(initial=0))  # or else the squares might overflow
    return largest * float(np.sqrt(np.mean((values / largest) ** 2))) if largest else 0.0
