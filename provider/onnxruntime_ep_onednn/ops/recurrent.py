"""LSTM, GRU and RNN: one matrix product for all the inputs, then the steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..builder import Builder, Unsupported
from ..graph import Node
from ..program import Type, Value
from .quantized import dynamic_quantize
from .registry import MICROSOFT, NodeBuilder, choice, op, require_default

LIMITS = "other activations than the default; clip; input_forget"

# The activations and the number of gates of each cell.
CELLS = {
    "lstm": (["sigmoid", "tanh", "tanh"], 4),
    "gru": (["sigmoid", "tanh"], 3),
    "tanh": (["tanh"], 1),
    "relu": (["relu"], 1),
}


class Layer(NamedTuple):
    cell: str
    hidden: int
    direction: str

    @property
    def directions(self) -> int:
        return 1 + (self.direction == "bidirectional")

    @property
    def width(self) -> int:
        """Of the gates of one direction."""
        return self.hidden * CELLS[self.cell][1]


def _layer(node: Node, *cells: str) -> Layer:
    """With the first of these cells whose activations the node has."""
    direction = choice(node, "direction", "forward", "reverse", "bidirectional")
    if (hidden := node.attribute("hidden_size")) is None:
        raise Unsupported("hidden_size is missing")
    node.attribute("activation_alpha"), node.attribute("activation_beta")  # ours take none
    require_default(node, input_forget=0)
    names = [name.lower() for name in node.attribute("activations") or ()]
    for layer in (Layer(cell, hidden, direction) for cell in cells):
        usual = CELLS[layer.cell][0]
        # RNN's default names two, even for one direction.
        if names in ([], usual * layer.directions, usual * 2):
            return layer
    raise Unsupported("only the default activations are supported")


def _recur(
    b: NodeBuilder,
    node: Node,
    layer: Layer,
    project: Callable[[Value], Value],
    weights: Value,
    grid: Sequence[Value | None] = (),
) -> list[Value]:
    """`project` gives an input's share of the gates of all directions."""
    bias, lengths, hidden_state, cell_state, per_unit = b.optional(node, 3, 5)
    resets_after = node.attribute("linear_before_reset", 0)
    batch_first = node.attribute("layout", 0)

    def swapped(value: Value) -> Value:
        return b.transpose(value, (1, 0, 2)) if batch_first else value

    x, steps = swapped(b.value(node.inputs[0])), None
    if lengths is not None:
        longest = b.reduce("max", b.join(b.cast(lengths, Type.I64), 0))
        x, steps = b.slice(x, 0, 0, longest), b.size(x, 0)
    gates = project(x)
    if bias is not None:
        own, recurring = b.split(bias, 1, 2)
        if resets_after:  # the reset gate scales the candidate's recurrent bias too
            first, per_unit = b.split(recurring, 1, [2 * layer.hidden, layer.hidden])
            recurring = b.concat([first, b.sub(per_unit, per_unit)], 1)
        total = b.reshape(b.add(own, recurring), [layer.directions * layer.width])
        gates = b.onto("add", gates, total)

    states = [state and swapped(state) for state in (hidden_state, cell_state)]
    y, *finals = b.emit_many(
        "recurrent",
        [gates, weights, lengths, *states, per_unit, steps, *grid],
        [Value(Type.F32, rank) for rank in ((4, 3, 3) if layer.cell == "lstm" else (4, 3))],
        cell=layer.cell,
        hidden=layer.hidden,
        directions=layer.directions,
        reverse=int(layer.direction == "reverse"),
        linear_before_reset=resets_after,
    )
    return [b.transpose(y, (2, 0, 1, 3)) if batch_first else y, *map(swapped, finals)]


@op("GRU", "LSTM", limits=LIMITS)
@op("RNN", limits="other activations than Tanh and Relu; clip")
def recurrent(b: NodeBuilder, node: Node) -> list[Value]:
    _, w, r = b.inputs(node, 3)
    layer = _layer(node, *(("tanh", "relu") if node.op_type == "RNN" else [node.op_type.lower()]))
    matrix = b.transpose(b.reshape(w, [layer.directions * layer.width, -1]), (1, 0))
    return _recur(b, node, layer, lambda x: b.matmul(x, matrix), r)


def _for_each_gate(b: Builder, layer: Layer, values: Value) -> Value:
    """A scale or zero point for each direction, or for each column, as [directions, width]."""
    return b.expand(b.reshape(values, [layer.directions, -1]), [layer.directions, layer.width])


@op("DynamicQuantizeLSTM", domain=MICROSOFT, limits=LIMITS)
def dynamic_quantize_lstm(b: NodeBuilder, node: Node) -> list[Value]:
    (_, w, r), layer = b.inputs(node, 3), _layer(node, "lstm")
    w_scale, w_zero, r_scale, r_zero = map(b.value, node.inputs[8:])
    matrix = b.reshape(b.transpose(w, (1, 0, 2)), [-1, layer.directions * layer.width])
    scale, zero = (b.reshape(_for_each_gate(b, layer, one), [-1]) for one in (w_scale, w_zero))

    def project(x: Value) -> Value:
        quantized, x_scale, x_zero = dynamic_quantize(b, x)
        factors = {"left_scale": x_scale, "right_scale": scale}
        return b.matmul(quantized, matrix, left_zero=x_zero, right_zero=zero, **factors)

    is_centred = r_zero.data is not None and not r_zero.data.any()
    zeros = None if is_centred else _for_each_gate(b, layer, b.cast(r_zero, Type.I32))
    grid = _for_each_gate(b, layer, r_scale), zeros
    return _recur(b, node, layer, project, b.transpose(r, (0, 2, 1)), grid)
