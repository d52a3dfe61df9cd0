from typing import Any

import numpy.typing as npt

VERSION: str
PROVIDER_NAME: str
ONEDNN_VERSION: str

class Processor:
    supported: bool
    vnni: bool
    bf16: bool
    amx: bool
    l2_bytes: int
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

    @property
    def runs(self) -> int: ...
    def measurements(self) -> list[tuple[str, int, int, int]]:
        """Each instruction's kernel, and over all runs its nanoseconds, its flops, and the
        nanoseconds that are left if each step's are divided by the threads that it could use."""

def signatures() -> list[Signature]: ...
def verify(program: object) -> None:
    """Raises RuntimeError, naming the node and the fault, if a signature is broken."""

def processor() -> Processor: ...
def physical_cores() -> int: ...
def evaluate(program: object, most_elements: int) -> list[npt.NDArray[Any]] | None:
    """The outputs of a Program with no inputs; None if it is invalid or an output is too large."""

def load(programs: list[Any], *, threads: int, winograd: bool, measure: bool) -> list[Executable]:
    """Verifies the Programs of one graph, and packs their weights."""

# For the tests and the benchmark.

def enable_self_checks() -> None:
    """Put checked guard bytes round each buffer, and refuse oneDNN's reference kernels."""

def planned_instructions() -> int: ...
def force_kernel(name: str) -> None:
    """In Programs loaded from now on, that kernel runs every product that it accepts."""

def imagine_threads(count: int) -> None:
    """Programs loaded from now on are planned for so many threads, and run on one. 0 undoes it."""

def imagine_cache(bytes: int) -> None:
    """The same for the size of the second-level cache."""

def imagined_processor(
    *, avx512: bool = ..., vnni: bool = ..., bf16: bool = ..., amx: bool = ..., l2_bytes: int = ...
) -> Processor: ...
def describe_product(
    processor: Processor,
    *,
    threads: int,
    type: int,
    batches: int,
    rows: int,
    depth: int,
    columns: int,
) -> dict[str, Any]: ...
