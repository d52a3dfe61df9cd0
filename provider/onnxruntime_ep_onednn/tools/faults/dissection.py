"""Cuts any set of nodes out of a model, as a case that runs by itself on its true inputs."""

import copy
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from onnxruntime_ep_onednn.tools.cases import graphs, sessions
from onnxruntime_ep_onednn.tools.cases.arrays import Feed
from onnxruntime_ep_onednn.tools.cases.case import Case
from onnxruntime_ep_onednn.tools.errors import explained_as
from onnxruntime_ep_onednn.tools.files import scratch_folder
from onnxruntime_ep_onednn.tools.report import Report

COPY, WEIGHTS = "whole.onnx", "weights.bin"


class Dissection:
    """The graph as the provider sees it, after ONNX Runtime's basic optimisations.

    Its weights lie in one file that all excerpts share, so that an excerpt is quick to write.
    A node is known by its position in `nodes`, which are in topological order.
    """

    def __init__(self, case: Case, folder: Path, takes_branches: bool) -> None:
        self._folder = folder
        self.whole = replace(case.with_options(sessions.NO_LOG_OR_DUMPS), model=folder / COPY)
        with explained_as(f"cannot copy {case.model} into {folder}"):
            # ONNX Runtime would save a float16 model as the CPU provider runs it, which is in f32.
            as_it_is = case.recipe.model.has_halves and not sessions.is_ort_format(case.model)
            (_copy if as_it_is else _optimise)(case.model, self.whole.model)
            self._model = onnx.load(self.whole.model, load_external_data=False)
            if takes_branches and graphs.take_branches(self._model.graph, case.feed):
                onnx.save(self._model, self.whole.model)
            inferred = onnx.shape_inference.infer_shapes(self._model).graph
        graph = self._model.graph
        self.nodes = list(graph.node)
        self.producers = {
            name: position for position, node in enumerate(self.nodes) for name in node.output
        }
        self._reads = [graphs.reads(node) for node in self.nodes]
        self._weights = {w.name: w for w in graph.initializer if w.name not in case.feed}
        self._declared = {v.name: v for v in (*inferred.value_info, *graph.output, *graph.input)}
        self._values = dict(case.feed)

    def placement(self) -> Report:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the first trial has shown them
            return sessions.placement(self.whole.model, self.whole.options)

    def in_order(self, names: Collection[str]) -> list[str]:
        """Those of the values that nodes compute."""
        return [name for name in self.producers if name and name in names]

    def ancestors(self, names: Iterable[str], stop_at: Collection[str] = ()) -> list[int]:
        """The nodes that compute `names` from the model's inputs and the values `stop_at`."""
        found: set[int] = set()
        pending = list(names)
        while pending:
            position = self.producers.get(pending.pop())
            if position is not None and position not in found:
                found.add(position)
                pending += [name for name in self._reads[position] if name not in stop_at]
        return sorted(found)

    def exposing(self, names: Sequence[str]) -> Case:
        """The whole model, with these values as outputs too."""
        outputs = dict.fromkeys([*names, *(value.name for value in self._model.graph.output)])
        return self._write(self.nodes, list(outputs))

    def apart(self, values: Feed, names: Sequence[str]) -> Case:
        """What computes `names`, each under its `own_name`, and reads `values` from the feed."""
        self._values.update(values)
        nodes = copy.deepcopy(self._at(self.ancestors(names, stop_at=values)))
        for node in nodes:
            node.output[:] = [own_name(name) if name in values else name for name in node.output]
        return self._write(nodes, [*map(own_name, names)])

    def excerpt(self, kept: Sequence[int]) -> Case | None:
        """These nodes alone, or None if they take a value that cannot be fed, such as a sequence.

        The case holds until the next one is made. Only values that left these nodes in the whole
        model become outputs, since any other output could break a fusion.
        """
        inside = set(kept)
        used_outside = {value.name for value in self._model.graph.output}
        for position, names in enumerate(self._reads):
            if position not in inside:
                used_outside.update(names)
        outputs = [name for i in kept for name in self.nodes[i].output if name in used_outside]
        inputs = [name for name in graphs.taken(self._at(kept)) if name not in self._weights]
        self._compute([*inputs, *outputs])
        if not outputs or any(name not in self._values for name in inputs):
            return None
        return self._write(self._at(kept), outputs)

    def _at(self, positions: Iterable[int]) -> list[onnx.NodeProto]:
        return [self.nodes[position] for position in positions]

    def _compute(self, names: Iterable[str]) -> None:
        """Have the CPU provider compute those of these values that are not known yet."""
        unknown = [name for name in names if name not in self._values]
        if not unknown:
            return
        case = self._write(self._at(self.ancestors(unknown, stop_at=self._values)), unknown)
        settings = sessions.session_options(case.threads)
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        with explained_as("the CPU provider cannot run a part of the model"):
            self._values |= sessions.tensors_from(
                sessions.open_cpu(case.model, settings), case.feed
            )

    def _write(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> Case:
        taken = dict.fromkeys(graphs.taken(nodes, outputs))
        feed: Feed = {name: self._values[name] for name in taken if name in self._values}
        # A weight that the model lists as an input is not constant, and must stay so.
        defaults = [v for v in self._model.graph.input if v.name in taken and v.name not in feed]
        graph = onnx.helper.make_graph(
            nodes,
            "excerpt",
            [*map(self._declare, feed), *defaults],
            [self._declare(name) for name in outputs],
            [self._weights[name] for name in taken if name in self._weights],
        )
        graph.sparse_initializer.extend(
            sparse
            for sparse in self._model.graph.sparse_initializer
            if sparse.values.name in taken and sparse.values.name not in feed
        )
        model = onnx.helper.make_model(
            graph, ir_version=self._model.ir_version, opset_imports=self._model.opset_import
        )
        model.functions.extend(self._model.functions)
        path = self._folder / "excerpt.onnx"
        with explained_as(f"cannot write {path}"):
            onnx.save(model, path)
        return replace(self.whole, model=path, feed=feed)

    def _declare(self, name: str) -> onnx.ValueInfoProto:
        """A value's type. Sizes that were free stay free, or ONNX Runtime would fold them away."""
        if name not in self._values:
            return onnx.ValueInfoProto(name=name)
        value = self._values[name]
        known = self._declared.get(name, onnx.ValueInfoProto()).type.tensor_type.shape.dim
        shape: list[int | None] = [None] * value.ndim
        if len(known) == value.ndim:
            sizes = zip(known, value.shape, strict=True)
            shape = [size if declared.dim_value == size else None for declared, size in sizes]
        dtype = np.dtype(object) if value.dtype.kind == "U" else value.dtype
        element_type = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        return onnx.helper.make_tensor_value_info(name, element_type, shape)


@contextmanager
def dissect(case: Case, *, takes_branches: bool = False) -> Iterator[Dissection]:
    """With `takes_branches`, an If whose condition is an input gives way to its branch."""
    with scratch_folder() as folder:
        yield Dissection(case, folder, takes_branches)


def own_name(value: str) -> str:
    return f"{value} (on the CPU provider)"


def _optimise(model: Path, target: Path) -> None:
    settings = sessions.session_options(threads=1)
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = str(target)
    settings.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", WEIGHTS
    )
    settings.add_session_config_entry("session.disable_prepacking", "1")
    sessions.open_cpu(model, settings)


def _copy(model: Path, target: Path) -> None:
    loaded = onnx.load(model, "protobuf")
    graphs.sort_nodes(loaded.graph)
    onnx.save(loaded, target, save_as_external_data=True, location=WEIGHTS)
