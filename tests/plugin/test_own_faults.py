"""A fault of ours never costs the user a session that the CPU provider would have opened."""

import numpy as np
import pytest

from onnxruntime_ep_onednn import backend, ops, passes
from tests.support import assert_close, build_model, normal, open_claimed, report, run

X, W = normal(3, 8), normal(8, 8)
MODEL = build_model("m = MatMul(x, w)  y = Relu(m)", {"x": X}, {"w": W})


def assert_runs(warning, on_cpu):
    with pytest.warns(RuntimeWarning, match=warning):
        session = open_claimed(MODEL, on_cpu=on_cpu)
    assert_close(run(session, {"x": X}), [np.maximum(X @ W, 0)])


def test_a_lowering_that_breaks_a_signature_is_declined_before_compiling(monkeypatch):
    def misspelt(b, node):
        return b.apply("clip", *b.inputs(node), alhpa=0.0, beta=1.0)

    relu = ops.REGISTRY["", "Relu"]._replace(lower=misspelt)
    monkeypatch.setitem(ops.REGISTRY, ("", "Relu"), relu)
    assert_runs("no attribute 'alhpa'", {"Relu"})


def test_a_graph_that_cannot_be_partitioned_is_declined_with_the_reason(monkeypatch):
    monkeypatch.setattr(backend, "partition", lambda *_: 1 / 0)
    assert_runs("ZeroDivisionError", {"MatMul", "Relu"})
    with pytest.warns(RuntimeWarning):
        assert all("ZeroDivisionError" in node["reason"] for node in report(MODEL)["nodes"])


def test_a_partition_runs_as_it_was_lowered_if_even_simplifying_fails(monkeypatch):
    monkeypatch.setattr(passes, "VERIFY_EVERY_PASS", False)
    monkeypatch.setattr(
        passes, "STAGES", (passes.Stage("crash", (lambda *_: 1 / 0,), fuses=False),)
    )
    assert_runs("as it was lowered|unfused", ())
