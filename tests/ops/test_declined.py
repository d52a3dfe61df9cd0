"""What the provider leaves to the CPU provider still runs, and the report says why."""

import numpy as np
import onnx
import pytest

from tests.codes import NARROW_TYPES, random_codes
from tests.support import assert_matches_cpu, build_model, f32, i64, normal, report

RNN = {"w": normal(1, 12, 4), "r": normal(1, 12, 3), "s": i64(2, 4, 4)}
STATISTICS = dict.fromkeys("sbmv", f32(1, 2))
# The op types that stay behind, the nodes that follow `a = Relu(x)`, and their weights.
CASES = {
    "an unknown op": ({"Det"}, "y = Det(a)", {}),
    "indices of MaxPool": ({"MaxPool"}, "y, i = MaxPool<kernel_shape=[2,2]>(a)", {}),
    "Dropout in training": ({"Dropout"}, "y = Dropout(a, r, t)", {"r": np.float32(0), "t": True}),
    "BatchNormalization in training": (
        {"BatchNormalization"},
        "y, mean, var = BatchNormalization<training_mode=1>(a, s, b, m, v)",
        STATISTICS,
    ),
    "other activations in LSTM": (
        {"LSTM"},
        """f = Reshape(a, s)
        y = LSTM<hidden_size=3, activations=["Sigmoid", "Relu", "Tanh"]>(f, w, r)""",
        RNN,
    ),
    "clipped gates": (
        {"LSTM"},
        "f = Reshape(a, s)  y = LSTM<hidden_size=3, clip=0.5>(f, w, r)",
        RNN,
    ),
    "a diagonal": ({"Einsum"}, 'y = Einsum<equation="...ii->...i">(a)', {}),
    "an integer to a float power": ({"Pow"}, "i = Cast<to=7>(a)  y = Pow(i, a)", {}),
    "antialiased Resize": (
        {"Resize"},
        'y = Resize<mode="linear", antialias=1>(a, "", s)',
        {"s": f32(1, 1, 0.5, 0.5)},
    ),
    "cropping Resize": (
        {"Resize"},
        'y = Resize<coordinate_transformation_mode="tf_crop_and_resize">(a, roi, s)',
        {"s": f32(1, 1, 2, 2), "roi": f32(0, 0, 0.2, 0.2, 1, 1, 0.8, 0.8)},
    ),
    "blocked quantisation": (
        {"QuantizeLinear"},
        "y = QuantizeLinear<axis=3, block_size=2>(a, s)",
        {"s": np.full((1, 2, 4, 2), 0.125, np.float32)},
    ),
    "a quantised table that is gathered along its second axis": (
        {"GatherBlockQuantized"},
        """i = ArgMax<axis=1>(a)
        y = com.microsoft.GatherBlockQuantized<gather_axis=1, quantize_axis=0, block_size=16>
            (w, i, s)""",
        {"w": random_codes(4, 16, 2).astype(NARROW_TYPES[4, False]), "s": normal(1, 2)},
    ),
    "the scores of GroupQueryAttention": (
        {"GroupQueryAttention"},
        """q = Reshape(a, shape)  y, k, v, scores = com.microsoft.GroupQueryAttention
        <num_heads=1, kv_num_heads=1, qk_output=1>(q, q, q, "", "", last, total)""",
        {"shape": i64(1, 2, 16), "last": np.int32([1]), "total": np.int32(2)},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_declined_node_runs_on_the_cpu_provider_with_a_reason(case):
    declined, nodes, weights = CASES[case]
    body, feed = f"a = Relu(x)  {nodes}", {"x": normal(1, 2, 4, 4)}
    assert_matches_cpu(body, feed, weights, on_cpu=declined)
    for entry in report(build_model(body, feed, weights))["nodes"]:
        assert bool(entry["reason"]) == (entry["op_type"] in declined)


def test_a_conversion_is_not_taken_for_an_earlier_one_of_other_types():
    body = "q = QuantizeLinear(x, s, narrow)  c = Cast<to=1>(q)  y = QuantizeLinear(c, s, wide)"
    feed = {"x": normal(2, 4)}
    weights = {"s": np.float32(0.1), "narrow": np.uint8(3), "wide": np.uint16(3)}
    nodes = report(build_model(body, feed, weights, opset=21))["nodes"]
    assert [entry["name"] for entry in nodes if entry["reason"]] == ["y"]


@pytest.mark.parametrize("values", [np.float64([1 + 1e-12]), np.uint64([2**63 + 1])], ids=repr)
def test_wide_types_keep_every_bit(values):
    assert_matches_cpu(
        "y = Add(wide, wide)  z = Relu(x)",
        {"wide": values, "x": normal(3)},
        on_cpu={"Add"},
        tolerance=0,
    )


@pytest.mark.parametrize("name", ["STRING", "FLOAT8E4M3FN", "INT4"])
def test_types_that_only_the_cpu_provider_has(name):
    assert_matches_cpu(
        f"a = Relu(x)  b = Cast<to={getattr(onnx.TensorProto, name)}>(a)  c = Transpose(b)"
        "d = Cast<to=1>(c)  y = Neg(d)",
        {"x": np.round(normal(2, 4))},
        on_cpu={"Cast", "Transpose"},
        optimise=False,
    )
