"""`onednn-ep compile`: writes a compiled model, whole or not at all."""

import signal
import warnings
from argparse import Namespace
from pathlib import Path

import onnx
import onnxruntime as ort

import onnxruntime_ep_onednn
from onnxruntime_ep_onednn.tools import files, terminal
from onnxruntime_ep_onednn.tools.cases import graphs, sessions
from onnxruntime_ep_onednn.tools.cases.case import read_options
from onnxruntime_ep_onednn.tools.cases.model_file import ModelFile, read_model
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as
from onnxruntime_ep_onednn.tools.report import Report, headline

STAGES = 4


def run(arguments: Namespace) -> int:
    output: Path = arguments.output
    _check_target(output, arguments)
    options = read_options(arguments)
    with (
        terminal.progress_bar(STAGES) as begin,
        explained_as(f"cannot write {output}"),
        files.scratch_folder(files.nearest_folder(output)) as folder,
    ):
        begin("reading the model")
        model = read_model(arguments.model)
        if model.is_compiled:
            raise ToolError(f"{model.path} is compiled already: give the original")
        begin("lowering it, and packing its weights")
        draft = folder / output.name
        _compile(model, draft, options)
        _restore(draft, model)
        begin("opening the result")
        report = _placement(draft)
        begin("moving it into place")
        written = _move(draft, output, arguments)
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


def _check_target(path: Path, arguments: Namespace) -> None:
    if path.exists() and arguments.model.exists() and path.samefile(arguments.model):
        raise ToolError(f"{path} is the original, which a compiled model cannot stand in for")
    files.check_writable(path, arguments.force)


def _compile(model: ModelFile, draft: Path, options: sessions.Options) -> None:
    name = onnxruntime_ep_onednn.register()
    settings = sessions.session_options(0)
    devices = [device for device in ort.get_ep_devices() if device.ep_name == name]
    settings.add_provider_for_devices(devices, options)
    # What stays ONNX may pass 2 GB only if the original did.
    data = Path(f"{draft}.data")
    with explained_as(f"cannot compile {model.path}"):
        ort.ModelCompiler(
            settings,
            model.path,
            external_initializers_file_path=data.name if model.has_external_data else None,
            # What a session does before it offers the graph, so that both give the same bits.
            graph_optimization_level=ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
        ).compile_to_file(str(draft))
    if data.exists() and data.stat().st_size == 0:
        data.unlink()


def _restore(draft: Path, original: ModelFile) -> None:
    """Undoes what would keep an older ONNX Runtime, or a caller of the original, from using it."""
    model = onnx.load_model_from_string(draft.read_bytes())
    model.ir_version = max(original.ir_version, 4)  # before 4, every initializer was an input
    used = {"", *(node.domain for node in graphs.all_nodes(model.graph))}
    used |= {node.domain for function in model.functions for node in function.node}
    for opset in [opset for opset in model.opset_import if opset.domain not in used]:
        model.opset_import.remove(opset)
    lost = original.inputs.keys() - {value.name for value in model.graph.input}
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(
            tensor.name, tensor.data_type, _declared(original.inputs[tensor.name].shape)
        )
        for tensor in model.graph.initializer
        if tensor.name in lost and original.ir_version >= 4
    )
    draft.write_bytes(model.SerializeToString())


def _declared(shape: tuple[int | str, ...] | None) -> list[int | str | None] | None:
    return None if shape is None else [None if size == "?" else size for size in shape]


def _placement(draft: Path) -> Report:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of variables that have done their work
        return sessions.placement(draft, {"debug_log": "0"})


def _move(draft: Path, output: Path, arguments: Namespace) -> list[Path]:
    """By renaming, so that a running session keeps its files. The model itself goes last."""
    sources = sorted(draft.parent.iterdir(), key=lambda path: path == draft)
    targets = [output.with_name(path.name) for path in sources]
    for target in targets:
        _check_target(target, arguments)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # half a model would be worse than a moment's wait
    output.parent.mkdir(parents=True, exist_ok=True)
    for source, target in zip(sources, targets, strict=True):
        source.replace(target)
    return targets[::-1]
