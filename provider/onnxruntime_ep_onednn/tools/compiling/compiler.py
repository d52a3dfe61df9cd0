"""From one file to another, which any supported ONNX Runtime opens as it would the original."""

from contextlib import suppress
from pathlib import Path

import onnx
import onnxruntime as ort

import onnxruntime_ep_onednn
from onnxruntime_ep_onednn.tools.cases import graphs, sessions
from onnxruntime_ep_onednn.tools.compiling import bodies

Level = ort.GraphOptimizationLevel
DATA_FOLDER = "session.model_external_initializers_file_folder_path"


def compile_model(source: Path, target: Path, options: sessions.Options) -> None:
    """The target's folder must be its own. Other files appear there, with names like it."""
    compiler = _Compiler(source, target, options)
    compiled = compiler.with_bodies() if compiler.has_bodies else compiler.optimised()
    if compiler.ir_version >= 4:  # before that, every initializer was an input, and yet constant
        _restore_defaults(compiled.graph, compiler.inputs)
    _suit_older_runtimes(compiled, max(compiler.ir_version, 4))
    target.write_bytes(compiled.SerializeToString())


class _Compiler:
    def __init__(self, source: Path, target: Path, options: sessions.Options) -> None:
        self._source, self._target, self._options = source, target, options
        model = _load(source)
        # Copies, since a part of a model would keep all of it in memory.
        self.inputs = [onnx.ValueInfoProto(name=v.name, type=v.type) for v in model.graph.input]
        self.ir_version, self.has_bodies = model.ir_version, bool(bodies.owners(model.graph))
        self._has_external_data = bool(graphs.external_tensors(model.graph))

    def optimised(self) -> onnx.ModelProto:
        """As far as a session does before it offers the graph, so that both give the same bits."""
        return self._compile(self._source, Level.ORT_ENABLE_BASIC)

    def with_bodies(self) -> onnx.ModelProto:
        """ONNX Runtime saves an optimised body wrongly, or fails to. But it may fold all away."""
        with suppress(Exception):  # any other failure comes again
            if not bodies.owners((compiled := self.optimised()).graph):
                return compiled
        model = _load(self._source)
        if model.ir_version < 4:
            _unlist_initializers(model.graph)
            model.ir_version = 4
        count = len(model.graph.output)
        bodies.hoist_constants(model.graph)
        bodies.expose_what_they_read(model.graph)
        compiled = self._compile(model.SerializeToString(), Level.ORT_DISABLE_ALL)
        compiled.graph.value_info.extend(compiled.graph.output[count:])
        del compiled.graph.output[count:]
        return compiled

    def _compile(self, model: bytes | Path, level: ort.GraphOptimizationLevel) -> onnx.ModelProto:
        for earlier in self._target.parent.iterdir():
            earlier.unlink()
        name, settings = onnxruntime_ep_onednn.register(), sessions.session_options(0)
        devices = [device for device in ort.get_ep_devices() if device.ep_name == name]
        settings.add_provider_for_devices(devices, dict(self._options))
        if isinstance(model, bytes):
            settings.add_session_config_entry(DATA_FOLDER, str(self._source.absolute().parent))
        data = Path(f"{self._target}.data")
        ort.ModelCompiler(
            settings,
            model,
            # What stays ONNX may pass 2 GB only if the original did.
            external_initializers_file_path=data.name if self._has_external_data else None,
            graph_optimization_level=level,
        ).compile_to_file(str(self._target))
        if data.exists() and data.stat().st_size == 0:
            data.unlink()
        return _load(self._target)


def _load(path: Path) -> onnx.ModelProto:
    return onnx.load_model_from_string(path.read_bytes())


def _unlist_initializers(graph: onnx.GraphProto) -> None:
    constants = {tensor.name for tensor in graph.initializer}
    for value in [value for value in graph.input if value.name in constants]:
        graph.input.remove(value)


def _restore_defaults(graph: onnx.GraphProto, inputs: list[onnx.ValueInfoProto]) -> None:
    """ONNX Runtime makes a constant of an initializer that a feed could override."""
    lost = {tensor.name for tensor in graph.initializer} - {value.name for value in graph.input}
    graph.input.extend(value for value in inputs if value.name in lost)


def _suit_older_runtimes(model: onnx.ModelProto, ir_version: int) -> None:
    """ONNX Runtime writes its own newest version of the format, and of every domain."""
    model.ir_version = ir_version
    used = {"", *(node.domain for node in graphs.all_nodes(model.graph))}
    used |= {node.domain for function in model.functions for node in function.node}
    for opset in [opset for opset in model.opset_import if opset.domain not in used]:
        model.opset_import.remove(opset)
