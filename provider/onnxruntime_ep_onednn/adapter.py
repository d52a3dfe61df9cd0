"""Adapts ONNX Runtime's Python layer for programs that do not name this provider.

ONNX Runtime keeps the built-in provider's name for itself and has no setting for a default
provider, so both are done by rewriting the list of providers on its way in. Nothing is touched
until `install` is called.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnxruntime as ort

from .host import CPU

LEGACY_NAME = "DnnlExecutionProvider"
# The stock wheel lists Azure's provider first. It only calls remote models, and takes no nodes.
CPU_PROVIDERS = ("AzureExecutionProvider", CPU)

Providers = dict[str, dict[str, str]]  # the options of each provider, in order of precedence


@dataclass
class _Adapter:
    name: str
    list_providers: Callable[[], list[str]]  # ONNX Runtime's own
    legacy_name: bool = False
    default: bool = False

    def available(self) -> list[str]:
        """The providers, with ours before the CPU's, since many programs take the first."""
        ours = [self.name] * self.default + [LEGACY_NAME] * self.legacy_name
        others = [name for name in self.list_providers() if name not in ours]
        place = min(others.index(name) for name in CPU_PROVIDERS if name in others)
        return others[:place] + ours + others[place:]

    def rewrite(self, asked: Providers, settings: ort.SessionOptions | None) -> Providers:
        providers: Providers = {}
        for name, options in asked.items():
            is_legacy = self.legacy_name and name == LEGACY_NAME
            providers.setdefault(self.name if is_legacy else name, {}).update(options)
        if self.default and self._is_cpu_session(providers, settings):
            return {self.name: {}} | providers
        return providers

    def _is_cpu_session(self, providers: Providers, settings: ort.SessionOptions | None) -> bool:
        if settings is not None:
            if settings.optimized_model_filepath:
                return False  # ONNX Runtime cannot save a graph that a plugin has compiled
            if settings.has_providers() and not providers:
                return False  # the choice was made in the options, where we cannot read it
        # A provider that is asked for and not installed, CUDA most often, leaves a CPU session.
        return providers.keys() & set(self.list_providers()) <= {self.name, *CPU_PROVIDERS}


def install(name: str, *, legacy_name: bool, default: bool) -> None:
    """Turn on what is asked for. What an earlier call turned on stays on."""
    adapter = _installed(name)
    adapter.legacy_name |= legacy_name
    adapter.default |= default


@functools.cache
def _installed(name: str) -> _Adapter:
    adapter = _Adapter(name, ort.get_available_providers)
    _adapt_provider_list(adapter)
    _adapt_sessions(adapter)
    return adapter


def _adapt_provider_list(adapter: _Adapter) -> None:
    """Replace `get_available_providers` in ONNX Runtime, and wherever it was imported by name."""
    for module in list(sys.modules.values()):
        # A static look-up does not wake modules that load lazily.
        found = inspect.getattr_static(module, "get_available_providers", None)
        if found is adapter.list_providers:
            vars(module)["get_available_providers"] = adapter.available


def _adapt_sessions(adapter: _Adapter) -> None:
    """Change the class in place, so that subclasses and earlier imports of it follow."""
    create = ort.InferenceSession._create_inference_session

    def create_adapted(session: Any, providers: Any, options: Any, *rest: Any, **named: Any) -> Any:
        # After a failure ONNX Runtime retries with this very list, which must not bring us back.
        retrying = providers is not None and providers is vars(session).get("_fallback_providers")
        if not retrying and (asked := _read(providers, options)) is not None:
            chosen = adapter.rewrite(asked, session._sess_options)
            providers, options = list(chosen), list(chosen.values())
        return create(session, providers, options, *rest, **named)

    ort.InferenceSession._create_inference_session = create_adapted


def _read(providers: object, options: object) -> Providers | None:
    """The arguments in one form, or None if they are malformed, which ONNX Runtime will report."""
    if providers is None:
        return {}
    if not isinstance(providers, Sequence):
        return None
    entries: list[object]
    if options is None:
        entries = [(entry, {}) if isinstance(entry, str) else entry for entry in providers]
    elif isinstance(options, Sequence) and len(options) == len(providers):
        entries = list(zip(providers, options, strict=True))
    else:
        return None
    asked: Providers = {}
    for entry in entries:
        match entry:
            case tuple((str(name), dict(values))):
                asked.setdefault(name, values)  # ONNX Runtime too ignores a repeated provider
            case _:
                return None
    return asked
