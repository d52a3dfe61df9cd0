"""A function from one 8-bit tensor to another becomes a table of its 256 results."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from .. import _native
from ..ops.registry import BYTES
from ..program import Instruction, Program, Type, Value, constant, scalar_for
from .rewrite import Rewriter, Uses

# Bounds the search from each result, so that the pass stays linear.
LONGEST_RUN = 32

EVERY_BYTE = np.arange(256, dtype=np.uint8)


def tabulate(b: Rewriter, uses: Uses, last: Instruction) -> Value | None:
    """Elementwise instructions that go through floats, from bytes to bytes."""
    if not last.is_elementwise or last.outputs[0].type not in BYTES:
        return None
    reached = _run_from(uses, last, lambda value: value.type in BYTES)
    source = reached and _common_source(uses, reached[1])
    found = source and _run_from(uses, last, lambda value: value is source)
    if not (source and found) or all(one.outputs[0].type is not Type.F32 for one in found[0]):
        return None
    return _look_up(b, source, found[0])


def compose(b: Rewriter, uses: Uses, last: Instruction) -> Value | None:
    first = uses.made_once(last.inputs[0], "look_up") if last.kind == "look_up" else None
    return _look_up(b, first.operands[0], [first, last]) if first else None


def _run_from(
    uses: Uses, last: Instruction, is_start: Callable[[Value], bool]
) -> tuple[list[Instruction], list[Value]] | None:
    """The elementwise instructions that lead to `last`, in order, and the values they start at."""
    run: list[Instruction] = []
    starts: list[Value] = []
    seen: set[Value] = set()

    def visit(instruction: Instruction) -> bool:
        for value in instruction.operands:
            if value in seen or value.scalar is not None:
                continue
            seen.add(value)
            if value.data is None and is_start(value):
                starts.append(value)
                continue
            maker = uses.producers.get(value)
            if not (maker and maker.is_elementwise and len(seen) < LONGEST_RUN and visit(maker)):
                return False
        run.append(instruction)
        return True

    return (run, starts) if visit(last) and starts else None


def _lineage(uses: Uses, value: Value) -> list[Value]:
    """The value, the one that it was looked up from, and so on."""
    found = [value]
    while len(found) < LONGEST_RUN and (maker := uses.made_by(found[-1], "look_up")):
        found.append(maker.operands[0])
    return found


def _common_source(uses: Uses, values: Iterable[Value]) -> Value | None:
    first, *others = (_lineage(uses, value) for value in values)
    return next((value for value in first if all(value in other for other in others)), None)


def _look_up(b: Rewriter, source: Value, run: list[Instruction]) -> Value | None:
    constants = {v: v.data for one in run for v in one.operands if v.data is not None}
    if any(scalar_for(value, source) is None for value in constants):
        return None
    inputs = EVERY_BYTE.view(source.type.numpy)
    samples = {value: constant(data.reshape(()), value.type) for value, data in constants.items()}
    samples[source] = constant(inputs)
    sampled = [
        replace(one, inputs=[samples.get(value, value) for value in one.operands]) for one in run
    ]
    (result,) = run[-1].outputs
    output = Instruction("output", [result], [], {"index": 0})
    # None if some byte raises, which the run may never meet.
    if (results := _native.evaluate(Program([], [*sampled, output]), inputs.size)) is None:
        return None
    if result.type is source.type and np.array_equal(results[0], inputs):
        return source
    b.absorb(*run)
    return b.elementwise("look_up", result.type, source, table=results[0].tolist())
