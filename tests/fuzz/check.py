"""Runs one case on the provider, and has its results judged."""

import contextlib
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from onnxruntime_ep_onednn import _native
from onnxruntime_ep_onednn.states import OVERWRITES_STATE
from onnxruntime_ep_onednn.tools.compiling.compiler import compile_model
from tests import support
from tests.compiled.support import compiling, only_lasting_kinds
from tests.fuzz.judge import judge
from tests.fuzz.reference import open_reference

# Shape inference cannot read external data, so lists of sizes must stay in the model.
LEAST_EXTERNAL_BYTES = 160
REFUSALS = (errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.RuntimeException)


def check(case):
    expected = settle(case)
    with staged(case) as model:
        session = support.open_session(model, case.options, **case.settings)
        if support.left_to_cpu(session) - {"If", "Loop"}:
            for node in support.report(model, (), case.options, **case.settings)["nodes"]:
                assert node["partition"] or _may_be_declined(node), f"declined: {node}"
        # The first feed comes twice, to meet a cached plan and an arena that has been used.
        _judged(case, session, expected, (0, 1, 0))
        if case.compiled:
            _check_compiled(case, model, expected)


def _judged(case, session, expected, indices):
    """Returns the last results."""
    for index in indices:
        results = support.run(session, case.feeds[index])
        names = [f"{output.name} of feed {index}" for output in session.get_outputs()]
        judge(case, case.feeds[index], names, results, expected[index])
    return results


def _check_compiled(case, model, expected):
    """As it was written, for other kernels than it was packed for, and with only lasting kinds."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*packed for another")
        path = Path(folder, "compiled.onnx")
        has_bodies = any(node.op_type in ("If", "Loop") for node in _nodes(case))
        if has_bodies and not _suits_default_settings(case, model):
            return
        if has_bodies:
            _compile_with_bodies(case, model, path)
        else:
            written = support.run(
                compiling(model, path, case.options, **case.settings), case.feeds[0]
            )
        if not path.exists():  # no node was left to take
            return
        results = _judged(case, support.open_session(path, **case.settings), expected, (1, 0))
        if not has_bodies:
            support.assert_close(results, written, tolerance=0)
        _native.force_kernel("dots" if case.kernel != "dots" else "")
        with only_lasting_kinds():
            _judged(case, support.open_session(path, **case.settings), expected, (0, 1))


def _suits_default_settings(case, model):
    """Bodies are compiled with those: optimised, and rounding what meets a quantised weight."""
    if not case.optimise or case.config:
        return False
    return not any(
        "rounds=1" in one["text"] for one in support.instructions(model, (), case.options)
    )


def _nodes(case):
    return onnx.load_from_string(case.model).graph.node


def _compile_with_bodies(case, model, path):
    with tempfile.NamedTemporaryFile() as source:
        if isinstance(model, bytes):
            Path(source.name).write_bytes(model)
        compile_model(Path(source.name if isinstance(model, bytes) else model), path, case.options)


def settle(case):
    """Drop the settings under which the CPU provider is no oracle, and return its results."""
    try:
        expected = _reference_results(case, case.model)
    except errors.InvalidArgument:
        # ONNX Runtime's own fusion of LayerNormalization can remove a value that is still read.
        case.optimise = False
        expected = _reference_results(case, case.model)
    if case.stale_ranks and not _reference_ignores_stale_ranks(case, expected):
        case.stale_ranks = {}
    if case.full_range and not _native.processor().vnni and _may_saturate(case):
        case.config["session.x64quantprecision"] = "1"
    return expected


@contextlib.contextmanager
def staged(case):
    """The model as the provider gets it, bytes or a path, with the case's kernel forced."""
    _native.force_kernel(case.kernel)
    try:
        if not case.external_data:
            yield case.declared_model().SerializeToString()
            return
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "model.onnx"))
            onnx.save(
                case.declared_model(),
                path,
                save_as_external_data=True,
                location="weights",
                size_threshold=LEAST_EXTERNAL_BYTES,
            )
            yield path
    finally:
        _native.force_kernel("")


def _may_be_declined(node):
    """After fed axes no rank is known, and a few ops need one."""
    reason = node["reason"]
    return node["op_type"] in ("If", "Loop") or "rank" in reason or reason == OVERWRITES_STATE


def _reference_results(case, model):
    reference = open_reference(model, case.optimise)
    return [reference.run(None, feed) for feed in case.feeds]


def _reference_ignores_stale_ranks(case, expected):
    """Its shape inference may refuse such a rank, and its optimisers may act on one."""
    try:
        found = _reference_results(case, case.declared_model().SerializeToString())
    except REFUSALS:
        return False
    return all(
        np.array_equal(got, want, equal_nan=True)
        for results in zip(found, expected, strict=True)
        for got, want in zip(*results, strict=True)
    )


def _may_saturate(case):
    with staged(case) as model:
        instructions = support.instructions(model, (), case.options, **case.settings)
    return any("exact=0" in instruction["text"] for instruction in instructions)
