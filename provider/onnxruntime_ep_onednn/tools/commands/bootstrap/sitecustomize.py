"""Makes the provider the default in every Python process under `onednn-ep run`.

The command puts this folder on PYTHONPATH, so Python imports this file as it starts, in workers
too. The provider is registered only once the program imports ONNX Runtime: other processes pay
nothing, and a program can still set environment variables before that import.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

# The provider imports ONNX Runtime, and cannot be registered while it is half imported itself.
RUNTIME = frozenset({"onnxruntime", "onnxruntime_ep_onednn"})
GENAI = frozenset({"onnxruntime_genai"})


class ImportWatcher:
    """Lets the other finders find a watched package, and registers the provider once it loads."""

    def __init__(self, watched: frozenset[str]) -> None:
        self._watched = watched

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._watched:
            return None
        for finder in sys.meta_path:
            if finder is not self and (spec := finder.find_spec(name, path, target)):
                self._register_after(spec)
                return spec
        return None

    def _register_after(self, spec: ModuleSpec) -> None:
        if spec.loader is None:  # a bare folder of that name
            return
        load = spec.loader.exec_module

        def load_and_register(module: ModuleType) -> None:
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
            load(module)
            register()

        spec.loader.exec_module = load_and_register  # type: ignore[method-assign]


def register() -> None:
    try:
        import onnxruntime_ep_onednn
    except ImportError as error:  # the program started a Python from another environment
        print(f"onednn-ep: {sys.executable} runs without the provider: {error}", file=sys.stderr)
    else:
        onnxruntime_ep_onednn.register(legacy_name=True, default=True)


def run_hidden_sitecustomize() -> None:
    """Step off the path, and run the environment's own file of this name, if it has one."""
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    spec = PathFinder.find_spec(__name__)
    if spec and spec.loader:
        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


sys.meta_path[:0] = ImportWatcher(RUNTIME), ImportWatcher(GENAI)
run_hidden_sitecustomize()
