"""Makes the provider the default of onnxruntime-genai, which has its own copy of ONNX Runtime.

A Config does not tell which providers it names, so the calls that name them are followed.
"""

import functools
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary


@functools.cache
def install(genai: Any, name: str, library: str) -> None:
    """From now on, a model that names no other provider than the CPU's gets ours."""
    _register(genai, name, library)
    asked = _follow_providers(genai.Config)
    create = genai.Model.__init__

    def create_adapted(model: Any, source: Any) -> None:
        config = genai.Config(source) if isinstance(source, str) else source
        if isinstance(config, genai.Config) and config in asked and asked[config] <= {"cpu"}:
            config.clear_providers()
            config.append_provider(name)
        create(model, config)

    genai.Model.__init__ = create_adapted


def _register(genai: Any, name: str, library: str) -> None:
    """Whether or not the program does so too, before or after."""
    register = genai.register_execution_provider_library

    def register_once(given: str, path: str) -> None:
        try:
            register(given, path)
        except RuntimeError as error:
            if given != name or "already registered" not in str(error):
                raise

    register_once(name, library)
    genai.register_execution_provider_library = register_once


def _follow_providers(config_type: Any) -> WeakKeyDictionary[Any, set[str]]:
    """The providers that each Config names from now on, in lower case."""
    asked: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()

    def after(method: str, note: Callable[..., set[str]]) -> None:
        original = getattr(config_type, method)

        def noting(config: Any, *arguments: Any) -> None:
            original(config, *arguments)
            with suppress(KeyError, OSError, ValueError):  # what we cannot read, we leave alone
                asked[config] = note(config, *arguments)

        setattr(config_type, method, noting)

    def read(folder: str) -> set[str]:
        return _providers_in((Path(folder) / "genai_config.json").read_bytes())

    after("__init__", lambda _, folder: read(folder))
    after("clear_providers", lambda _: set())
    after("append_provider", lambda config, provider: asked[config] | {provider.lower()})
    after("overlay", lambda config, text: asked[config] | _providers_in(text))
    return asked


def _providers_in(text: str | bytes) -> set[str]:
    def walk(node: Any) -> Iterator[str]:
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            if key == "provider_options":
                yield from (provider.lower() for entry in value for provider in entry)
            elif isinstance(value, dict | list):
                yield from walk(value)

    return set(walk(json.loads(text)))
