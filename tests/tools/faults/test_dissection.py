from pathlib import Path

import numpy as np
import onnx
import pytest

from onnxruntime_ep_onednn.tools import cli
from onnxruntime_ep_onednn.tools.cases import graphs
from onnxruntime_ep_onednn.tools.cases.case import read_case
from onnxruntime_ep_onednn.tools.errors import ToolError
from onnxruntime_ep_onednn.tools.faults.dissection import dissect
from onnxruntime_ep_onednn.tools.repro.anonymous import anonymise
from tests.support import i64, normal, open_cpu_session
from tests.tools.support import PRIVATE, op_types, write_model

pytestmark = pytest.mark.usefixtures("command")

BRANCHES = """
    secret_a = Neg(secret_x)
    secret_y = If(secret_c) <
        then_branch = secret_then () => (float[secret_n, 64] secret_t) {
            [secret_product] secret_t = MatMul(secret_a, secret_w) },
        else_branch = secret_else () => (float[secret_n, 64] secret_e) <float secret_k = {4.321}> {
            secret_e = Mul(secret_a, secret_k) }>
"""


def case_of(*arguments, **keywords):
    write_model(*arguments, **keywords)
    return read_case(cli.build_parser().parse_args(["compare", *PRIVATE]))


def test_an_excerpt_gets_the_values_that_the_whole_model_computes():
    x = normal(3)
    with dissect(case_of("a = Neg(x)  b = Abs(a)  c = Exp(b)  y = Add(c, a)", {"x": x})) as whole:
        excerpt = whole.excerpt([1, 2])
        assert op_types(excerpt.model) == ["Abs", "Exp"]
        assert [value.name for value in onnx.load(excerpt.model).graph.output] == ["c"]
        assert list(excerpt.feed) == ["a"]
        np.testing.assert_array_equal(excerpt.feed["a"], -x)


def test_a_sequence_cannot_be_cut():
    body = "s = SplitToSequence(x)  y = ConcatFromSequence<axis = 0>(s)"
    with dissect(case_of(body, {"x": normal(3, 2)})) as whole:
        assert whole.excerpt([1]) is None
        assert op_types(whole.excerpt([0]).model) == ["SplitToSequence"]


def test_bodies_keep_their_outer_values_and_lose_their_secrets():
    weight = normal(64, 64)
    inputs = {"secret_x": normal(2, 64), "secret_c": np.array(True)}
    with dissect(case_of(BRANCHES, inputs, {"secret_w": weight})) as whole:
        excerpt = whole.excerpt([1])
        assert sorted(excerpt.feed) == ["secret_a", "secret_c"]
        repro = anonymise(excerpt, seed=0)
    shared = repro.model.SerializeToString()
    for secret in b"secret", b"weights.bin", weight.tobytes()[:16], np.float32(4.321).tobytes():
        assert secret not in shared
    assert len(list(graphs.all_nodes(repro.model.graph))) == 3
    assert open_cpu_session(shared).run(None, repro.feed)[0].shape == (2, 64)


def test_sizes_survive_and_are_listed():
    body = "s = Concat<axis = 0>(rows, rest)  r = Reshape(x, s)  y = Gather(r, ids)"
    inputs = {"x": normal(35, 3), "rows": i64(21), "ids": i64(3, 20, 7, 11, 19)}
    repro = anonymise(case_of(body, inputs, {"rest": i64(5)}), seed=0)
    assert sorted(value.tolist() for value in repro.unchanged.values()) == [[5], [21]]
    result = open_cpu_session(repro.model.SerializeToString()).run(None, repro.feed)
    assert result[0].shape == (5, 5)


def test_node_names_in_options_are_replaced():
    case = case_of("[first] a = Neg(x)  y = Abs(a)", {"x": normal(2)})
    options = {"exclude_nodes": "first, y,gone", "f32_nodes": "gone", "dump_dir": str(Path.cwd())}
    assert anonymise(case.with_options(options), 0).options == {"exclude_nodes": "Neg_1,Abs_1"}


def test_data_in_attributes_is_refused():
    case = case_of('y = RegexFullMatch<pattern = "secret">(x)', {"x": np.array(["a"])})
    with pytest.raises(ToolError, match="--keep-data"):
        anonymise(case, seed=0)


def test_values_that_came_from_a_common_seed_are_not_drawn_again():
    x = np.random.default_rng(0).standard_normal(500).astype(np.float32)
    assert not anonymise(case_of("y = Neg(x)", {"x": x}), seed=0).unchanged
