"""The direction of includes in csrc/, as import-linter keeps that of imports in provider/."""

import re

import pytest

from tests.support import ROOT

LAYERS = ["python", "plugin", "kernels", "simd", "runtime"]  # each may include those after it
CONFINED = {"pybind11": "python", "Python": "python", "onnxruntime": "plugin"}


@pytest.mark.parametrize("layer", LAYERS)
def test_includes_point_one_way(layer):
    barred = LAYERS[: LAYERS.index(layer)]
    barred += [library for library, home in CONFINED.items() if home != layer]
    for path in (ROOT / "csrc" / layer).iterdir():
        included = re.findall(r'#include ["<]([^\W_]+)', path.read_text(encoding="utf-8"))
        assert not set(included) & set(barred), path
