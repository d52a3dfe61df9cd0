"""Opens a model on either provider, in the same way for every command."""

import io
import warnings
from collections.abc import Mapping
from contextlib import redirect_stderr
from pathlib import Path

import onnxruntime as ort
from onnxruntime import datasets

import onnxruntime_ep_onednn
from onnxruntime_ep_onednn.tools.cases.arrays import Feed, storable
from onnxruntime_ep_onednn.tools.errors import explained_as
from onnxruntime_ep_onednn.tools.files import scratch_folder
from onnxruntime_ep_onednn.tools.report import Report, read_report

Options = Mapping[str, str]

CPU = "CPUExecutionProvider"
FATAL_ONLY = 4  # every error is raised too, and the commands show it once
NO_LOG_OR_DUMPS = {"debug_log": "0", "dump_subgraphs": "0"}
# The types of output that NumPy can hold.
NUMPY_TYPES = {
    *(f"tensor({element})" for element in ("bool", "string", "float16", "float", "double")),
    *(f"tensor({sign}int{bits})" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


def session_options(threads: int) -> ort.SessionOptions:
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = FATAL_ONLY
    return settings


def is_ort_format(model: Path) -> bool:
    with model.open("rb") as file:
        return file.read(8)[4:] == b"ORTM"


def open_cpu(model: Path, settings: ort.SessionOptions) -> ort.InferenceSession:
    return _open(model, settings, CPU)


def open_onednn(
    model: Path, settings: ort.SessionOptions, options: Options
) -> ort.InferenceSession:
    if settings.intra_op_num_threads:  # a plugin cannot see the size of the session's pool
        options = {"num_of_threads": str(settings.intra_op_num_threads), **options}
    return _open(model, settings, (onnxruntime_ep_onednn.register(), dict(options)))


def _open(model: Path, settings: ort.SessionOptions, provider: object) -> ort.InferenceSession:
    form = "ORT" if is_ort_format(model) else "ONNX"  # ONNX Runtime would go by the name
    settings.add_session_config_entry("session.load_model_format", form)
    return ort.InferenceSession(model, settings, providers=[provider], enable_fallback=0)


def tensors_from(session: ort.InferenceSession, feed: Feed) -> Feed:
    """Run it, for those of its outputs that NumPy can hold."""
    names = [output.name for output in session.get_outputs() if output.type in NUMPY_TYPES]
    return dict(zip(names, map(storable, session.run(names, feed) if names else []), strict=True))


def placement(model: Path, options: Options) -> Report:
    """The report of a session that is opened and never run."""
    with scratch_folder() as folder:
        with explained_as(f"cannot open {model}"):
            open_onednn(model, session_options(1), {**options, "report_dir": str(folder)})
        return read_report(folder)


def probe(options: Options) -> Report:
    """The report on a one-node model. The provider checks the options, and describes itself."""
    with scratch_folder() as folder, redirect_stderr(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the options name nodes of another model
        model = Path(datasets.get_example("sigmoid.onnx"))
        aside = {"report_dir": str(folder), "dump_dir": str(folder)}
        with explained_as("the provider cannot start"):
            open_onednn(model, session_options(1), {**options, **aside})
        return read_report(folder)
