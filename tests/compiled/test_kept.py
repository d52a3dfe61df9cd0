"""Files that a release has written open in every later one, on every processor.

If one of these fails, mend the code. Nothing in kept/ may change.
"""

import json
import warnings

import numpy as np
import onnx
import pytest

from onnxruntime_ep_onednn import _native, bodies
from tests.compiled.keep import KEPT
from tests.compiled.support import all_instructions, only_lasting_kinds, read_sections
from tests.program.test_portability import LIMITS
from tests.support import assert_close, left_to_cpu, open_session, run, run_script

MODELS = sorted(KEPT.glob("*.onnx"))
KINDS = {kind.name: kind for kind in _native.signatures()}
# Each lasting kind's signature when it first lasted.
PROMISED = json.loads((KEPT / "kinds.json").read_bytes())


def assert_gives_its_results(path):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(another kind of processor|no bf16)")
        session = open_session(path)
    assert left_to_cpu(session) <= {"Det"}
    with np.load(path.with_suffix(".npz")) as saved:
        results = run(session, {value.name: saved[value.name] for value in session.get_inputs()})
        expected = [saved[value.name] for value in session.get_outputs()]
    assert_close(results, expected, 0.02 if "bf16" in path.name else 1e-4)


def assert_all_give_their_results():
    for path in MODELS:
        assert_gives_its_results(path)
        with only_lasting_kinds():
            assert_gives_its_results(path)


@pytest.mark.parametrize("limit", LIMITS)
def test_they_run_under_each_limit_with_and_without_their_fusions(limit, tmp_path):
    code = f"import {__name__} as own; own.assert_all_give_their_results()"
    run_script(code, tmp_path, ONEDNN_MAX_CPU_ISA=limit)


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
@pytest.mark.parametrize("kernel", ["", "dots", "onednn"])
def test_their_weights_can_be_packed_in_other_ways(path, kernel):
    _native.force_kernel(kernel)
    try:
        assert_gives_its_results(path)
    finally:
        _native.force_kernel("")


def stored():
    return [read_sections(path.read_bytes())["programs"] for path in KEPT.glob("*.onednn")]


def test_they_hold_every_kind():
    programs = (program for file in stored() for program in file["programs"])
    found = {one["kind"] for each in programs for one in all_instructions(each["instructions"])}
    assert KINDS.keys() - found == set()


def test_they_hold_every_layout():
    weights = [weight for file in stored() for weight in file["weights"]]
    codings = [weight["coding"] for weight in weights if "coding" in weight]
    shapes = {(one["type"], one["interleave"], one["block"]) for one in weights}
    panels = {(*kind, block) for kind in [("f32", 1), ("bf16", 2), ("i8", 4)] for block in (32, 64)}
    assert shapes >= panels | {("f32", 1, 1), ("f32", 1, 16), ("f32", 1, 5), ("i8", 1, 5)}
    assert {one.get("narrow") for one in weights} == {None, "f16", "bf16"}
    assert {one.get("rounded") for one in weights} == {None, True}
    assert {one["bits"] for one in codings} == {2, 4, 8}
    assert {one["zeros"] for one in codings} == {"shared", "bytes", "floats"}
    assert {one["scale_type"] for one in codings} == {"f32", "f16", "bf16"}


def test_they_hold_no_onnx_but_their_nodes():
    assert {node.op_type for path in MODELS for node in onnx.load(path).graph.node} == {
        "EPContext",
        "Det",
    }


def test_a_kind_lasts_only_if_it_was_promised_to_and_else_has_a_body():
    assert {name for name, kind in KINDS.items() if kind.lasting} == PROMISED.keys()
    assert {
        n for n, kind in KINDS.items() if not (kind.lasting or kind.fused)
    } == bodies.BODIES.keys()


def types_of(operand):
    return operand.types.replace(" or ", ", ").split(", ")


@pytest.mark.parametrize("name", PROMISED)
def test_a_lasting_kind_takes_all_that_it_ever_did(name):
    kind, promised = KINDS[name], PROMISED[name]
    for side in ("inputs", "outputs"):
        operands, count = getattr(kind, side), len(promised[side])
        for now, (types, was_optional) in zip(operands[:count], promised[side], strict=True):
            assert now.types == "any type" or set(types_of(now)) >= set(types)
            assert now.optional or not was_optional
        assert all(added.optional for added in operands[count:])
    attributes = {attribute.name: attribute for attribute in kind.attributes}
    for old, (default, words) in promised["attributes"].items():
        now = attributes.pop(old)
        assert default in (None, now.default) and set(now.words) >= set(words)
    assert not any(added.required for added in attributes.values())
