"""Gives products bf16 operands."""

from __future__ import annotations

from ..builder import Builder
from ..program import WITH_EPILOGUE, Instruction, Program, Type, Value
from .rewrite import Settings, Uses

PRODUCTS = frozenset({"conv", "conv_transpose", "matmul"})
VIEWS = frozenset({"flatten", "reshape", "reshape_rows", "squeeze", "transpose", "unsqueeze"})


def mark_precision(program: Program, settings: Settings) -> Program:
    """A marked product rounds whatever operand does not arrive in bf16."""
    kept = set(settings.f32_nodes)
    for instruction in program.instructions if settings.precision != "f32" else ():
        is_float_product = instruction.kind in PRODUCTS and instruction.operands[1].type is Type.F32
        if is_float_product and instruction.origins[0].name not in kept:
            instruction.attributes["precision"] = settings.precision
    return program


def _takes_bf16(reader: Instruction, value: Value) -> bool:
    # A grouped convolution may be depthwise, which has no bf16 kernel.
    return (
        reader.kind in PRODUCTS
        and "precision" in reader.attributes
        and reader.attributes.get("group", 1) == 1
        and reader.inputs[1] is not value
    )


def narrow_activations(program: Program, settings: Settings) -> Program:
    """Store a value in bf16 where only such products read it, so no result changes.

    The cast follows its producer at once, which then takes it into its epilogue.
    """
    if settings.precision == "f32":
        return program
    uses = Uses.of(program)
    narrow: set[Value] = set()
    for instruction in reversed(program.instructions):
        value = instruction.outputs[0] if instruction.outputs else None
        if (
            value
            and value.type is Type.F32
            and all(
                _takes_bf16(reader, value) or (reader.kind in VIEWS and reader.outputs[0] in narrow)
                for reader in uses.readers[value]
            )
        ):
            narrow.add(value)

    b = Builder()
    for instruction in program.instructions:
        b.instructions.append(instruction)
        value = instruction.outputs[0] if instruction.outputs else None
        if value is None or value not in narrow:
            continue
        if instruction.kind in VIEWS:
            value.type = instruction.operands[0].type
        elif instruction.kind in WITH_EPILOGUE or instruction.is_elementwise:
            b.origins = instruction.origins
            rounded = b.elementwise("cast", Type.BF16, value, precision=settings.precision)
            rounded.name = value.name
            for reader in uses.readers[value]:
                reader.inputs[0] = rounded
    return Program(program.inputs, b.instructions)
