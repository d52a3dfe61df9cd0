"""ONNX's own node tests. Only those that the CPU provider passes count."""

import warnings

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from tests.support import assert_close, left_to_cpu, open_cpu_session, open_session, partitions

LEAST_WHOLLY_OURS = 1000


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def tensors(value):
    """The arrays in a result, which may be a sequence or an absent optional."""
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors(item)]
    return [] if value is None else [plain(value)]


def check(session, case):
    names = [declared.name for declared in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        results = session.run(None, dict(zip(names, map(plain, inputs), strict=True)))
        assert_close(tensors(results), tensors(outputs), max(case.rtol, 1e-3))


def passes_on_the_cpu_provider(case):
    try:
        check(open_cpu_session(case.model.SerializeToString()), case)
    except Exception:
        return False
    return True


def test_none_breaks_and_most_run_wholly_on_the_provider():
    # One test, since making the cases takes longer than running them, and each worker would do it.
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    broken, wholly_ours = {}, 0
    for case in filter(passes_on_the_cpu_provider, cases):
        try:
            session = open_session(case.model.SerializeToString(), {"claim": "all"}, threads=1)
            check(session, case)
        except Exception as error:
            broken[case.name] = " ".join(str(error).split())[:200]
        else:
            wholly_ours += bool(partitions(session)) and not left_to_cpu(session)
    assert not broken, "\n".join(f"{name}: {error}" for name, error in broken.items())
    assert wholly_ours >= LEAST_WHOLLY_OURS
