"""Every test runs with the provider's own checks on, in an environment that sets no option."""

import os
import zlib

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("tests.support")

from tests import support  # noqa: E402 (must follow the two lines above)


def pytest_collectstart():
    """A module draws the same random data whichever modules were collected before it."""
    support.reseed(0)


@pytest.fixture(scope="session", autouse=True)
def _self_checks():
    support.enable_self_checks()


@pytest.fixture(autouse=True)
def _no_options_from_the_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ORT_DNNL_", "ORT_ENNL_")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _data_of_its_own(request):
    """A test draws the same random data whichever tests ran before it."""
    support.reseed(zlib.crc32(request.node.nodeid.encode()))


@pytest.fixture
def alone(tmp_path):
    """Calls a function of a test file in a fresh process, and returns the number that it gives."""

    def call(function, *arguments):
        code = f"import {function.__module__} as own; print(own.{function.__name__}(*{arguments}))"
        return float(support.run_script(code, tmp_path).stdout)

    return call
