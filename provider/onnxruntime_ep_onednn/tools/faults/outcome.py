"""What came of running a model on both providers."""

import json
import re
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path

from onnxruntime_ep_onednn.tools.faults.difference import Difference, worst
from onnxruntime_ep_onednn.tools.terminal import counted


class Kind(StrEnum):
    SAME = "same"
    WRONG = "wrong result"
    ERROR = "error"
    CRASH = "crash"
    HANG = "hang"
    NO_REFERENCE = "no reference"  # the CPU provider failed, so there is nothing to compare with


@dataclass(frozen=True)
class Layers:
    """How a rounded model's layers compare, when both providers give each the same inputs."""

    count: int
    rms_tolerance: float
    worst: Difference  # the first that differs, if any does
    nodes: list[str]  # of that layer
    op_types: list[str]


@dataclass(frozen=True)
class Outcome:
    kind: Kind
    message: str = ""
    outputs: list[Difference] = field(default_factory=list)
    log: str = ""
    layers: Layers | None = None

    @property
    def wrong_layer(self) -> Layers | None:
        return self.layers if self.layers and self.layers.worst.differs else None

    def __str__(self) -> str:
        if self.kind is Kind.WRONG:
            output = self.wrong_layer.worst if self.wrong_layer else worst(self.outputs)
            return f"{self.kind} in '{output.name}': {output}"
        return f"{self.kind}: {self.message}"

    def verdict(self, tolerance: float) -> str:
        """A sentence without its full stop."""
        if self.kind not in (Kind.SAME, Kind.WRONG):
            return f"Only the CPU provider runs this. On oneDNN, {self}"
        if self.wrong_layer:
            return "The providers differ in a layer, though both give it the same inputs"
        if self.kind is Kind.WRONG:
            return f"The providers differ by more than {tolerance:g}"
        if self.layers:
            return f"The providers agree but for rounding, in {counted(self.layers.count, 'layer')}"
        return f"The providers agree within {tolerance:g}"

    def repeats(self, fault: "Outcome") -> bool:
        """Whether this is the same fault, though in a model with other names and sizes."""
        if self.kind is not fault.kind:
            return False
        if self.kind is not Kind.ERROR:
            return True
        # The first message may go on to name the dumps, which later trials do not write.
        return _wording(fault.message).startswith(_wording(self.message))

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)), encoding="ascii")

    @classmethod
    def load(cls, path: Path) -> "Outcome":
        saved = json.loads(path.read_bytes())
        outputs = [Difference(**output) for output in saved["outputs"]]
        return cls(Kind(saved["kind"]), saved["message"], outputs)


def _wording(message: str) -> str:
    """A message without its partition, quoted names, shapes, numbers and paths."""
    return re.sub(r"OneDnn_\w+|'[^']*'|\[[^]]*\]|\S*/\S*|[-\d]+", "", message)
