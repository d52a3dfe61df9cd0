"""That a profile takes effect. If it did not, the tests under it would pass and show nothing."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs import start
from tests.support import ROOT

AS_PROCESSOR = Path(__file__).with_name("as-processor")
HOST_CANNOT = 77
PRODUCT = """
import numpy as np
from tests.support import assert_matches_numpy, build_model, integers, report
a, w = integers(np.uint8, 300, 128), integers(np.int8, 128, 64)
body, exact = "y = MatMulInteger(a, w)", a.astype(np.int32) @ w
assert_matches_numpy(lambda a: exact, body, {"a": a}, {"w": w})
print(report(build_model(body, {"a": a}, {"w": w}))["processor"]["instruction_set"])
"""


@pytest.mark.parametrize(
    ("profile", "instruction_set"),
    [
        ("cascadelake", "avx512_core_vnni"),
        ("cooperlake", "avx512_core_bf16"),
        ("alderlake", "avx2_vnni"),
        ("sapphirerapids", "avx512_core_amx"),
    ],
)
def test_the_provider_sees_the_profile_and_does_not_saturate(profile, instruction_set, monkeypatch):
    if "asan" in Path("/proc/self/maps").read_text():
        pytest.skip("AddressSanitizer must be the first library to be loaded")
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    probe = subprocess.run([AS_PROCESSOR, profile, "true"], capture_output=True, text=True)
    if probe.returncode == HOST_CANNOT:
        pytest.skip(probe.stderr)
    done = start(AS_PROCESSOR, profile, sys.executable, "-c", PRODUCT, folder=ROOT)
    assert done.stdout.split() == [instruction_set]


def test_the_runner_accounts_for_every_profile_and_fails_with_its_command():
    done = subprocess.run([AS_PROCESSOR.with_name("run"), "false"], capture_output=True, text=True)
    verdicts = [line.split()[1] for line in done.stdout.splitlines() if not line.startswith("==")]
    assert len(verdicts) == 4
    assert set(verdicts) <= {"FAILED", "skipped,"}
    assert done.returncode == ("FAILED" in verdicts)
