"""The three engines behind one interface."""

from collections.abc import Callable
from functools import partial

import openvino

from benchmarks.corpus import Workload
from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.arrays import Array, Feed

Runner = Callable[[Feed], list[Array]]

OURS, CPU, OPENVINO = "oneDNN", "CPU provider", "OpenVINO"
PEERS = (CPU, OPENVINO)


class Refused(Exception):
    """A peer cannot open a model that the CPU provider can."""


def _float_precision(workload: Workload) -> str:
    """What a quantised model does outside its int8 layers stays f32 on every engine."""
    return "bf16" if workload.precision == "bf16" else "f32"


def open_ours(workload: Workload, threads: int, **options: str) -> Runner:
    options["precision"] = _float_precision(workload)
    session = sessions.open_onednn(workload.model, sessions.session_options(threads), options)
    return partial(session.run, None)


def open_cpu(workload: Workload, threads: int) -> Runner:
    """It has no bf16, and runs such a workload in f32."""
    return partial(sessions.open_cpu(workload.model, sessions.session_options(threads)).run, None)


def open_openvino(workload: Workload, threads: int) -> Runner:
    config: dict[str, object] = {
        "INFERENCE_PRECISION_HINT": _float_precision(workload),
        "INFERENCE_NUM_THREADS": threads,
    }
    if threads == 1:
        config["ENABLE_CPU_PINNING"] = False  # or several sessions could be pinned to one core
    try:
        compiled = openvino.Core().compile_model(workload.model, "CPU", config)
    except RuntimeError as error:
        raise Refused(str(error).strip().splitlines()[-1].strip("- ")) from error
    request = compiled.create_infer_request()
    return lambda feed: list(request.infer(feed, share_inputs=True, share_outputs=True).values())


ENGINES: dict[str, Callable[[Workload, int], Runner]] = {
    OURS: open_ours,
    CPU: open_cpu,
    OPENVINO: open_openvino,
}
