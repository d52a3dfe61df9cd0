"""A rank in value_info is a hint. Whatever it says, the results are the CPU provider's."""

import numpy as np
import onnx
import pytest

from tests.support import (
    assert_close,
    build_model,
    f32,
    i64,
    integers,
    normal,
    open_claimed,
    open_cpu_session,
    positive,
)

NORM = """m = ReduceMean(h, a)  d = Sub(h, m)  q = Mul(d, d)  v = ReduceMean(q, a)
    e = Add(v, eps)  r = Sqrt(e)  y = Div(d, r)"""
ONES = np.ones((1, 1, 1), np.float32)
# The nodes that read `h`, their weights, the shape of `h`, and the rank that is declared for it.
CASES = {
    "a norm": (NORM, {"a": i64(1), "eps": np.float32(1e-5)}, (2, 3, 4), 2),
    "a norm with a wide epsilon": (NORM, {"a": i64(-1), "eps": ONES}, (2, 3), 3),
    "a power": ("y = Pow(h, e)", {"e": ONES * 2}, (3,), 3),
    "a power of a scalar": ("y = Pow(h, e)", {"e": f32(2)}, (), 1),
    "swish": ("a = Mul(h, c)  s = Sigmoid(a)  y = Mul(h, s)", {"c": ONES * 2}, (3,), 3),
    "softmax between products": (
        "a = MatMul(h, h)  p = Softmax<axis=1>(a)  y = MatMul(p, h)",
        {},
        (3, 3, 3),
        2,
    ),
    "batch norm": ("y = BatchNormalization(h, c, c, c, c)", {"c": positive(3)}, (2, 3, 3), 2),
    "instance norm": ("y = InstanceNormalization(h, c, c)", {"c": normal(3)}, (2, 3, 3, 3), 3),
    "a scale for each channel": (
        "q = QuantizeLinear(h, s)  y = DequantizeLinear(q, s)",
        {"s": f32(0.5, 0.25, 0.125)},
        (2, 3, 3),
        2,
    ),
    "fed filters": ("y = Conv(h, h, b)", {"b": normal(2)}, (2, 2, 3, 3), 3),
    "a transposed operand": ("y = com.microsoft.FusedMatMul<transA=1>(h, h)", {}, (3, 3, 3), 2),
    "a transposed batch": (
        "y = com.microsoft.FusedMatMul<transBatchA=1, transBatchB=1>(h, h)",
        {},
        (3, 2, 2, 3),
        3,
    ),
    "an ellipsis": ('y = Einsum<equation="i...j,...jk->k...i">(h, h)', {}, (3, 3, 3, 3), 3),
    "attention": ("y = Attention<q_num_heads=2, kv_num_heads=2>(h, h, h)", {}, (2, 3, 8), 4),
    "rotary embedding": (
        "y = RotaryEmbedding<num_heads=2>(h, c, c)",
        {"c": normal(2, 3, 2)},
        (2, 2, 3, 4),
        3,
    ),
    "keys that are split into heads": (
        "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, h, h, b)",
        {"q": normal(2, 3, 8), "b": normal(24)},
        (2, 2, 3, 4),
        3,
    ),
    "a mask": (
        "m = Cast<to=6>(h)  y = com.microsoft.Attention<num_heads=2>(q, w, b, m)",
        {"q": normal(3, 3, 8), "w": normal(8, 24), "b": normal(24)},
        (3, 3, 3),
        2,
    ),
    "channels last": (
        """q = QuantizeLinear(h, s, z)
        y = com.microsoft.QLinearGlobalAveragePool<channels_last=1>(q, s, z, s, z)""",
        {"s": np.float32(0.1), "z": np.uint8(128)},
        (2, 3, 3, 3),
        3,
    ),
    "an integer product": (
        "q = QuantizeLinear(h, s, z)  y = MatMulInteger(q, w, z)",
        {"s": np.float32(0.1), "z": np.uint8(128), "w": integers(np.int8, 4, 3) // 2},
        (4,),
        2,
    ),
}


def declare(graph, name, rank):
    graph.value_info.append(onnx.helper.make_tensor_value_info(name, 1, [None] * rank))


@pytest.mark.parametrize("place", ["inside a partition", "after a CPU node", "in a body"])
@pytest.mark.parametrize("case", CASES)
def test_a_stale_rank_changes_no_result(case, place):
    nodes, weights, shape, rank = CASES[case]
    feed = {"x": normal(int(np.prod(shape))) * 2, "sizes": i64(*shape), "go": np.array(True)}
    on_cpu = {"Reshape"} if place == "after a CPU node" else set()
    if place == "in a body":
        branch = f"() => (y) {{ {nodes} }}"
        nodes = f"out = If(go)<then_branch = one {branch}, else_branch = other {branch}>"
        on_cpu = {"If"}
    body = f"h = Reshape<allowzero=1>(x, sizes)  {nodes}"
    honest = build_model(body, feed, weights, opset=23)
    stale = onnx.load_from_string(honest)
    declare(stale.graph, "h", rank)

    options = {"exclude_ops": "Reshape"} if "Reshape" in on_cpu else {}
    session = open_claimed(stale.SerializeToString(), options, on_cpu, optimise=False)
    assert_close(session.run(None, feed), open_cpu_session(honest).run(None, feed))
