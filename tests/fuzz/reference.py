"""The CPU provider as an oracle."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime as ort

from tests import support


def open_reference(model, optimise, save_as=""):
    """The CPU provider, given the graph that we are given: after the basic optimisations alone."""
    settings = support.session_options(threads=1, optimise=optimise)
    if optimise:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = save_as
    return ort.InferenceSession(model, settings, [support.CPU], enable_fallback=0)


def as_the_reference_runs_it(model, optimise):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        open_reference(model, optimise, str(path))
        return path.read_bytes()


@functools.cache
def reference_saturates():
    """Whether it sums uint8 by int8 in 16 bits, as without VNNI. It ignores ONEDNN_MAX_CPU_ISA."""
    feed, weights = {"x": np.full((2, 4), 255, np.uint8)}, {"w": np.full((4, 2), 127, np.int8)}
    model = support.build_model("y = MatMulInteger(x, w)", feed, weights)
    (sums,) = support.open_cpu_session(model).run(None, feed)
    return bool(np.any(sums != 4 * 255 * 127))
