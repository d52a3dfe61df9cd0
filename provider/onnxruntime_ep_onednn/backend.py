"""The two calls from the plugin: what do you take, and lower it."""

from __future__ import annotations

import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from . import _native, ops, passes
from .builder import Unsupported
from .debug.stderr import warn
from .graph import Array, Graph, Node
from .ops.registry import PACKED
from .partition import around_declined, early_sources, partition, schedule
from .program import Program
from .states import OVERWRITES_STATE, protect_states

NO_HEAVY_OP = "its group has no convolution, matrix product, attention or recurrent op (claim=auto)"
IN_DECLINED_GROUP = "the CPU provider may fuse it with a declined node (claim=auto)"
CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")


class Claim(NamedTuple):
    """Its numbers are positions in `graph.nodes`."""

    groups: list[list[int]]
    awaited: list[list[int]]  # for each group, other nodes that must run before it
    order: Sequence[int]  # a topological one
    reasons: list[str]  # for each node; empty for one that is taken


class Backend:
    """The extension makes one while a session is created, and one whenever inputs are saved."""

    def __init__(
        self,
        options: Mapping[str, Any],
        configuration: Mapping[str, str],
        has_extended_optimisations: bool,
        stores: bool,
        dump_folder: bytes,
    ) -> None:
        self._options, self._configuration, self._stores = options, configuration, stores
        self._rounding: dict[str, int] = {}  # of the graph that was offered last
        self._is_exact = configuration.get("session.x64quantprecision") == "1"
        self._cpu_fuses_groups = (
            has_extended_optimisations and configuration.get("session.disable_quant_qdq") != "1"
        )
        self._excluded_ops = {name.lower() for name in options["exclude_ops"]}
        self._excluded_nodes = set(options["exclude_nodes"])
        self._dumps = None
        if dump_folder:
            from .debug.dump import Dumps  # imports onnx

            self._dumps = Dumps(Path(os.fsdecode(dump_folder)))

    def claim(self, graph: Graph) -> Claim:
        """No fault of ours may cost the user the session."""
        try:
            return self._claim(graph)
        except MemoryError:
            raise
        except Exception as error:
            reason = f"its graph could not be partitioned: {error!r}"
            warn(f"every node is left to the CPU provider, since {reason}")
            return Claim([], [], range(len(graph.nodes)), [reason] * len(graph.nodes))

    def lower(self, name: str, graph: Graph) -> Program:
        """A partition of the graph that was offered last."""
        graph.nodes = [graph.nodes[at] for at in _in_order(graph.nodes)]
        if self._dumps:
            self._dumps.save_model(name, graph)
        saturating = () if self._is_exact else ops.saturating_nodes(graph, self._cpu_fuses_groups)
        precision, f32_nodes = self._options["precision"], tuple(self._options["f32_nodes"])
        for fusion in (True, False) if self._options["enable_fusion"] else (False,):
            settings = passes.Settings(fusion, precision, f32_nodes, self._rounding)
            try:
                return passes.optimise(ops.lower(graph, saturating), settings)
            except Exception as error:
                if passes.VERIFY_EVERY_PASS or isinstance(error, MemoryError):
                    raise
                outcome = "unfused" if fusion else "as it was lowered"
                warn(f"{name} runs {outcome}, since a pass failed with {error!r}")
        return ops.lower(graph, saturating)  # each node's lowering was verified when it was claimed

    def save_inputs(self, name: str, stem: str, arrays: Mapping[str, Array]) -> str:
        assert self._dumps
        return self._dumps.save_inputs(name, stem, arrays)

    def _claim(self, graph: Graph) -> Claim:
        nodes = graph.nodes
        reasons = [""] * len(nodes)
        heavy = set()
        accepted: set[Hashable] = set()
        for at, node in enumerate(nodes):
            try:
                if self._try_node(graph, node, accepted):
                    heavy.add(at)
            except Unsupported as reason:
                reasons[at] = str(reason)
        if self._cpu_fuses_groups:
            self._rounding = ops.rounding_products(graph, self._configuration)

        takes_all = self._options["claim"] == "all"
        if self._cpu_fuses_groups and not takes_all:
            for at in around_declined(nodes, [not reason for reason in reasons]):
                reasons[at] = IN_DECLINED_GROUP

        supported = [not reason for reason in reasons]
        constants = {name for name, tensor in graph.tensors.items() if tensor.data is not None}
        groups = partition(nodes, supported, constants)
        if not takes_all:
            groups = _heavy_groups(nodes, supported, constants, groups, heavy)
            for at in set(range(len(nodes))).difference(*groups):
                reasons[at] = reasons[at] or NO_HEAVY_OP
        order = _in_order(nodes)
        groups, too_early, awaited = protect_states(graph, order, groups, heavy, self._stores)
        for at in too_early:
            reasons[at] = OVERWRITES_STATE
        return Claim(groups, awaited, order, reasons)

    def _try_node(self, graph: Graph, node: Node, accepted: set[Hashable]) -> bool:
        """Whether the node is a heavy op. Raises Unsupported if we do not take it.

        `accepted` collects the forms of the conversions that have been lowered.
        """
        if node.provider:
            raise Unsupported(f"{node.provider} has taken it")
        if graph.owner not in ("", "If", "Loop", "Scan"):
            raise Unsupported(f"ONNX Runtime has yet to inline the {graph.owner} that it is in")
        if any(graph.tensors[name].is_shared for name in node.inputs if name):
            raise Unsupported(
                "it reads an initializer from SessionOptions, which no plugin can see"
            )
        if any(graph.tensors[name].is_unreadable for name in node.inputs if name):
            raise Unsupported("it reads an initializer that ONNX Runtime does not give to plugins")
        if node.op_type.lower() in self._excluded_ops:
            raise Unsupported("exclude_ops names its op type")
        if node.name in self._excluded_nodes:
            raise Unsupported("exclude_nodes names it")
        if (form := _form_of_conversion(graph, node)) in accepted:
            return False
        try:
            program = ops.lower_node(graph, node)
            _native.verify(program)
            if form:
                accepted.add(form)
            return ops.is_heavy(program.instructions)
        except (Unsupported, MemoryError):
            raise
        except Exception as error:
            reason = f"its lowering failed with {error!r}"
            warn(f"node '{node.name}' ({node.op_type}) is left to the CPU provider: {reason}")
            raise Unsupported(reason) from None


def _form_of_conversion(graph: Graph, node: Node) -> Hashable | None:
    """All that decides on a QuantizeLinear or DequantizeLinear, most of a QDQ model's nodes."""
    if node.op_type not in CONVERSIONS or node.attributes.get("block_size"):
        return None
    tensors = [graph.tensors[name] for name in (*node.inputs, *node.outputs) if name]
    if any(tensor.type in PACKED for tensor in tensors):
        return None
    kinds = [(one.type, None if one.data is None else one.data.ndim) for one in tensors]
    return node.op_type, node.domain, node.version, str(node.attributes), *kinds


def _heavy_groups(
    nodes: Sequence[Node],
    supported: Sequence[bool],
    constants: set[str],
    groups: list[list[int]],
    heavy: set[int],
) -> list[list[int]]:
    """What leads up to an early declined node, such as an If, is left too if that joins two."""
    kept = [group for group in groups if not heavy.isdisjoint(group)]
    if len(kept) < 2 or not (left := early_sources(nodes, supported, heavy)):
        return kept
    regrouped = partition(
        nodes, [is_ours and at not in left for at, is_ours in enumerate(supported)], constants
    )
    return min(kept, [group for group in regrouped if not heavy.isdisjoint(group)], key=len)


def _in_order(nodes: Sequence[Node]) -> list[int]:
    """A topological order, which is ONNX Runtime's own wherever that is one."""
    unmade = {name for node in nodes for name in node.outputs if name}
    for node in nodes:
        if not unmade.isdisjoint((*node.inputs, *node.implicit_inputs)):
            return schedule(nodes, [False] * len(nodes))[0]
        unmade.difference_update(node.outputs)
    return list(range(len(nodes)))
