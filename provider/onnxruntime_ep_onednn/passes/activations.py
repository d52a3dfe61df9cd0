"""Turns activations that exporters spell out back into one op: GELU, Swish and HardSwish."""

from __future__ import annotations

import math

from ..program import Instruction, Program, Type, Value, scalar_for
from .rewrite import Rewriter, Settings, Uses, either_way, rewrite, scaling

# Exporters write the constants with as few as five digits.
TOLERANCE = 1e-5
LONGEST = 12  # instructions, in any of these spellings


def fuse_activations(program: Program, settings: Settings) -> Program:
    return rewrite(program, _fuse)


def fuse_clipped_adds(program: Program, settings: Settings) -> Program:
    return rewrite(program, _add_and_clip)


def _close(number: float | None, wanted: float) -> bool:
    return number is not None and math.isclose(number, wanted, rel_tol=TOLERANCE)


def _is_product(instruction: Instruction) -> bool:
    return instruction.kind == "mul" or scaling(instruction) is not None


class _Match:
    """Walks back from a product, and keeps the instructions that it has passed."""

    def __init__(self, uses: Uses) -> None:
        self.uses = uses
        self.passed: list[Instruction] = []

    def take(self, value: Value, *ops: str) -> Instruction | None:
        if instruction := self.uses.made_once(value, *ops):
            self.passed.append(instruction)
        return instruction

    def factors(self, product: Instruction, stop: Value | None = None) -> tuple[list[Value], float]:
        """A tree of products as its variable factors and one number."""
        found: list[Value] = []
        number, pending = 1.0, [product]
        while pending:
            instruction = pending.pop()
            scaled = scaling(instruction)
            number *= scaled[1] if scaled else 1
            for value in [scaled[0]] if scaled else instruction.operands:
                inner = self.uses.made_once(value, "mul", "div") if value is not stop else None
                is_square = instruction.operands.count(value) > 1
                if inner and _is_product(inner) and not is_square and len(self.passed) < LONGEST:
                    self.passed.append(inner)
                    pending.append(inner)
                else:
                    found.append(value)
        return found, number

    def multiple(self, value: Value, x: Value, power: int = 1) -> float | None:
        """The c in value = c * x ** power."""
        if value is x:
            return 1.0 if power == 1 else None
        product = self.take(value, "mul", "div")
        if product is None or not _is_product(product):
            return None
        factors, number = self.factors(product, stop=x)
        return number if factors == [x] * power else None

    def plus(self, value: Value, number: float) -> Value | None:
        """The y in value = y + number."""
        total = self.take(value, "add")
        pairs = either_way(total) if total else []
        return next((y for y, other in pairs if scalar_for(other, y) == number), None)

    def is_gelu_cubic(self, value: Value, x: Value) -> bool:
        """Whether value = sqrt(2 / pi) * (x + 0.044715 * x ** 3)."""
        product = self.take(value, "mul")
        factors, number = self.factors(product, stop=x) if product else ([], 0)
        others = [factor for factor in factors if factor is not x]
        if len(others) != 1 or len(factors) > 2 or not _close(number, math.sqrt(2 / math.pi)):
            return False
        if len(factors) == 2:  # as x * (1 + 0.044715 * x * x)
            square = self.plus(others[0], 1)
            return square is not None and _close(self.multiple(square, x, 2), 0.044715)
        total = self.take(others[0], "add")
        cubes = [cube for first, cube in either_way(total) if first is x] if total else []
        return bool(cubes) and _close(self.multiple(cubes[0], x, 3), 0.044715)

    def gate(self, gate: Value, x: Value, number: float) -> tuple[str, dict[str, float]] | None:
        """The op that equals number * x * gate."""
        if number == 1 and (sigmoid := self.take(gate, "sigmoid")):
            alpha = self.multiple(sigmoid.operands[0], x)
            return ("swish", {"alpha": alpha}) if alpha else None
        if number == 1 and (hard := self.take(gate, "hard_sigmoid")):
            slope, offset = hard.attributes["alpha"], hard.attributes["beta"]
            return (
                ("hard_swish", {"alpha": slope, "beta": offset}) if hard.operands[0] is x else None
            )
        if _close(number, 1 / 6) and (clip := self.take(gate, "clip")):
            limits = clip.attributes["alpha"], clip.attributes["beta"]
            fits = limits == (0, 6) and self.plus(clip.operands[0], 3) is x
            return ("hard_swish", {"alpha": 1 / 6, "beta": 0.5}) if fits else None
        curve = self.plus(gate, 1) if number == 0.5 else None
        if curve and (erf := self.take(curve, "erf")):
            return (
                ("gelu", {}) if _close(self.multiple(erf.operands[0], x), math.sqrt(0.5)) else None
            )
        if curve and (tanh := self.take(curve, "tanh")):
            return ("gelu_tanh", {}) if self.is_gelu_cubic(tanh.operands[0], x) else None
        return None


def _fuse(b: Rewriter, uses: Uses, last: Instruction) -> Value | None:
    if not _is_product(last) or last.outputs[0].type is not Type.F32:
        return None
    outer = _Match(uses)
    factors, number = outer.factors(last)
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
        match = _Match(uses)
        if found := match.gate(gate, x, number):
            b.absorb(*outer.passed, *match.passed)
            return b.elementwise(found[0], Type.F32, x, **found[1])
    return None


def _add_and_clip(b: Rewriter, uses: Uses, clip: Instruction) -> Value | None:
    """A residual and its Relu as one op. An add of a constant may be a bias, and stays apart."""
    add = uses.made_once(clip.inputs[0], "add") if clip.kind == "clip" else None
    if (
        add is None
        or "keeps_shape" in add.attributes
        or any(v.data is not None for v in add.operands)
    ):
        return None
    b.absorb(add)
    return b.elementwise(
        "add_clip",
        Type.F32,
        *add.operands,
        alpha=clip.attributes["alpha"],
        beta=clip.attributes["beta"],
    )
