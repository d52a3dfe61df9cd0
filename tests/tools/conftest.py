import os
from pathlib import Path

import pytest

from onnxruntime_ep_onednn.tools.cli import main
from tests.tools.support import Done, write_private_model


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs `onednn-ep` in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        try:
            returned = main(arguments)
        except SystemExit as stop:
            returned = stop.code
        done = Done(*capfd.readouterr())
        assert returned == status, done
        return done

    return run


@pytest.fixture
def refusal(command):
    """Runs a command that must fail with one line, and returns that line."""

    def run(*arguments):
        lines = command(*arguments, status=2).err.splitlines()
        (line,) = [line for line in lines if "AddressSanitizer failed to allocate" not in line]
        return line

    return run


@pytest.fixture
def private(command, _data_of_its_own):
    return write_private_model()


@pytest.fixture
def inject(monkeypatch):
    """Breaks the provider in all child processes, in a way that faulty/sitecustomize.py names."""

    def break_provider(fault):
        monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("faulty")), os.pathsep)
        monkeypatch.setenv("INJECTED_FAULT", fault)

    return break_provider
