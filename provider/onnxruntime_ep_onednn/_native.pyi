from typing import Any

import numpy.typing as npt

VERSION: str
PROVIDER_NAME: str
ONEDNN_VERSION: str

class Processor:
    supported: bool
    vnni: bool
    bf16: bool
    instruction_set: str

class Operand:
    name: str
    types: str
    optional: bool
    many: bool
    role: str

class Attribute:
    name: str
    type: str
    required: bool
    default: int | float | str | None
    words: list[str]

class Signature:
    name: str
    meaning: str
    inputs: list[Operand]
    outputs: list[Operand]
    attributes: list[Attribute]
    elementwise: bool
    fused: bool
    takes_epilogue: bool

class Executable:
    """A Program with its constants packed or copied."""

    def __init__(self, program: object, threads: int, measure: bool) -> None: ...
    @property
    def runs(self) -> int: ...
    def measurements(self) -> list[tuple[str, int, int]]:
        """Each instruction's kernel, and its nanoseconds and flops over all runs."""

def signatures() -> list[Signature]: ...
def verify(program: object) -> None:
    """Raises RuntimeError, naming the node and the fault, if a signature is broken."""

def processor() -> Processor: ...
def physical_cores() -> int: ...
def evaluate(program: object, most_elements: int) -> list[npt.NDArray[Any]] | None:
    """The outputs of a Program with no inputs; None if it is invalid or an output is too large."""

def set_guard_bytes(on: bool) -> None:
    """For tests: put checked guard bytes round each buffer of later plans."""
