"""Each kind of case is really drawn, and runs on the provider."""

import itertools

import numpy as np
import onnx
import pytest

from onnxruntime_ep_onednn import _native, ops
from tests import support
from tests.fuzz.case import KERNELS, build_case
from tests.fuzz.check import settle, staged
from tests.fuzz.rules import contrib, decoding, qlinear, quantized

SEEDS = 2000
MAPPED_BYTES = 256 << 10


def cases(*rules):
    return (build_case((seed, [(rule, seed)])) for seed in range(SEEDS) for rule in rules)


def report(case):
    settle(case)
    with staged(case) as model:
        return support.report(model, case.feeds, case.options, **case.settings)


def instructions(case):
    return [one for partition in report(case)["partitions"] for one in partition["instructions"]]


def runs_on(kernel, case):
    return any(kernel in instruction["kernel"] for instruction in instructions(case))


def placed(case):
    return [node for node in report(case)["nodes"] if node["partition"]]


def is_placed(node, case):
    return any(one["outputs"] == list(node.output) for one in placed(case))


def nodes_of(case):
    return onnx.load_from_string(case.model).graph.node


def arrays_of(case):
    weights = onnx.load_from_string(case.model).graph.initializer
    return case.feeds[0] | {weight.name: onnx.numpy_helper.to_array(weight) for weight in weights}


def external_weights(case):
    """The bytes of each weight of the main graph that the provider finds in another file."""
    if not case.external_data:
        return {}
    with staged(case) as path:
        weights = onnx.load(path, load_external_data=False).graph.initializer
    return {
        weight.name: int(entry.value)
        for weight in weights
        for entry in weight.external_data
        if entry.key == "length"
    }


def assert_reaches(wanted, rules, describe):
    """`describe(node, arrays)` says what a node is a case of. Each wanted one must be placed."""
    missing = set(wanted)
    for case in cases(*rules):
        arrays = arrays_of(case)
        for node in nodes_of(case):
            if (found := describe(node, arrays)) in missing and is_placed(node, case):
                missing.remove(found)
        if not missing:
            break
    assert not missing


@pytest.mark.parametrize(
    ("rule", "kind", "kernel", "least_nodes"),
    [
        ("chain_from_a_comparison", "chain", "", 3),
        ("linear", "matmul", "", 3),
        ("wide_layers", "matmul", "streamed", 1),
        ("layer_norm", "norm", "", 7),
        ("rms_norm", "norm", "", 5),
        ("attention", "attention", "", 3),
        ("attention_with_a_past", "append_attention", "grouped", 5),
        ("group_query_attention", "cached_attention", "grouped", 1),
        ("group_query_attention", "windowed_attention", "grouped", 1),
        ("n_bit_product", "matmul_codes", "coded_int8", 1),
        ("blocked_weights", "matmul_codes", "widened", 2),
        ("winograd_convolution", "conv", "winograd", 2),
        ("pointwise_then_depthwise", "conv", "depthwise", 2),
        ("qdq_network", "conv", "", 3),
        ("dynamic_quantization", "matmul", "", 3),
    ],
)
def test_fusions_and_kernels(rule, kind, kernel, least_nodes):
    assert any(
        found["kind"] == kind and kernel in found["kernel"] and len(found["nodes"]) >= least_nodes
        for case in itertools.islice(cases(rule), 50)
        for found in support.instructions(case.model, case.feeds, optimise=False)
    )


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_forced_kernel_replaces_the_usual_one(kernel):
    def is_replaced(case):
        forced = {one["kernel"] for one in instructions(case)}
        case.kernel = ""
        gained = forced - {one["kernel"] for one in instructions(case)}
        return any(name.startswith("brg" if kernel == "onednn" else kernel) for name in gained)

    rules = "linear", "convolution", "product_of_activations"
    forcing = (case for case in cases(*rules) if case.kernel == kernel)
    assert any(map(is_replaced, forcing))


def test_many_threads():
    assert any(case.threads > 16 and placed(case) for case in cases("convolution"))


@pytest.mark.parametrize("rule", ["branch", "loop"])
def test_a_body_reads_an_outer_weight_from_external_data(rule):
    assert any(
        node["graph"] and node["op_type"] in ("Conv", "MatMul") and node["inputs"][1] in external
        for case in cases(rule)
        if (external := external_weights(case))
        for node in placed(case)
    )


def test_a_mapped_table_is_gathered_and_is_a_weight_too():
    def readers(case):
        tables = {name for name, size in external_weights(case).items() if size >= MAPPED_BYTES}
        return tables and {n["op_type"] for n in placed(case) if tables.intersection(n["inputs"])}

    assert any(readers(case) == {"Gather", "Gemm"} for case in cases("tied_embedding"))


@pytest.mark.parametrize("reader", ["ReduceMean", "Softmax", "MatMul"])
def test_a_stale_rank_is_read(reader):
    def is_read(case):
        stale = set(case.stale_ranks)
        readers = [n for n in nodes_of(case) if n.op_type == reader and n.input[0] in stale]
        return readers and is_placed(readers[0], case) and case.stale_ranks

    assert any(map(is_read, cases("stale_rank")))


@pytest.mark.parametrize(
    ("rule", "is_blemished"),
    [
        ("convolution_beside_outliers", lambda x: np.abs(x).max() > 1e3),
        ("convolution_beside_outliers", lambda x: not x.any(axis=1).all()),
        ("root_of_a_blur_with_holes", lambda x: not x.any(axis=1).all()),
    ],
)
def test_winograd_meets_holes_and_outliers(rule, is_blemished):
    assert any(is_blemished(c.feeds[0]["x0"]) and runs_on("winograd", c) for c in cases(rule))


@pytest.mark.parametrize("is_poison", [np.isnan, np.isinf])
@pytest.mark.parametrize("op", ["Attention", "Softmax"])
def test_fused_attention_hides_what_masked_keys_hold(op, is_poison):
    assert any(
        any(node.op_type == op for node in nodes_of(case))
        and is_poison(case.feeds[0]["x1"]).any()
        and np.isfinite(settle(case)[0][0]).all()
        and any(one["kind"].endswith("attention") for one in instructions(case))
        for case in cases("attention_over_a_dirty_cache")
    )


def test_whole_bytes_in_every_pairing_with_zero_points_and_groups():
    def describe(node, arrays):
        if node.op_type != "ConvInteger" or len(node.input) < 4:
            return None
        x, w, x_zero, w_zero = (arrays[name] for name in node.input)
        is_full = all(int(one.max()) - int(one.min()) > 200 for one in (x, w))
        form = "dense" if w.shape[1] == x.shape[1] else "grouped" if w.shape[1] > 1 else "depthwise"
        return is_full and bool(x_zero and w_zero) and (x.dtype.type, w.dtype.type, form)

    wanted = set(itertools.product(*[quantized.BYTES] * 2, ["dense", "grouped", "depthwise"]))
    if quantized.reference_saturates():
        wanted = {one for one in wanted if one[0] == one[1]}
    assert_reaches(wanted, ["integer_sums"], describe)


def test_only_sums_that_may_saturate_are_made_exact(monkeypatch):
    monkeypatch.setattr(_native, "processor", _native.imagined_processor)
    was_made_exact = set()
    for case in itertools.islice(cases("qdq_product"), 60):
        if case.full_range and not case.config:
            assert not any("exact=0" in one["text"] for one in instructions(case))
            was_made_exact.add(bool(case.config))
    assert was_made_exact == {False, True}


def test_every_contrib_op():
    wanted = [name for domain, name in ops.REGISTRY if domain == "com.microsoft"]
    wanted.remove("QLinearReduceMean")  # the CPU provider has no kernel to judge it by
    rules = [one.__name__ for one in contrib.RULES + decoding.RULES + qlinear.RULES] + [
        "operator_form",
        "activation",
    ]
    assert len(wanted) > 10
    assert_reaches(wanted, rules, lambda node, _: node.domain and node.op_type)


@pytest.mark.parametrize(
    ("op", "rule", "operand", "forms"),
    [
        ("Attention", "self_attention", 3, ["ends", "starts", "totals", "keys", "pairs", "one"]),
        ("QAttention", "self_attention", 5, ["ends", "starts", "totals", "keys", "pairs", "one"]),
        ("MultiHeadAttention", "multi_head_attention", 4, ["ends", "totals", "keys", "pairs"]),
    ],
)
def test_every_form_of_mask(op, rule, operand, forms):
    def describe(node, arrays):
        if node.op_type != op or not node.input[operand]:
            return None
        mask, batch = arrays[node.input[operand]], len(arrays["x0"])
        lists = {batch: "ends", 2 * batch: "starts", 3 * batch + 2: "totals"}
        matrix = "one" if mask.shape[-1] == 1 else "keys"
        return {1: lists.get(len(mask)), 2: matrix, 3: "pairs"}[mask.ndim]

    assert_reaches(forms, [rule], describe)
