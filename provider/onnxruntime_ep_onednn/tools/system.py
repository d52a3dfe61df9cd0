"""The versions and the processor, as `info` and a bug report give them."""

import platform
import re
from importlib import metadata
from pathlib import Path

import numpy as np
import onnxruntime as ort

from onnxruntime_ep_onednn.tools.cases.sessions import probe

LABELS = {
    "version": "onnxruntime-ep-onednn",
    "onednn": "oneDNN",
    "onnxruntime": "ONNX Runtime",
    "onnx": "onnx",
    "numpy": "NumPy",
    "python": "Python",
    "system": "system",
    "processor": "processor",
    "instruction_set": "instruction set",
    "bf16": "bf16",
    "vnni": "VNNI",
}


def facts() -> dict[str, object]:
    report = probe({})
    return {
        "version": report["version"],
        "onednn": report["onednn"],
        "onnxruntime": ort.__version__,
        "onnx": metadata.version("onnx"),
        "numpy": np.__version__,
        "python": platform.python_version(),
        "system": " ".join([platform.system(), platform.machine(), *platform.libc_ver()]),
        "processor": _processor_name(),
        **report["processor"],
    }


def labelled_facts() -> list[tuple[str, str]]:
    found = facts()
    return [(label, _in_words(found[key])) for key, label in LABELS.items()]


def _in_words(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return str(value)


def _processor_name() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text(encoding="utf-8"))
    return name[1] if name else "unknown"
