"""LSTM and GRU: one matrix product for all the inputs, then the steps."""

from __future__ import annotations

from ..builder import Unsupported
from ..graph import Node
from ..program import Type, Value
from .registry import NodeBuilder, choice, op, require_default

ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"]}


@op("GRU", "LSTM", limits="other activations than the default; clip; input_forget")
def recurrent(b: NodeBuilder, node: Node) -> list[Value]:
    x, w, r = b.inputs(node, 3)
    bias, lengths, hidden_state, cell_state, per_unit = b.optional(node, 3, 5)
    direction = choice(node, "direction", "forward", "reverse", "bidirectional")
    directions, hidden = 1 + (direction == "bidirectional"), node.attribute("hidden_size")
    usual = ACTIVATIONS[node.op_type] * directions
    if [name.lower() for name in node.attribute("activations", usual)] != usual:
        raise Unsupported("only the default activations are supported")
    if hidden is None:
        raise Unsupported("hidden_size is missing")
    node.attribute("activation_alpha"), node.attribute("activation_beta")  # the defaults take none
    require_default(node, input_forget=0)
    resets_after = node.attribute("linear_before_reset", 0)

    batch_first = node.attribute("layout", 0)

    def swapped(value: Value) -> Value:
        return b.transpose(value, (1, 0, 2)) if batch_first else value

    width = directions * hidden * (4 if node.op_type == "LSTM" else 3)
    gates = b.matmul(swapped(x), b.transpose(b.reshape(w, [width, -1]), (1, 0)))
    if bias is not None:
        own, recurring = b.split(bias, 1, 2)
        if resets_after:  # the reset gate scales the candidate's recurrent bias too
            first, per_unit = b.split(recurring, 1, [2 * hidden, hidden])
            recurring = b.concat([first, b.sub(per_unit, per_unit)], 1)
        gates = b.onto("add", gates, b.reshape(b.add(own, recurring), [width]))

    states = [state and swapped(state) for state in (hidden_state, cell_state)]
    y, *finals = b.emit_many(
        "recurrent",
        [gates, r, lengths, *states, per_unit],
        [Value(Type.F32, rank) for rank in ((4, 3, 3) if node.op_type == "LSTM" else (4, 3))],
        cell=node.op_type.lower(),
        hidden=hidden,
        directions=directions,
        reverse=int(direction == "reverse"),
        linear_before_reset=resets_after,
    )
    return [b.transpose(y, (2, 0, 1, 3)) if batch_first else y, *map(swapped, finals)]
