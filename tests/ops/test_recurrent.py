import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from tests.ops.cases import NEWEST_OPSET, THREADS, fed_or_constant
from tests.support import (
    assert_matches,
    assert_matches_cpu,
    build_model,
    instructions,
    integers,
    node,
    normal,
    open_claimed,
    positive,
    run,
)

CELLS = {
    "LSTM": ("LSTM", {}),
    "GRU": ("GRU", {}),
    "GRU, linear before reset": ("GRU", {"linear_before_reset": 1}),
    "RNN": ("RNN", {}),
}
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
DIRECTIONS = {"forward": 1, "reverse": 1, "bidirectional": 2}


def layer(cell, operands, width, hidden, direction="forward", outputs=None, **attributes):
    """A recurrent node, and its weights w, r and b."""
    op, extra = CELLS[cell]
    count, rows = DIRECTIONS[direction], hidden * GATES[op]
    outputs = outputs or ("y, h, c" if op == "LSTM" else "y, h")
    weights = {
        "w": normal(count, rows, width) / np.float32(width**0.5),
        "r": normal(count, rows, hidden) / np.float32(hidden**0.5),
        "b": normal(count, 2 * rows),
    }
    text = node(
        op, operands, outputs, hidden_size=hidden, direction=direction, **extra, **attributes
    )
    return text, weights


@pytest.mark.parametrize("hidden", [1, 7, 16, 33])
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("cell", CELLS)
def test_sequences_of_any_length(cell, direction, hidden):
    body, weights = layer(cell, "x, w, r, b", 5, hidden, direction)
    feeds = [{"x": normal(steps, batch, 5)} for steps, batch in [(6, 3), (1, 1), (20, 1)]]
    assert_matches_cpu(body, feeds, weights, opset=14)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("opset", [7, NEWEST_OPSET])
@pytest.mark.parametrize("cell", CELLS)
def test_without_a_bias(cell, opset, fed):
    body, weights = layer(cell, "x, w, r", 5, 9)
    del weights["b"]
    assert_matches_cpu(body, **fed_or_constant(fed, {"x": normal(4, 2, 5)}, weights), opset=opset)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("cell", CELLS)
def test_initial_states_and_sequence_lengths(cell, direction):
    states = ["h0", "c0"] if cell == "LSTM" else ["h0"]
    body, weights = layer(cell, ", ".join(["x, w, r, b, n", *states]), 5, 9, direction)
    feeds = [
        {"x": normal(4, 3, 5), "n": np.int32(lengths)}
        | {name: normal(DIRECTIONS[direction], 3, 9) for name in states}
        for lengths in [(4, 4, 4), (2, 4, 1), (3, 0, 2), (1, 2, 1), (0, 0, 0)]
    ]
    assert_matches_cpu(body, feeds, weights)


@pytest.mark.parametrize("outputs", ["y", '"", h'])
@pytest.mark.parametrize("cell", CELLS)
def test_only_some_outputs(cell, outputs):
    body, weights = layer(cell, "x, w, r, b", 5, 9, outputs=outputs)
    assert_matches_cpu(body, {"x": normal(4, 2, 5)}, weights)


def test_peepholes():
    body, weights = layer("LSTM", 'x, w, r, b, "", "", "", p', 5, 9, "bidirectional")
    assert_matches_cpu(body, {"x": normal(4, 2, 5)}, weights | {"p": normal(2, 27)})


def test_default_activations_spelt_out():
    body, weights = layer("LSTM", "x, w, r, b", 5, 9, activations=["Sigmoid", "Tanh", "Tanh"])
    assert_matches_cpu(body, {"x": normal(4, 2, 5)}, weights)


@pytest.mark.parametrize("cell", CELLS)
def test_batch_first(cell):
    """The CPU provider lacks this layout, so ONNX's own evaluator is the oracle."""
    body, weights = layer(cell, "x, w, r, b", 5, 9, outputs="y, h", layout=1)

    def reference(model, feed):
        return ReferenceEvaluator(model).run(None, feed)

    assert_matches(reference, body, {"x": normal(2, 4, 5)}, weights)


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("cell", CELLS)
def test_large_layers(cell, threads):
    body, weights = layer(cell, "x, w, r, b", 70, 200, "bidirectional")
    feeds = [{"x": normal(12, batch, 70)} for batch in (1, 19)]
    assert_matches_cpu(body, feeds, weights, threads=threads)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_a_plain_rnn_with_relu(direction):
    activations = ["Relu"] * DIRECTIONS[direction]
    body, weights = layer("RNN", "x, w, r, b", 5, 19, direction, activations=activations)
    assert_matches_cpu(body, {"x": normal(4, 2, 5)}, weights)


def test_no_product_goes_past_the_longest_sequence():
    body, weights = layer("LSTM", "x, w, r, b, n", 5, 9)

    def flops(steps):
        feed = {"x": normal(steps, 2, 5), "n": np.int32([3, 2])}
        return sum(one["flops"] for one in instructions(build_model(body, feed, weights), feed))

    assert flops(50) == flops(3) > 0


@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_outside_the_input_is_an_error(length):
    body, weights = layer("GRU", "x, w, r, b, n", 5, 9)
    feed = {"x": normal(4, 2, 5), "n": np.int32([2, length])}
    with pytest.raises(Exception, match=f"length of {length} is out of range for 4 steps"):
        run(open_claimed(build_model(body, feed, weights)), feed)


def quantized_lstm(dtype, width, hidden, direction, per_column):
    count, middle = DIRECTIONS[direction], 0 if dtype is np.int8 else 120
    grid = (count, 4 * hidden) if per_column else (count,)
    weights = {"b": normal(count, 8 * hidden), "p": normal(count, 3 * hidden)}
    for name, depth in (("w", width), ("r", hidden)):
        weights[name] = integers(dtype, count, depth, 4 * hidden, low=middle - 64, high=middle + 64)
        weights[f"{name}s"] = positive(*grid) / np.float32(50 * depth**0.5)
        weights[f"{name}z"] = np.full(grid, middle, dtype)
    operands = 'x, w, r, b, n, "", "", p, ws, wz, rs, rz'
    op = "com.microsoft.DynamicQuantizeLSTM"
    return node(op, operands, "y, h, c", hidden_size=hidden, direction=direction), weights


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("hidden", [1, 18, 67])
def test_a_dynamically_quantised_lstm(hidden, dtype, direction, per_column, fed):
    """One state that rounds the other way moves a gate by a step times a weight."""
    body, weights = quantized_lstm(dtype, 7, hidden, direction, per_column)
    feed = {"x": normal(5, 3, 7), "n": np.int32([4, 1, 3])}
    assert_matches_cpu(body, **fed_or_constant(fed, feed, weights), tolerance=1e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("batch", "hidden"), [(1, 400), (53, 130)])
def test_a_large_quantised_lstm(batch, hidden, dtype):
    """Each thread's sequences are quantised over their own range, as on the CPU provider."""
    body, weights = quantized_lstm(dtype, 70, hidden, "forward", per_column=True)
    feed = {"x": normal(3, batch, 70), "n": np.full(batch, 3, np.int32)}
    assert_matches_cpu(body, feed, weights, tolerance=1e-2)


def test_a_plain_cell_with_no_state_does_not_multiply_it():
    body, weights = layer("RNN", "x, w, r, b", 5, 7)
    weights["r"][0, 2, 3] = np.inf
    assert_matches_cpu(body, {"x": normal(1, 3, 5)}, weights)
