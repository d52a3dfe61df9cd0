import hypothesis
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


def test_the_command_prints_its_count(tmp_path):
    code = """
        import runpy, sys
        sys.argv[1:] = ["--graphs", "20", "--seed", "1"]
        runpy.run_module("tests.fuzz", run_name="__main__")
    """
    assert "20 graphs, no fault" in support.run_script(code, tmp_path).stdout
