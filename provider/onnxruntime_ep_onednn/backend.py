"""The two calls from ONNX Runtime: what do you take, and compile it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from . import _native, host, ops, passes
from .builder import Unsupported
from .debug.log import print_log, warn
from .debug.report import Report
from .graph import Array, Graph, Node
from .options import read_options
from .partition import early_sources, partition, schedule
from .program import Program
from .states import OVERWRITES_STATE, protect_states

NO_HEAVY_OP = "its group has no convolution, matrix product, attention or recurrent op (claim=auto)"


class Backend:
    """One for each session. The extension calls it; only `save_inputs` is called during a run."""

    def __init__(self, configuration: Mapping[str, str]) -> None:
        session = host.session_options()
        arena = getattr(session, "enable_cpu_mem_arena", True)
        self.options = options = read_options(configuration, os.environ, use_arena=arena)
        pool = getattr(session, "intra_op_num_threads", 0) or _native.physical_cores()
        self._threads = min(pool, options.num_of_threads or pool)

        self._configuration = configuration
        self._rounding: dict[str, int] = {}  # of the graph that was offered last
        self._is_exact = configuration.get("session.x64quantprecision") == "1"
        self._cpu_fuses_groups = (
            host.has_extended_optimisations(session)
            and configuration.get("session.disable_quant_qdq") != "1"
        )
        if options.precision == "bf16" and not _native.processor().bf16:
            warn("this processor has no bf16 instructions, so precision=bf16 runs in f32")

        self._excluded_ops = {name.lower() for name in options.exclude_ops}
        self._excluded_nodes = set(options.exclude_nodes)
        self._unmatched = {
            "exclude_ops": {name.lower(): name for name in options.exclude_ops},
            "exclude_nodes": {name: name for name in options.exclude_nodes},
            "f32_nodes": {name: name for name in options.f32_nodes},
        }
        # Random, so that no two sessions, in any process, write to the same file.
        self._name = f"OneDnn_{os.urandom(4).hex()}"
        self._partitions = 0
        self._offered = ""  # the path of the graph that was offered last
        self._report = Report(self._name, options)
        self._dumps = None
        if options.dump_subgraphs != "0":
            from .debug.dump import Dumps  # imports onnx

            self._dumps = Dumps(options.dump_dir)

    def claim(self, graph: Graph) -> list[list[int]]:
        """Groups of positions in `graph.nodes`. No fault of ours may cost the user the session."""
        self._offered = graph.path
        try:
            groups = self._groups(graph)
        except MemoryError:
            raise
        except Exception as error:
            reason = f"its graph could not be partitioned: {error!r}"
            self.decline(reason)
            self._report.set_nodes(graph, [(node, reason) for node in graph.nodes])
            groups = []
        if not groups:
            self._finish()
        return groups

    def decline(self, reason: str) -> None:
        warn(f"every node is left to the CPU provider, since {reason}")

    def compile(self, graphs: Sequence[Graph]) -> list[tuple[str, _native.Executable]]:
        """The partitions of the graph that was offered last."""
        names = [f"{self._name}_{self._partitions + i}" for i in range(len(graphs))]
        self._partitions += len(graphs)
        programs = list(map(self._program_of, names, graphs))
        executables = _native.load(
            programs,
            threads=self._threads,
            winograd=self.options.winograd,
            measure=bool(self.options.report_dir),
        )
        for parts in zip(names, graphs, programs, executables, strict=True):
            self._report.add_partition(*parts)
        self._finish()
        return list(zip(names, executables, strict=True))

    def save_inputs(self, partition_name: str, inputs: Sequence[Array]) -> str:
        assert self._dumps
        return self._dumps.save_inputs(partition_name, inputs)

    def _groups(self, graph: Graph) -> list[list[int]]:
        nodes = graph.nodes
        reasons: list[str | None] = [None] * len(nodes)
        heavy = set()
        for at, node in enumerate(nodes):
            self._note_names(node)
            try:
                if self._try_node(graph, node):
                    heavy.add(at)
            except Unsupported as reason:
                reasons[at] = str(reason)
        if self._cpu_fuses_groups:
            self._rounding = ops.rounding_products(graph, self._configuration)

        supported = [reason is None for reason in reasons]
        groups = partition(nodes, supported)
        if self.options.claim != "all":
            groups = _heavy_groups(nodes, supported, groups, heavy)
            for at in set(range(len(nodes))).difference(*groups):
                reasons[at] = reasons[at] or NO_HEAVY_OP
        order = _in_order(nodes)
        groups, too_early = protect_states(graph, order, groups, heavy)
        for at in too_early:
            reasons[at] = OVERWRITES_STATE
        self._report.set_nodes(graph, [(nodes[at], reasons[at]) for at in order])
        return groups

    def _try_node(self, graph: Graph, node: Node) -> bool:
        """Whether the node is a heavy op. Raises Unsupported if we do not take it."""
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
        try:
            program = ops.lower_node(graph, node)
            _native.verify(program)
            return ops.is_heavy(program.instructions)
        except (Unsupported, MemoryError):
            raise
        except Exception as error:
            reason = f"its lowering failed with {error!r}"
            warn(f"node '{node.name}' ({node.op_type}) is left to the CPU provider: {reason}")
            raise Unsupported(reason) from None

    def _program_of(self, name: str, graph: Graph) -> Program:
        graph.path = self._offered
        graph.nodes = [graph.nodes[at] for at in _in_order(graph.nodes)]
        if self._dumps:
            self._dumps.save_model(name, graph)
        saturating = () if self._is_exact else ops.saturating_nodes(graph, self._cpu_fuses_groups)
        options = self.options
        for fusion in (True, False) if options.enable_fusion else (False,):
            settings = passes.Settings(fusion, options.precision, options.f32_nodes, self._rounding)
            try:
                return passes.optimise(ops.lower(graph, saturating), settings)
            except Exception as error:
                if passes.VERIFY_EVERY_PASS or isinstance(error, MemoryError):
                    raise
                outcome = "unfused" if fusion else "as it was lowered"
                warn(f"{name} runs {outcome}, since a pass failed with {error!r}")
        return ops.lower(graph, saturating)  # each node's lowering was verified when it was claimed

    def _note_names(self, node: Node) -> None:
        self._unmatched["exclude_ops"].pop(node.op_type.lower(), None)
        self._unmatched["exclude_nodes"].pop(node.name, None)
        self._unmatched["f32_nodes"].pop(node.name, None)

    def _finish(self) -> None:
        """ONNX Runtime does the main graph last, and tells us of no other end to creation."""
        if self._offered:
            return
        for option, names in self._unmatched.items():
            if names:
                warn(f"{option} matches no node with: {', '.join(names.values())}")
                names.clear()
        if self.options.debug_log:
            print_log(self._report.data)
        self._report.save()


def _heavy_groups(
    nodes: Sequence[Node], supported: Sequence[bool], groups: list[list[int]], heavy: set[int]
) -> list[list[int]]:
    """What leads up to an early declined node, such as an If, is left too if that joins two."""
    kept = [group for group in groups if not heavy.isdisjoint(group)]
    if len(kept) < 2 or not (left := early_sources(nodes, supported, heavy)):
        return kept
    regrouped = partition(
        nodes, [is_ours and at not in left for at, is_ours in enumerate(supported)]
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
