"""The provider's options: from the session's configuration, or else from ORT_DNNL_* variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

CONFIG_PREFIX = "ep.onednnexecutionprovider."
VARIABLE_PREFIX = "ORT_DNNL_"
# A maintainer's public advice for the built-in provider spells it so.
OTHER_SPELLINGS = {"debug_log": ["ORT_ENNL_DEBUG_LOG"]}

ON, OFF = ("1", "true", "on", "yes"), ("0", "false", "off", "no")
SWITCH = "1/0, true/false, on/off or yes/no"


@dataclass(frozen=True, slots=True)
class Options:
    precision: str = "f32"
    f32_nodes: tuple[str, ...] = ()
    claim: str = "auto"
    exclude_ops: tuple[str, ...] = ()
    exclude_nodes: tuple[str, ...] = ()
    enable_fusion: bool = True
    winograd: bool = True
    num_of_threads: int = 0
    use_arena: bool = True
    debug_log: bool = False
    dump_subgraphs: str = "0"  # or "1" or "inputs"
    dump_dir: str = "."
    report_dir: str = ""


# Each parser raises ValueError with what it would have accepted.


def _keyword(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError("one of " + ", ".join(choices))
        return text.lower()

    return parse


def _switch(text: str) -> bool:
    if text.lower() not in ON + OFF:
        raise ValueError(SWITCH)
    return text.lower() in ON


def _dumps(text: str) -> str:
    if text.lower() not in (*ON, *OFF, "inputs"):
        raise ValueError(f"inputs, {SWITCH}")
    return "inputs" if text.lower() == "inputs" else str(int(_switch(text)))


def _count(text: str) -> int:
    digits = text.removeprefix("+")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 10):
        raise ValueError("a whole number from 0, which means all, to 999999999")
    return int(digits)


def _names(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


PARSERS: dict[str, Callable[[str], Any]] = {
    "precision": _keyword("f32", "bf16", "emulated_bf16"),
    "f32_nodes": _names,
    "claim": _keyword("auto", "all"),
    "exclude_ops": _names,
    "exclude_nodes": _names,
    "enable_fusion": _switch,
    "winograd": _switch,
    "num_of_threads": _count,
    "use_arena": _switch,
    "debug_log": _switch,
    "dump_subgraphs": _dumps,
    "dump_dir": str,
    "report_dir": str,
}


def read_options(
    configuration: Mapping[str, str], environment: Mapping[str, str], **defaults: Any
) -> Options:
    """Raises ValueError, naming the cause, for an unknown option or a bad value."""
    given: dict[str, tuple[str, str]] = {}  # by option: where it was set, and to what
    for name in PARSERS:
        for variable in (*OTHER_SPELLINGS.get(name, ()), VARIABLE_PREFIX + name.upper()):
            if text := environment.get(variable, "").strip():
                given[name] = variable, text
    for key, text in configuration.items():
        if key.lower().startswith(CONFIG_PREFIX):
            name = _known_name(key[len(CONFIG_PREFIX) :])
            given[name] = f"option {name}", text.strip()

    values = dict(defaults)
    for name, (source, text) in given.items():
        try:
            values[name] = PARSERS[name](text)
        except ValueError as accepted:
            raise ValueError(f"{source} cannot be {text!r}: it takes {accepted}") from None
    return Options(**values)


def _known_name(key: str) -> str:
    name = key.strip().lower()
    if name in PARSERS:
        return name
    import difflib  # which takes milliseconds

    hint = "".join(f" Did you mean {n}?" for n in difflib.get_close_matches(name, PARSERS, 1))
    raise ValueError(f"there is no option {key!r}.{hint} The options are {', '.join(PARSERS)}")
