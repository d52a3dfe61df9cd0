"""Judges each element of a result by its own size, and by how far rounding its inputs moves it."""

import numpy as np

from tests.fuzz.reference import as_the_reference_runs_it
from tests.fuzz.sensitivity import allowances, distances

# For each precision: the share of an element that passes at once, and the size of a rounding
# error, by which any larger difference is judged.
TOLERANCES = {"f32": (1e-4, 1e-5), "emulated_bf16": (2e-2, 4e-3)}


def judge(case, feed, names, results, expected):
    tolerance, rounding = TOLERANCES[case.options["precision"]]
    for name, got, want in zip(names, results, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (
            f"{name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        )
    errors = [_excess(got, want, tolerance) for got, want in zip(results, expected, strict=True)]
    if not any(error.any() for error in errors):
        return
    model = as_the_reference_runs_it(case.model, case.optimise)
    for explained in allowances(model, feed, rounding):
        faults = list(map(np.greater, errors, explained))
        if not any(fault.any() for fault in faults):
            return
    index = next(index for index, fault in enumerate(faults) if fault.any())
    fault, error = faults[index], errors[index]
    at = np.unravel_index(np.where(fault, error, 0).argmax(), fault.shape)
    raise AssertionError(
        f"{names[index]} is off by {error[at]:.3g} at {list(map(int, at))}, "
        f"where rounding explains {explained[index][at]:.3g}: "
        f"{results[index][at]} for {expected[index][at]}. "
        f"{fault.sum()} of {fault.size} elements are wrong"
    )


def _excess(got, want, tolerance):
    error = distances(got, want)
    if want.dtype.kind != "f":
        return error
    size = np.where(np.isfinite(want), np.abs(want), 0).astype(np.float64)
    return np.asarray(np.maximum(error - tolerance * (size + 0.1), 0))
