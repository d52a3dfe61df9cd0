"""PyTorch has a oneDNN of its own, built on OpenMP. Neither copy may bind to the other."""

import sys

import pytest

from tests.programs import PRELUDE, start, write_model

pytestmark = pytest.mark.packaged

USE_PYTORCH = """
import torch
assert torch.backends.mkldnn.is_available()
y = torch.nn.functional.conv2d(torch.ones(2, 16, 32, 32).to_mkldnn(), torch.ones(8, 16, 3, 3))
assert (y.to_dense() == 16 * 3 * 3).all()
"""
USE_PROVIDER = f"""{PRELUDE}
import onnxruntime_ep_onednn
assert providers_of(None, [onnxruntime_ep_onednn.register()]) == [OURS, CPU]
"""


@pytest.mark.parametrize(
    "steps", [(USE_PYTORCH, USE_PROVIDER), (USE_PROVIDER, USE_PYTORCH)], ids=["before", "after"]
)
def test_each_runs_on_its_own_onednn(tmp_path, steps):
    write_model(tmp_path)
    log = start(
        sys.executable, "-c", "".join(steps * 2), folder=tmp_path, ONEDNN_VERBOSE="1"
    ).stdout
    assert "runtime:OpenMP" in log
    assert "runtime:threadpool" in log
