"""Finds attention over a cache that grows by Concat, so that its length stays out of the plan."""

from __future__ import annotations

from typing import NamedTuple

from ..program import Instruction, Program, Type, Value, origins_of
from .rewrite import Rewriter, Settings, Uses, rewrite
from .simplify import simplify
from .sizes import Size, Sizes

SWAP_LAST = (0, 1, 3, 2)


def name_cache_views(program: Program, settings: Settings) -> Program:
    """What exporters do to a cache by way of its shape becomes instructions that need none."""
    rewritten = rewrite(program, _repeat_heads, _crop_mask, _crop_last)
    return program if rewritten is program else simplify(rewritten, settings)


def _repeat_heads(b: Rewriter, uses: Uses, reshape: Instruction) -> Value | None:
    expand = uses.made_by(reshape.inputs[0], "expand") if reshape.kind == "reshape" else None
    unsqueeze = expand and uses.made_by(expand.operands[0], "unsqueeze")
    if not (expand and unsqueeze) or not _joining(uses, x := unsqueeze.operands[0]):
        return None
    sizes = Sizes(uses, x)
    batch, heads, length, size = (Size(x, axis) for axis in range(4))
    match sizes.entries(unsqueeze.inputs[1]), sizes.entries(expand.inputs[1]):
        case [2], [*outer, int(times), rows, columns] if times > 0:
            repeated = [batch, heads._replace(times=times), length, size]
            keeps_sizes = [*outer, rows, columns] == [batch, heads, length, size]
            if keeps_sizes and sizes.entries(reshape.inputs[1]) == repeated:
                b.absorb(reshape, expand, unsqueeze)
                return b.emit("repeat_heads", x, rank=4, times=times)
    return None


def _joining(uses: Uses, value: Value) -> Instruction | None:
    """The concat that makes the value of a past and some new rows."""
    concat = uses.made_by(value, "concat")
    if concat is None or len(concat.operands) != 2 or value.type is not Type.F32:
        return None
    return concat if concat.attributes["axis"] in (2, -2) else None


def _crop_mask(b: Rewriter, uses: Uses, cut: Instruction) -> Value | None:
    if cut.kind != "slice" or len(cut.operands) < 4:
        return None
    mask, *limits = cut.operands
    if (keys := _measured_cache(uses, limits[1])) is None:
        return None
    listed = [Sizes(uses, keys).entries(one) for one in limits]
    if listed[:3] != [[0], [Size(keys, 2)], [3]] or listed[3:] not in ([], [[1]]):
        return None
    repeat = uses.made_by(keys, "repeat_heads")
    return b.emit("crop_mask", mask, repeat.operands[0] if repeat else keys, rank=4)


def _measured_cache(uses: Uses, size: Value) -> Value | None:
    while maker := uses.made_by(size, "gather", "slice", "squeeze", "unsqueeze"):
        size = maker.operands[0]
    shape = uses.made_by(size, "shape")
    keys = shape and shape.operands[0]
    return keys if keys and (_joining(uses, keys) or uses.made_by(keys, "repeat_heads")) else None


def _crop_last(b: Rewriter, uses: Uses, last: Instruction) -> Value | None:
    """Every layer turns its part of the mask into a bias, which can be done once for all."""
    varying = [one for one in last.operands if one.scalar is None or one.least_rank > 4]
    crop = uses.made_by(varying[0], "crop_mask") if len(varying) == 1 else None
    if crop is None or not last.is_elementwise:
        return None
    mask, keys = crop.operands
    operands = [mask if one is varying[0] else one for one in last.operands]
    whole = b.elementwise(last.kind, last.outputs[0].type, *operands, **last.attributes)
    b.origins = crop.origins
    return b.emit("crop_mask", whole, keys, rank=4)


class Cache(NamedTuple):
    views: list[Instruction]  # from the concat to attention's operand
    repeats: int

    @property
    def concat(self) -> Instruction:
        return self.views[0]


def _cache(uses: Uses, operand: Value, is_transposed: bool) -> Cache | None:
    views = []
    if is_transposed:
        transpose = uses.made_by(operand, "transpose")
        if transpose is None or transpose.attributes.get("perm") != SWAP_LAST:
            return None
        views, operand = [transpose], transpose.operands[0]
    if repeat := uses.made_by(operand, "repeat_heads"):
        views, operand = [repeat, *views], repeat.operands[0]
    concat = _joining(uses, operand)
    times = repeat.attributes["times"] if repeat else 1
    return Cache([concat, *views], times) if concat else None


def _bias(attention: Instruction) -> list[Value] | None:
    """What is added to the scores, if anything. None if more is done to them."""
    kinds = [member.kind for member in attention.body]
    product, *score_ops = attention.body[kinds.index("matmul") : kinds.index("softmax")]
    if [one.kind for one in score_ops] not in ([], ["add"]):
        return None
    added = [value for one in score_ops for value in one.operands if value not in product.outputs]
    return added if len(added) == len(score_ops) else None


def _appending(uses: Uses, attention: Instruction) -> tuple[Instruction, list[Instruction]] | None:
    """An append_attention, and the instructions before `attention` that it takes in."""
    q, k, v = attention.operands
    keys, values, bias = _cache(uses, k, True), _cache(uses, v, False), _bias(attention)
    attributes = attention.attributes
    if not (keys and values) or bias is None or keys.repeats != values.repeats:
        return None
    if (
        keys.concat is values.concat
        or attributes["axis"] not in (-1, 3)
        or "precision" in attributes
    ):
        return None
    members = [*keys.views, *values.views]
    crop = uses.made_by(bias[0], "crop_mask") if bias else None
    if crop and crop.operands[1] in (keys.concat.outputs[0], values.concat.outputs[0]):
        members, bias = [*members, crop], crop.operands[:1]
    inside = {attention, *members}
    presents = [keys.concat.outputs[0], values.concat.outputs[0]]
    for value in (value for one in members for value in one.outputs):
        others = [one for one in uses.readers[value] if one not in inside]
        if others and not (value in presents and all(one.kind == "output" for one in others)):
            return None
    (past_k, new_k), (past_v, new_v) = keys.concat.operands, values.concat.operands
    inputs = [q, new_k, new_v, past_k, past_v, *bias]
    if not {value for one in members for value in one.outputs}.isdisjoint(inputs):
        return None
    kept = {name: attributes[name] for name in ("scale", "zeroes_nan") if name in attributes}
    fused = Instruction(
        "append_attention",
        [*inputs],
        [*attention.outputs, *presents],
        kept | {"repeats": keys.repeats, "crops": int(crop in members)},
        origins_of([attention, *members]),
        body=[*members, *attention.body],
    )
    return fused, members


def fuse_appends(program: Program, settings: Settings) -> Program:
    attentions = [one for one in program.instructions if one.kind == "attention"]
    if not attentions:
        return program
    uses = Uses.of(program)
    replacements: dict[Instruction, list[Instruction]] = {}
    for attention in attentions:
        if found := _appending(uses, attention):
            replacements |= {attention: [found[0]]} | {member: [] for member in found[1]}
    fused = [new for one in program.instructions for new in replacements.get(one, [one])]
    return Program(program.inputs, fused)
