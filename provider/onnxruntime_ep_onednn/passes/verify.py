"""Checks that a Program is well formed. Shapes are checked by the planner, which knows them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import MutableMapping

from ..builder import PREDICATES
from ..program import Instruction, Program, Type, Value

WITH_EPILOGUE = frozenset({"attention", "conv", "conv_transpose", "matmul", "norm"})
# The types of the operands after the first.
QUANTISING = {
    "dequantize": [Type.F32, Type.I32],
    "quantize": [Type.F32, Type.I32],
    "requantize": [Type.F32, Type.I32, Type.F32],
    "add_quantized": [Type.U8, Type.F32],
}
PRODUCT_TYPES = (
    (Type.F32, Type.F32, Type.F32),
    (Type.BF16, Type.F32, Type.F32),
    (Type.U8, Type.I8, Type.I32),
)

Scope = MutableMapping[Value, None]


class InvalidProgram(Exception):
    """A fault of ours: a lowering or a pass has built something that cannot be right."""


def verify(program: Program, after: str) -> None:
    defined: dict[Value, None] = dict.fromkeys(program.inputs)
    for position, instruction in enumerate(program.instructions):
        try:
            _check(instruction, defined)
        except InvalidProgram as fault:
            line = program.lines()[position]
            raise InvalidProgram(f"after {after}, {instruction.label}: {fault}: {line}") from None


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise InvalidProgram(fault)


def _check(instruction: Instruction, defined: Scope) -> None:
    for value in instruction.operands:
        _require(value.data is not None or value in defined, "it reads an undefined value")
        _require(
            value.data is None or value.data.dtype == value.type.numpy, "a constant's type is wrong"
        )
    _check_types(instruction)
    if instruction.body:
        _check_all(instruction.body, defined, [])
        _require(
            instruction.body[-1].outputs == instruction.outputs,
            "its fallback makes another value",
        )
    if instruction.inner:
        scores = instruction.attributes.get("scores")
        _check_all(instruction.inner, defined, [scores] if isinstance(scores, Value) else [])
    if instruction.epilogue:
        _require(instruction.kind in WITH_EPILOGUE, "its kind takes no epilogue")
        _check_all(instruction.epilogue, defined, instruction.outputs)
    for member in (*instruction.inner, *instruction.epilogue):
        _require(member.kind == "elementwise", "it holds an instruction that is not elementwise")
    for value in instruction.results:
        _require(value.data is None and value not in defined, "it defines a value a second time")
        defined[value] = None


def _check_all(instructions: list[Instruction], outer: Scope, given: list[Value]) -> None:
    scope = ChainMap(dict.fromkeys(given), outer)
    for instruction in instructions:
        _check(instruction, scope)


def _check_types(instruction: Instruction) -> None:
    op, types = instruction.op, [value.type for value in instruction.operands]
    result = instruction.outputs[0].type if instruction.outputs else None
    if op in QUANTISING:
        holds = types[1:] == QUANTISING[op]
    elif op == "where":
        holds = types == [Type.BOOL, result, result]
    elif op in ("matmul", "conv", "conv_transpose"):
        holds = (*types[:2], result) in PRODUCT_TYPES
    elif instruction.kind in ("elementwise", "concat") and op != "cast":
        holds = len(set(types)) == 1 and result is (Type.BOOL if op in PREDICATES else types[0])
    elif op in ("attention", "norm", "softmax"):
        holds = {*types, result} == {Type.F32}
    else:
        holds = True
    _require(holds, "its types do not go together")
