"""The manual stays true: its snippets run, its links lead somewhere and its tables are current."""

import re

import pytest

from docs import make_instructions, make_operators
from tests.support import ROOT, build_model, normal, report, run_script
from tests.two_partitions import MODEL

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPETS = [
    pytest.param(code, id=f"{page.name}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]
# A snippet that opens a session must have put the model on the provider.
PLACEMENT = "\nassert 'session' not in dir() or session.get_providers()[0].startswith('OneDnn')"


@pytest.mark.parametrize("code", SNIPPETS)
def test_a_snippet_runs(code, tmp_path):
    model = build_model("y = MatMul(x, w)", {"x": normal(2, 4)}, {"w": normal(4, 4)})
    (tmp_path / "model.onnx").write_bytes(model)
    run_script(code + PLACEMENT, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("generator", [make_instructions, make_operators])
def test_a_generated_page_is_current(generator):
    assert generator.PAGE.read_text("utf-8") == generator.page()


def test_every_option_is_documented():
    page = (ROOT / "docs/options.md").read_text("utf-8")
    assert [name for name in report(MODEL)["options"] if f"`{name}`" not in page] == []
