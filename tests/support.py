"""Builds small models from ONNX's text syntax, and compares the provider with the CPU provider.

A `body` is the list of nodes, such as "a = Conv(x, w)  y = Relu(a)". `inputs` is one feed, or a
list of feeds that go through one session in turn.
"""

import ctypes
import gc
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
import pytest

import onnxruntime_ep_onednn

CPU = "CPUExecutionProvider"
OPSET = 21
ROOT = Path(__file__).parent.parent
TOLERANCE = 1e-4

measures_memory = pytest.mark.skipif(
    "asan" in os.environ.get("LD_PRELOAD", ""), reason="AddressSanitizer holds on to freed memory"
)

_random = np.random.RandomState(0)


def reseed(seed):
    _random.seed(seed)


def normal(*shape):
    return np.asarray(_random.standard_normal(shape), np.float32)


def positive(*shape):
    """Floats from 0.5 to 2, which are safe to divide by, to raise and to take the logarithm of."""
    return np.asarray(_random.uniform(0.5, 2, shape), np.float32)


def integers(dtype, *shape, low=None, high=None):
    """Integers from `low` to `high` inclusive, by default over the whole range of the type."""
    low = np.iinfo(dtype).min if low is None else low
    high = np.iinfo(dtype).max if high is None else high
    return np.asarray(_random.randint(low, high + 1, shape, dtype))


def booleans(*shape):
    return np.asarray(_random.random_sample(shape) < 0.5)


def sample(dtype, *shape):
    """Modest values of any type, on which arithmetic does not overflow."""
    kind = np.dtype(dtype).kind
    if kind == "b":
        return booleans(*shape)
    if kind == "f":
        return np.asarray(normal(*shape), dtype)
    return integers(dtype, *shape, low=-9 if kind == "i" else 0, high=9)


def i64(*values):
    return np.array(values, np.int64)


def f32(*values):
    return np.array(values, np.float32)


def enable_self_checks():
    """Guard every buffer, refuse reference kernels, and verify the Program after every pass."""
    from onnxruntime_ep_onednn import _native, passes

    _native.enable_self_checks()
    passes.VERIFY_EVERY_PASS = True


def node(op, inputs, outputs="y", **attributes):
    """One node as text. An attribute that is None is left out."""
    listed = ", ".join(
        f"{name}={value!r}".replace("'", '"')
        for name, value in attributes.items()
        if value is not None
    )
    return f"{outputs} = {op}{f'<{listed}>' if listed else ''}({inputs}) "


def build_model(body, inputs, weights=None, *, outputs=None, opset=OPSET, static=False):
    """Return a serialised model whose inputs have the types and ranks of the (first) feed.

    Dimensions are symbolic unless `static`. `outputs` defaults to the values that nothing reads.
    """
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> g () => () {{{body}}}'
    )
    graph = model.graph
    graph.input.extend(_declare(*item, static) for item in _feeds(inputs)[0].items())
    graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name)
        for name, value in (weights or {}).items()
    )
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs or _unread(graph))
    return model.SerializeToString()


def _feeds(inputs):
    feeds = [inputs] if isinstance(inputs, dict) else inputs
    return [{name: np.asarray(value) for name, value in feed.items()} for feed in feeds]


def _declare(name, value, static):
    shape = value.shape if static else [f"{name}_{axis}" for axis in range(value.ndim)]
    element_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    return onnx.helper.make_tensor_value_info(name, element_type, shape)


def _read(graph):
    for node in graph.node:
        yield from node.input
        for attribute in node.attribute:
            yield from _read(attribute.g)


def _unread(graph):
    read = {"", *_read(graph)}
    return [name for node in graph.node for name in node.output if name not in read]


def session_options(threads=2, config=None, optimise=True):
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 4
    if not optimise:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    # Spinning threads would starve the tests that run beside this one.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    for key, value in (config or {}).items():
        settings.add_session_config_entry(key, value)
    return settings


def open_session(model, options=None, **settings):
    """Open a model (bytes or a path) on the provider, with exactly these provider options."""
    options = {name: str(value) for name, value in (options or {}).items()}
    providers = [(onnxruntime_ep_onednn.register(), options)]
    return ort.InferenceSession(model, session_options(**settings), providers, enable_fallback=0)


def open_cpu_session(model, config=None):
    """Open a model on the CPU provider, unoptimised, so that each node means what ONNX says."""
    settings = session_options(threads=1, config=config, optimise=False)
    return ort.InferenceSession(model, settings, [CPU], enable_fallback=0)


def partitions(session):
    """The op types in each of the provider's partitions."""
    groups = session.get_provider_graph_assignment_info()
    return [[node.op_type for node in g.get_nodes()] for g in groups if g.ep_name != CPU]


def left_to_cpu(session):
    """The set of op types that run on the CPU provider."""
    groups = session.get_provider_graph_assignment_info()
    return {node.op_type for g in groups if g.ep_name == CPU for node in g.get_nodes()}


def open_claimed(model, options=None, on_cpu=(), **settings):
    """Open a model with claim=all, and check that exactly the op types `on_cpu` were declined."""
    session = open_session(model, {"claim": "all", **(options or {})}, **settings)
    assert left_to_cpu(session) == set(on_cpu), f"on the CPU provider: {left_to_cpu(session)}"
    assert on_cpu or partitions(session), "ONNX Runtime left no node to run"
    return session


def run(session, feed):
    """Run a session, and check that it leaves its inputs alone."""
    (feed,) = _feeds(feed)
    before = {name: value.tobytes() for name, value in feed.items()}
    results = session.run(None, feed)
    changed = [name for name, value in feed.items() if value.tobytes() != before[name]]
    assert not changed, f"the run wrote to its inputs {changed}"
    return results


def assert_close(results, expected, tolerance=TOLERANCE):
    """Compare two lists of arrays.

    Types, shapes, NaN and Inf must be the same. Floats may differ by `tolerance` times the largest
    expected value. Integers must be equal, unless `tolerance` is a whole number of steps.
    """
    for got, want in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            scale = float(np.abs(want[np.isfinite(want)]).max(initial=0))
            relative = tolerance and max(tolerance, 4 * float(np.finfo(want.dtype).eps))
            bound = relative * (scale + 1e-3)
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=0, atol=bound)
        elif tolerance >= 1:
            np.testing.assert_allclose(got.astype(int), want.astype(int), rtol=0, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)


def assert_matches(
    oracle,
    body,
    inputs,
    weights=None,
    *,
    outputs=None,
    opset=OPSET,
    static=False,
    tolerance=TOLERANCE,
    **settings,
):
    """Check placement, then each feed's results against `oracle(model, feed)`. Return the session.

    `settings` are those of `open_claimed`: options, on_cpu, threads, config and optimise.
    """
    model = build_model(body, inputs, weights, outputs=outputs, opset=opset, static=static)
    session = open_claimed(model, **settings)
    for feed in _feeds(inputs):
        assert_close(run(session, feed), oracle(model, feed), tolerance)
    return session


def assert_matches_cpu(body, inputs, weights=None, **keywords):
    """`assert_matches`, with the CPU provider as the oracle."""

    def cpu(model, feed):
        return open_cpu_session(model, keywords.get("config")).run(None, feed)

    return assert_matches(cpu, body, inputs, weights, **keywords)


def assert_matches_numpy(function, body, inputs, weights=None, **keywords):
    """`assert_matches` for one output, which `function` computes from the feed, given by name."""
    return assert_matches(
        lambda _, feed: [np.asarray(function(**feed))], body, inputs, weights, **keywords
    )


def read_report(folder):
    (path,) = Path(folder).glob("OneDnn_*.json")
    return json.loads(path.read_text(encoding="utf-8"))


def report(model, feeds=(), options=None, **settings):
    """The report of a session with claim=all, once it has run the feeds and has closed."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"claim": "all", **(options or {}), "report_dir": folder}
        session = open_session(model, options, **settings)
        for feed in _feeds(feeds):
            run(session, feed)
        del session
        return read_report(folder)


def instructions(model, feeds=(), options=None, **settings):
    """The instructions of all partitions as the report gives them: kind, text, nodes and so on."""
    found = report(model, feeds, options, **settings)["partitions"]
    return [instruction for partition in found for instruction in partition["instructions"]]


def assert_runs_on(
    kernel,
    oracle,
    body,
    inputs,
    weights=None,
    *,
    options=None,
    opset=OPSET,
    tolerance=TOLERANCE,
    **settings,
):
    """Check each feed's results against `oracle(**feed)`, and the kernel that gave them.

    `kernel` is a regular expression for every kernel that the report names.
    """
    model = build_model(body, inputs, weights, opset=opset)
    for feed in _feeds(inputs):
        with tempfile.TemporaryDirectory() as folder:
            session = open_claimed(model, {**(options or {}), "report_dir": folder}, **settings)
            assert_close(run(session, feed), [np.asarray(oracle(**feed))], tolerance)
            del session
            (partition,) = read_report(folder)["partitions"]
        ran = {one["kernel"] for one in partition["instructions"]} - {""}
        assert ran and all(re.fullmatch(kernel, name) for name in ran), ran


def resident_mb():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def run_script(code, folder, **variables):
    """Run Python code in a fresh process inside `folder`, and check that it exits cleanly."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | variables,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done
