"""Runs one case on the provider, and judges the results."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from tests import support
from tests.fuzz.sensitivity import deviations, distance

# For each precision: the share of a result's scale that passes at once, and the size of a
# rounding error, by which any larger difference is judged.
TOLERANCES = {"f32": (1e-4, 1e-5), "emulated_bf16": (2e-2, 4e-3)}
# How many times the largest change that noise made is still put down to rounding.
MARGIN = 4


def check(case):
    try:
        reference = _open_reference(case)
    except InvalidArgument:
        # ONNX Runtime's own fusion of LayerNormalization can remove a value that is still read.
        case.optimise = False
        reference = _open_reference(case)
    expected = [reference.run(None, feed) for feed in case.feeds]
    settings = {"threads": case.threads, "optimise": case.optimise, "config": case.config}
    session = support.open_session(case.model, case.options, **settings)
    if support.left_to_cpu(session):
        # After fed axes no rank is known, and a few ops need one.
        for node in support.report(case.model, (), case.options, **settings)["nodes"]:
            assert node["partition"] or "rank" in node["reason"], f"declined: {node}"
    # The first feed comes twice, to meet a cached plan and an arena that has been used.
    for index in (0, 1, 0):
        results = support.run(session, case.feeds[index])
        names = [f"{output.name} of feed {index}" for output in session.get_outputs()]
        _compare(case, case.feeds[index], names, results, expected[index])


def _open_reference(case, save_as=""):
    """The CPU provider, given the graph that we are given: after the basic optimisations alone."""
    settings = support.session_options(threads=1, optimise=case.optimise)
    if case.optimise:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = save_as
    return ort.InferenceSession(case.model, settings, [support.CPU], enable_fallback=0)


def _compare(case, feed, names, results, expected):
    tolerance, rounding = TOLERANCES[case.options["precision"]]
    allowed = None
    for index, (name, got, want) in enumerate(zip(names, results, expected, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), (
            f"{name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        )
        error = distance(got, want)
        if error and want.dtype.kind == "f":
            error -= tolerance * (float(np.abs(want[np.isfinite(want)]).max(initial=0)) + 0.1)
        if error > 0:
            allowed = allowed or deviations(_optimised_model(case), feed, rounding)
            assert error <= MARGIN * allowed[index], (
                f"{name} is off by {error:.3g}, where rounding explains {allowed[index]:.3g}"
            )


def _optimised_model(case):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        _open_reference(case, str(path))
        return path.read_bytes()
