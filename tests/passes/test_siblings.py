"""Projections of the same rows, which become one product."""

import tracemalloc

import numpy as np
import pytest

from tests.compiled.support import compiled
from tests.passes.support import fused
from tests.support import (
    assert_close,
    build_model,
    i64,
    instructions,
    normal,
    open_claimed,
    open_session,
    run,
)


def projections(*matrices, product="MatMul"):
    """The body and the weights."""
    body = " ".join(
        f"p{i} = {product}(x, w{i}) y{i} = Reshape(p{i}, heads)" for i in range(len(matrices))
    )
    return body, {f"w{i}": matrix for i, matrix in enumerate(matrices)} | {"heads": i64(0, 1, -1)}


@pytest.mark.parametrize("widths", [(64, 64, 64), (70, 3, 129), (1, 1), (5, 200)], ids=str)
@pytest.mark.parametrize("depth", [3, 150])
def test_parts_of_any_width_are_one_product(depth, widths):
    body, weights = projections(*(normal(depth, width) for width in widths))
    feed = {"x": normal(7, depth)}
    assert fused(body, feed, weights) == ["matmul"]
    assert (
        f"f32[{depth}, {sum(widths)}]" in instructions(build_model(body, feed, weights))[0]["text"]
    )


def test_transposed_parts():
    body, weights = projections(normal(70, 90), normal(33, 90), product="Gemm<transB=1>")
    assert fused(body, {"x": normal(7, 90)}, weights) == ["matmul"]


@pytest.mark.parametrize("wide", [None, 0, 1])
def test_the_whole_is_held_in_16_bits_only_if_every_part_loses_nothing(wide):
    matrices = [normal(128, 100) for _ in range(2)]
    matrices = [
        one if at == wide else one.astype(np.float16).astype(np.float32)
        for at, one in enumerate(matrices)
    ]
    body, weights = projections(*matrices)
    feed = {"x": np.eye(128, dtype=np.float32)}
    results = run(open_claimed(build_model(body, feed, weights)), feed)
    assert all(np.array_equal(y[:, 0], w) for y, w in zip(results, matrices, strict=True))


def test_a_compiled_model_holds_the_whole(tmp_path):
    matrices = [normal(40, 70), normal(40, 9)]
    body, weights = projections(*matrices)
    x = normal(7, 40)
    session = open_session(compiled(build_model(body, {"x": x}, weights), tmp_path / "net.onnx"))
    assert_close(run(session, {"x": x}), [(x @ w)[:, None] for w in matrices])


def test_the_parts_are_not_copied_before_they_are_packed():
    body, weights = projections(*(normal(1024, 1024) for _ in range(3)))
    model = build_model(body, {"x": normal(1, 1024)}, weights)
    assert [one["kind"] for one in instructions(model)].count("matmul") == 1
    tracemalloc.start()
    open_claimed(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < weights["w0"].nbytes
