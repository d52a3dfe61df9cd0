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
    lasting: bool
    takes_epilogue: bool

def signatures() -> list[Signature]: ...
def verify(program: object) -> None:
    """Raises RuntimeError, naming the node and the fault, if a signature is broken."""

def processor() -> Processor: ...
def evaluate(program: object, most_elements: int) -> list[npt.NDArray[Any]] | None:
    """The outputs of a Program with no inputs; None if it is invalid or an output is too large."""

def serve_host(socket: int) -> None:
    """Lowers models for a host that is not Python, until that closes the socket."""

# For the tests and the benchmark.

def enable_self_checks() -> None:
    """Put checked guard bytes round each buffer, and refuse oneDNN's reference kernels."""

def planned_instructions() -> int: ...
def avoid_masks(on: bool) -> None:
    """For tests: later plans leave small planes to the other kernels."""

def force_kernel(name: str) -> None:
    """In Programs loaded from now on, that kernel runs every product that it accepts."""

def know_only_lasting_kinds(on: bool) -> None:
    """Files that are opened from now on run the body of every other kind in its place."""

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
