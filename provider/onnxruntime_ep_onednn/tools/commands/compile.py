"""`onednn-ep compile`: writes a compiled model, whole or not at all."""

import signal
import warnings
from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from onnxruntime_ep_onednn.tools import files, terminal
from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.case import read_options
from onnxruntime_ep_onednn.tools.cases.model_file import ModelFile, read_model
from onnxruntime_ep_onednn.tools.compiling.compiler import compile_model
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as
from onnxruntime_ep_onednn.tools.report import Report, headline

STAGES = 3


def run(arguments: Namespace) -> int:
    output: Path = arguments.output
    if output.suffix.lower() in ("", ".ort"):
        raise ToolError(f"cannot write {output}: ONNX Runtime needs a name that ends in .onnx")
    model = read_model(arguments.model)
    if model.is_compiled:
        raise ToolError(f"{model.path} is compiled already: give the original")
    if sessions.is_ort_format(model.path):
        raise ToolError(
            f"{model.path} is in ONNX Runtime's .ort format: compile the .onnx original"
        )
    _check_target(output, model, arguments.force)
    options = read_options(arguments)
    with (
        terminal.progress_bar(STAGES) as begin,
        explained_as(f"cannot write {output}"),
        files.scratch_folder(files.nearest_folder(output)) as folder,
    ):
        begin("lowering it, and packing its weights")
        draft = folder / output.name
        with explained_as(f"cannot compile {model.path}"):
            compile_model(model.path, draft, options)
        begin("opening the result")
        report = _placement(draft)
        begin("moving it into place")
        written = _move(draft, output, model, arguments.force)
    if arguments.json:
        names = list(map(str, written))
        terminal.print_json({"files": names, "partitions": len(report["partitions"])})
        return 0
    terminal.say(headline(report), "bold")
    in_bodies = [bool(partition["graph"]) for partition in report["partitions"]]
    if any(in_bodies):
        terminal.say("The bodies of If, Loop and Scan stay ONNX, which Python lowers on opening.")
    if all(in_bodies):
        terminal.say("No partition could be stored, and so no option is fixed either.", "yellow")
    for path in written:
        terminal.wrote(path)
    return 0


def _check_target(path: Path, model: ModelFile, force: bool) -> None:
    if path.exists() and any(map(path.samefile, model.files)):
        raise ToolError(f"{path} belongs to the original, which must be kept")
    files.check_writable(path, force)


def _placement(draft: Path) -> Report:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of variables that have done their work
        return sessions.placement(draft, {"debug_log": "0"})


def _move(draft: Path, output: Path, model: ModelFile, force: bool) -> list[Path]:
    """By renaming, so that a running session keeps its files. The model itself goes last."""
    sources = sorted(draft.parent.iterdir(), key=lambda path: path == draft)
    targets = [output.with_name(path.name) for path in sources]
    for target in targets:
        _check_target(target, model, force)
    with ExitStack() as handlers:  # half a model would be worse than a moment's wait
        for number in (signal.SIGINT, signal.SIGTERM):
            handlers.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
        output.parent.mkdir(parents=True, exist_ok=True)
        for source, target in zip(sources, targets, strict=True):
            source.replace(target)
    return targets[::-1]
