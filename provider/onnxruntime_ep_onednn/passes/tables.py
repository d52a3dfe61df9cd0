"""Converts the rows that are gathered from a table, and not the whole of it."""

from __future__ import annotations

from ..program import Instruction, Program, Value, constant
from .rewrite import Rewriter, Settings, Uses, rewrite

GATHERS = ("gather", "gather_elements", "gather_nd")


def gather_before_converting(program: Program, settings: Settings) -> Program:
    return rewrite(program, _gather_first)


def _gather_first(b: Rewriter, uses: Uses, gather: Instruction) -> Value | None:
    conversion = (
        uses.made_by(gather.inputs[0], "cast", "dequantize") if gather.kind in GATHERS else None
    )
    if conversion is None or not _is_only_gathered(uses, conversion.outputs[0]):
        return None
    table, *parameters = conversion.operands
    if uses.made_by(table, "unpack"):  # a later pass reads its codes as they are
        return None
    gathered = [_for_gathered_rows(b, gather, table, value) for value in parameters]
    if not all(gathered):
        return None
    b.absorb(gather, conversion)
    rows = b.emit(gather.kind, table, gather.operands[1], **gather.attributes)
    return b.elementwise(
        conversion.kind,
        conversion.outputs[0].type,
        rows,
        *filter(None, gathered),
        **conversion.attributes,
    )


def _is_only_gathered(uses: Uses, value: Value) -> bool:
    return all(one.kind in GATHERS and one.inputs[1] is not value for one in uses.readers[value])


def _for_gathered_rows(
    b: Rewriter, gather: Instruction, table: Value, parameter: Value
) -> Value | None:
    """A scale or a zero point of the table, as it applies to the rows; None if that is unclear."""
    if parameter.data is None:
        return None
    if parameter.data.size == 1:
        return constant(parameter.data.reshape(()))
    if table.data is None or gather.kind != "gather" or gather.attributes["axis"] != 0:
        return None
    if parameter.data.ndim < table.data.ndim:
        return parameter
    is_per_row = parameter.data.ndim == table.data.ndim and len(parameter.data) == len(table.data)
    return b.gather(parameter, gather.operands[1]) if is_per_row else None
