"""Buffers that have several readers, views or owners."""

import numpy as np
import onnxruntime as ort
import pytest

from tests.support import (
    assert_close,
    assert_matches_cpu,
    build_model,
    i64,
    normal,
    open_claimed,
    open_cpu_session,
    run,
)

SIDE = 67
WEIGHTS = {
    "w": normal(SIDE, SIDE) / 8,
    "g": normal(SIDE),
    "zero": i64(0),
    "one": i64(1),
    "last": i64(-1),
    "first": i64(-99),
}
# Each has one output of the input's shape, and would go wrong if it worked in place.
SAME_SHAPE = [
    "y = MatMul(x, w)",
    "y = Transpose(x)",
    "t = Transpose(x)  y = Sub(x, t)",
    "r = Slice(x, last, first, zero, last)  y = Sub(r, x)",
    "row = Slice(x, zero, one)  y = Sub(x, row)",
    "m = MatMul(x, w)  y = Add(m, x)",
    "n = LayerNormalization(x, g)  y = Add(n, x)",
    "s = Softmax(x)  y = MatMul(s, x)",
    "y = Identity(x)",
]


@pytest.mark.parametrize("body", SAME_SHAPE)
def test_views_of_a_working_buffer_meet_again(body):
    assert_matches_cpu(f"x = Tanh(source)  {body}", {"source": normal(SIDE, SIDE)}, WEIGHTS)


@pytest.mark.parametrize("body", SAME_SHAPE)
def test_an_output_bound_to_the_inputs_buffer(body):
    x = normal(SIDE, SIDE)
    model = build_model(body, {"x": x}, WEIGHTS)
    expected = open_cpu_session(model).run(None, {"x": x})
    session, shared = open_claimed(model), ort.OrtValue.ortvalue_from_numpy(x.copy())
    # A plan for separate buffers is already in the cache when the shared one arrives.
    assert_close(run(session, {"x": x}), expected)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", shared)
    binding.bind_ortvalue_output("y", shared)
    session.run_with_iobinding(binding)
    assert_close([shared.numpy()], expected)


def test_an_output_that_overlaps_part_of_an_input_at_an_odd_address():
    memory = normal(2 * SIDE * SIDE)
    x, y = (memory[start:][: SIDE * SIDE].reshape(SIDE, SIDE) for start in (1, 100))
    expected = np.tanh(x @ WEIGHTS["w"]) + x
    session = open_claimed(
        build_model("m = MatMul(x, w) t = Tanh(m) y = Add(t, x)", {"x": x}, WEIGHTS)
    )
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    assert_close([y], [expected])


def test_one_array_feeds_two_inputs():
    x = normal(SIDE, SIDE)
    assert_matches_cpu("m = MatMul(a, b)  y = Sub(m, a)", {"a": x, "b": x})


def test_inner_values_inputs_and_constants_as_outputs():
    assert_matches_cpu(
        """m = MatMul(x, w)  a = Add(m, g)  r = Relu(a)  same = Identity(r)  again = Identity(r)
        view = Unsqueeze(r, zero)  passed = Identity(x)  constant = Transpose(w)""",
        [{"x": normal(3, SIDE)} for _ in range(2)],
        WEIGHTS,
        outputs=["m", "a", "r", "same", "again", "view", "passed", "constant", "x"],
        optimise=False,
    )


def test_a_residual_survives_for_its_later_reader():
    assert_matches_cpu(
        "r = Tanh(x)  m = MatMul(x, w)  a = Add(m, r)  n = MatMul(a, w)  y = Mul(n, r)",
        {"x": normal(3, SIDE)},
        WEIGHTS,
    )


def test_a_later_run_leaves_earlier_results_alone():
    first, second = ({"x": normal(3, SIDE)} for _ in range(2))
    session = open_claimed(build_model("y = MatMul(x, w)", first, WEIGHTS))
    results = run(session, first)
    run(session, second)
    del session
    assert_close(results, [first["x"] @ WEIGHTS["w"]])


def test_a_normalisations_epilogue_reads_the_residual_sum():
    assert_matches_cpu(
        "s = Add(a, b)  n = LayerNormalization(s, g)  y = Add(n, s)",
        {"a": normal(3, SIDE), "b": normal(3, SIDE)},
        WEIGHTS,
    )
