"""What the plugin interface leaves to ONNX Runtime's Python layer."""

from __future__ import annotations

import functools
import inspect
import sys
from contextlib import suppress
from typing import Any

CPU = "CPUExecutionProvider"


def session_options() -> Any:
    """The SessionOptions of the session being created, or None.

    A plugin is shown neither the size of the pool, the arena setting nor the level of
    optimisation, but the frame that creates the session is on the stack.
    """
    return getattr(_session_being_created(), "_sess_options", None)


def forbid_retry() -> None:
    """The extension calls this when creation is interrupted.

    ONNX Runtime would swallow a ValueError or a RuntimeError, and start again on the CPU provider.
    """
    if (session := _session_being_created()) is not None:
        session.disable_fallback()


def _session_being_created() -> Any:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "_create_inference_session":
        frame = frame.f_back
    return frame.f_locals.get("self") if frame else None


@functools.cache
def name_cpu_provider_after(name: str) -> None:
    """Complete each list of providers that has ours with the CPU provider.

    ONNX Runtime adds it anyway, but then prints a warning if it takes any node, and here falling
    back is the normal course. Lists without our provider are left as they are.
    """
    layer: Any = sys.modules.get("onnxruntime.capi.onnxruntime_inference_collection")
    normalize: Any = getattr(layer, "check_and_normalize_provider_args", None)
    if normalize is None:  # it is private, and all that we lose is the silence
        return

    @functools.wraps(normalize)
    def completed(*arguments: Any, **named: Any) -> tuple[list[str], list[dict[str, str]]]:
        providers, options = normalize(*arguments, **named)
        if name in providers and CPU not in providers and not _forbids_fallback():
            return [*providers, CPU], [*options, {}]
        return providers, options

    layer.check_and_normalize_provider_args = completed


def _forbids_fallback() -> bool:
    if options := session_options():
        with suppress(RuntimeError):  # the entry is not set
            return bool(options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1")
    return False


def session_facts() -> tuple[int, bool, bool]:
    """The pool's size or 0, whether there is an arena, and whether the CPU provider would fuse."""
    basic = 1  # ORT_ENABLE_BASIC
    if (options := session_options()) is None:
        return 0, True, True
    is_extended = int(options.graph_optimization_level) > basic
    return options.intra_op_num_threads, options.enable_cpu_mem_arena, is_extended
