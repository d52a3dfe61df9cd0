"""The direction of includes in csrc/, as import-linter keeps that of imports in provider/."""

import re

import pytest

from tests.support import ROOT

# Each may include those after it, but simd/ knows nothing of plans and Programs.
LAYERS = ["python", "plugin", "kernels", "simd", "plan", "program", "base"]
CONFINED = {"pybind11": "python", "Python": "python", "onnxruntime": "plugin"}


@pytest.mark.parametrize("layer", LAYERS)
def test_includes_point_one_way(layer):
    barred = LAYERS[: LAYERS.index(layer)]
    barred += ["plan", "program"] if layer == "simd" else []
    barred += [library for library, home in CONFINED.items() if home != layer]
    for path in (ROOT / "csrc" / layer).rglob("*.*"):
        included = re.findall(r'#include ["<]([^\W_]+)', path.read_text(encoding="utf-8"))
        assert not set(included) & set(barred), path


def test_every_folder_is_a_layer():
    assert {path.name for path in (ROOT / "csrc").iterdir()} == set(LAYERS)
