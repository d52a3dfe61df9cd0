"""What came of running a model on both providers."""

import json
import re
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path

from onnxruntime_ep_onednn.tools.faults.difference import Difference, worst


class Kind(StrEnum):
    SAME = "same"
    WRONG = "wrong result"
    ERROR = "error"
    CRASH = "crash"
    HANG = "hang"
    NO_REFERENCE = "no reference"  # the CPU provider failed, so there is nothing to compare with


@dataclass(frozen=True)
class Outcome:
    kind: Kind
    message: str = ""
    outputs: list[Difference] = field(default_factory=list)
    log: str = ""

    def __str__(self) -> str:
        if self.kind is Kind.WRONG:
            output = worst(self.outputs)
            return f"{self.kind} in '{output.name}': {output}"
        return f"{self.kind}: {self.message}"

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
