"""The ONNX graph as ONNX Runtime hands it over. The extension builds these by position."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

import numpy.typing as npt

Array = npt.NDArray[Any]
T = TypeVar("T")


@dataclass(slots=True)
class Tensor:
    type: int  # as ONNX numbers them; 0 if the value is not a tensor
    shape: list[int] | None  # -1 for a size that only the run gives
    # A constant's contents. They are ONNX Runtime's, and go when the call that brought them ends.
    # Elements of less than a byte come as a list of bytes.
    data: Array | None = field(default=None, repr=False)
    is_shared: bool = False  # `SessionOptions.add_initializer` has replaced those contents
    is_unreadable: bool = False  # a constant whose contents could not be had


@dataclass(slots=True, eq=False)
class Node:
    index: int
    given_name: str
    op_type: str
    domain: str
    version: int  # the opset in which the op last changed
    inputs: tuple[str, ...]  # "" for an optional one that is left out
    outputs: tuple[str, ...]
    implicit_inputs: tuple[str, ...] = ()  # what the bodies of If, Loop and Scan read from outside
    attributes: dict[str, Any] = field(default_factory=dict, repr=False)
    provider: str = ""  # the one that has taken it already, if any
    attributes_read: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.given_name or next(filter(None, self.outputs), "")

    @overload
    def attribute(self, name: str) -> Any: ...
    @overload
    def attribute(self, name: str, default: T) -> T: ...
    def attribute(self, name: str, default: Any = None) -> Any:
        """An attribute's value. A node with an attribute that was never asked for is declined."""
        self.attributes_read.add(name)
        return self.attributes.get(name, default)

    def wants(self, output: int) -> bool:
        return output < len(self.outputs) and bool(self.outputs[output])


@dataclass(slots=True)
class Graph:
    nodes: list[Node]
    tensors: dict[str, Tensor]
    inputs: tuple[str, ...] = ()  # of a partition, in the order of its arguments
    outputs: tuple[str, ...] = ()
    path: str = ""  # names the body of an If, Loop or Scan; empty for the main graph
    owner: str = ""  # the op type of the node whose body it is
    model_path: str = ""
    ir_version: int = 0
    opsets: dict[str, int] = field(default_factory=dict)
