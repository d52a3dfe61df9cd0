"""Hypothesis draws a recipe: a few settings, and a list of rules with a seed each.

Drawing seeds, not sizes and elements, keeps generation fast. A failure shrinks by losing steps.
"""

import random
from dataclasses import dataclass

import numpy as np
import onnx
from hypothesis import strategies

from tests.fuzz.graph import Graph
from tests.fuzz.rules import RULES
from tests.support import build_model

SEEDS = strategies.integers(0, 2**32 - 1)
OPSETS = [17, 21, 23, 24]
KERNELS = ["onednn", "streamed", "dots", "abreast", "masked"]
MANY_THREADS = [5, 8, 17, 64]


@dataclass
class Case:
    model: bytes
    feeds: list[dict[str, np.ndarray]]
    options: dict[str, str]
    threads: int
    optimise: bool
    config: dict[str, str]
    kernel: str
    external_data: bool
    full_range: bool
    stale_ranks: dict[str, int]
    compiled: bool = False

    @property
    def settings(self):
        # The reference is not optimised far enough to round what meets a quantised weight.
        config = self.config | {"session.qdq_matmulnbits_accuracy_level": "1"}
        return {"threads": self.threads, "optimise": self.optimise, "config": config}

    def declared_model(self):
        """The model with its stale ranks."""
        model = onnx.load_from_string(self.model)
        for graph in _graphs(model.graph):
            made = {name for node in graph.node for name in node.output}
            graph.value_info.extend(
                onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * rank)
                for name, rank in self.stale_ranks.items()
                if name in made
            )
        return model

    def __str__(self):
        """The graph and its inputs. Large arrays are cut short, since the recipe repeats them."""
        model = onnx.load_from_string(self.model)
        arrays = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
        model.graph.ClearField("initializer")
        for index, feed in enumerate(self.feeds):
            arrays |= {f"{name} in feed {index}": array for name, array in feed.items()}
        lines = [
            f"{name}: {array.dtype}{list(array.shape)} = "
            + np.array2string(array.ravel(), threshold=12, max_line_width=200, precision=4)
            for name, array in arrays.items()
        ]
        settings = [f"{k}={v!r}" for k, v in vars(self).items() if k not in ("model", "feeds")]
        return "\n".join([onnx.printer.to_text(model), *lines, " ".join(settings)])


def _graphs(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def recipes(rules=tuple(RULES), most_steps=6):
    steps = strategies.tuples(strategies.sampled_from(rules), SEEDS)
    return strategies.tuples(SEEDS, strategies.lists(steps, min_size=1, max_size=most_steps))


def build_case(recipe):
    seed, steps = recipe
    settings = random.Random(seed)
    graph = Graph(settings.choice(OPSETS), list(RULES.values()), settings.random() < 0.75)
    for rule, step_seed in steps:
        graph.reseed(step_seed)
        RULES[rule](graph)
    model = build_model("".join(graph.nodes), graph.feeds, graph.weights, opset=graph.opset)
    return Case(
        _finish(model, graph, settings),
        graph.feeds,
        options={
            "claim": "all",
            "precision": "emulated_bf16" if settings.random() < 0.15 else "f32",
            "enable_fusion": settings.choice("110"),
        },
        threads=settings.choice(MANY_THREADS if settings.random() < 0.1 else [1, 1, 2, 3]),
        optimise=settings.random() < 0.6,
        config={"session.x64quantprecision": "1"} if settings.random() < 0.2 else {},
        kernel=settings.choice(KERNELS) if settings.random() < 0.3 else "",
        external_data=settings.random() < 0.3,
        full_range=graph.full_range,
        stale_ranks=graph.stale_ranks,
        compiled=settings.random() < 0.3,
    )


def _finish(serialised, graph, settings):
    """Expose some inner values, perhaps twice, and often declare the sizes that never change."""
    model = onnx.load_from_string(serialised)
    for value in settings.choices(graph.computed, k=settings.choice([0, 0, 1, 2])):
        name = value.name
        if any(output.name == name for output in model.graph.output):
            name = f"copy{len(model.graph.output)}"
            model.graph.node.append(onnx.helper.make_node("Identity", [value.name], [name]))
        model.graph.output.add(name=name)
    if settings.random() < 0.3:
        _move_weights_into_bodies(model.graph)
    static = settings.random() < 0.5
    for declared in (one for one in model.graph.input if one.name not in graph.unsized):
        first, second = (feed[declared.name] for feed in graph.feeds)
        # Without the length of a fed shape, nothing after it has a rank, and little would fuse.
        if static or (first.dtype, first.ndim) == (np.int64, 1):
            for axis, size in enumerate(declared.type.tensor_type.shape.dim):
                if first.shape[axis] == second.shape[axis]:
                    size.dim_value = first.shape[axis]
    return model.SerializeToString()


def _move_weights_into_bodies(main):
    reads = [
        (graph, {name for node in graph.node for name in node.input}) for graph in _graphs(main)
    ]
    for weight in list(main.initializer):
        readers = [graph for graph, names in reads if weight.name in names]
        if len(readers) == 1 and readers[0] is not main:
            readers[0].initializer.append(weight)
            main.initializer.remove(weight)
