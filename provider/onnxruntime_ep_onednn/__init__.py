"""A plugin execution provider that runs ONNX Runtime models on oneDNN."""

from __future__ import annotations

import os
import sys
import threading
from pathlib import Path

from . import _native, host

__all__ = ["__version__", "get_ep_name", "get_ep_names", "get_library_path", "register"]

__version__ = _native.VERSION

_OLDEST_ONNXRUNTIME = (1, 25)
_registering = threading.RLock()  # a signal handler may register, or fork, amid a registration


def _renew_lock() -> None:
    global _registering
    _registering = threading.RLock()


# A fork waits for a registration, so that the child inherits no held lock and no half-made change.
os.register_at_fork(
    before=lambda: _registering.acquire(),
    after_in_parent=lambda: _registering.release(),
    after_in_child=_renew_lock,
)


def register(*, legacy_name: bool = False, default: bool = False) -> str:
    """Make the provider known to ONNX Runtime, and return its name for `providers=[...]`.

    Calling it again is harmless. With `legacy_name`, programs written for the built-in
    "DnnlExecutionProvider" get this provider. With `default`, so does every CPU session that the
    process opens from now on, and each model of onnxruntime-genai if that has been imported.

    Raises RuntimeError on a processor or an ONNX Runtime that is not supported.
    """
    name = get_ep_name()
    with _registering:
        import onnxruntime as ort  # an import holds a lock too

        _require_support(ort.__version__)
        if all(device.ep_name != name for device in ort.get_ep_devices()):
            ort.register_execution_provider_library(name, get_library_path())
        host.name_cpu_provider_after(name)
        if legacy_name or default:
            from . import adapter

            adapter.install(name, legacy_name=legacy_name, default=default)
        if default and (imported := sys.modules.get("onnxruntime_genai")):
            from . import genai

            genai.install(imported, name, get_library_path())
    return name


def _require_support(runtime_version: str) -> None:
    if tuple(map(int, runtime_version.split(".")[:2])) < _OLDEST_ONNXRUNTIME:
        oldest = ".".join(map(str, _OLDEST_ONNXRUNTIME))
        raise RuntimeError(
            f"onnxruntime-ep-onednn needs ONNX Runtime {oldest} or later, not {runtime_version}"
        )
    if not _native.processor().supported:
        raise RuntimeError(
            "onnxruntime-ep-onednn needs a processor with AVX2 and FMA; this one lacks them, "
            "or ONEDNN_MAX_CPU_ISA hides them"
        )


def get_library_path() -> str:
    """The plugin library, for `onnxruntime.register_execution_provider_library`."""
    return str(Path(_native.__file__).with_name("libonnxruntime_ep_onednn.so"))


def get_ep_name() -> str:
    """The provider's name."""
    return _native.PROVIDER_NAME


def get_ep_names() -> list[str]:
    """The names of all the providers in the library: there is one."""
    return [get_ep_name()]
