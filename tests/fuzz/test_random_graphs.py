import hypothesis
import numpy as np
import pytest

from tests import support
from tests.fuzz.case import build_case, recipes
from tests.fuzz.check import check
from tests.fuzz.rules import RULES

SEEDED = hypothesis.settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)


def check_recipe(recipe):
    case = build_case(recipe)
    try:
        check(case)
    except Exception:
        hypothesis.note(str(case))
        raise


@hypothesis.settings(SEEDED, max_examples=400)
@hypothesis.given(recipes())
def test_mixed_graphs(recipe):
    check_recipe(recipe)


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_alone(rule):
    test = hypothesis.given(recipes([rule], most_steps=2))(check_recipe)
    hypothesis.settings(SEEDED, max_examples=15)(test)()


@pytest.mark.parametrize(
    ("rule", "kind", "kernel", "least_nodes"),
    [
        ("chain_from_a_comparison", "chain", "", 3),
        ("linear", "matmul", "", 3),
        ("wide_layers", "matmul", "streamed", 1),
        ("layer_norm", "norm", "", 7),
        ("rms_norm", "norm", "", 5),
        ("attention", "attention", "", 3),
        ("winograd_convolution", "conv", "winograd", 2),
        ("pointwise_then_depthwise", "conv", "depthwise", 2),
        ("qdq_network", "conv", "", 3),
        ("dynamic_quantization", "matmul", "", 3),
    ],
)
def test_the_rules_reach_the_fusions_and_kernels(rule, kind, kernel, least_nodes):
    cases = (build_case((seed, [(rule, seed)])) for seed in range(50))
    assert any(
        found["kind"] == kind and kernel in found["kernel"] and len(found["nodes"]) >= least_nodes
        for case in cases
        for found in support.instructions(case.model, case.feeds, optimise=False)
    )


@pytest.mark.parametrize("rule", ["linear", "convolution", "attention", "layer_norm", "softmax"])
def test_a_result_that_is_one_percent_off_is_no_rounding_error(rule, monkeypatch):
    run = support.run
    monkeypatch.setattr(support, "run", lambda *given: [y * np.float32(1.01) for y in run(*given)])
    case = build_case((0, [(rule, 3)]))
    case.options["precision"] = "f32"
    with pytest.raises(AssertionError, match="is off by"):
        check(case)


def test_the_command_prints_its_count(tmp_path):
    code = """
        import runpy, sys
        sys.argv[1:] = ["--graphs", "20", "--seed", "1"]
        runpy.run_module("tests.fuzz", run_name="__main__")
    """
    assert "20 graphs, no fault" in support.run_script(code, tmp_path).stdout
