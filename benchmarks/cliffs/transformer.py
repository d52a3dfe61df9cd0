"""Draws the fused ops that transformer optimisers and exporters write."""

import numpy as np

from benchmarks.cliffs.case import Case
from benchmarks.cliffs.heavy import attention_sizes


def fused_layer(case: Case) -> None:
    hidden = case.size(4, 4096)  # the CPU provider's variance of fewer can be far off
    shape = [*case.shape(2, case.elements() // hidden), hidden]
    x = case.fed(case.values(shape))
    op = case.pick("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "BiasGelu")
    skip = [case.fed(case.values(shape))] if op.startswith("Skip") else []
    case.node(f"com.microsoft.{op}", x, *skip, case.constant(case.values([hidden])))


def rotary(case: Case) -> None:
    heads, size = case.size(1, 32), case.pick(8, 16, 32, 64, 80, 128)
    batch, length = case.shape(2, max(case.elements() // (heads * size), 1))
    shape = case.pick([batch, heads, length, size], [batch, length, heads * size])
    positions = case.fed(case.indices([batch, length], length))
    tables = [case.constant(case.values([length, size // 2])) for _ in range(2)]
    x = case.fed(case.values(shape))
    case.node("com.microsoft.RotaryEmbedding", x, positions, *tables, interleaved=case.pick(0, 1))


def fused_attention(case: Case) -> None:
    batch, heads, queries, keys, size = attention_sizes(case)
    operands = [case.fed(case.values([batch, n, heads * size])) for n in (queries, keys, keys)]
    if case.chance(0.5):
        operands += ["", case.fed(case.indices([batch], keys).astype(np.int32) + 1)]
    case.node("com.microsoft.MultiHeadAttention", *operands, num_heads=heads)


def embedding(case: Case) -> None:
    hidden, words = case.size(16, 1024), case.size(100, 8000)
    shape = case.shape(2, case.elements() // hidden)
    words_at, segments_at = (case.fed(case.indices(shape, n).astype(np.int32)) for n in (words, 2))
    tables = [case.constant(case.values([n, hidden])) for n in (words, shape[1], 2)]
    affine = [case.constant(case.values([hidden])) for _ in range(2)]
    case.node("com.microsoft.EmbedLayerNormalization", words_at, segments_at, *tables, *affine)


def grouped_attention(case: Case) -> None:
    size, groups, sharing = case.pick(16, 32, 64, 128), case.size(1, 8), case.pick(1, 2, 4)
    queries = case.pick(1, 1, case.size(2, 256))
    batch = case.pick(1, case.size(1, 16)) if queries == 1 else 1
    past = case.size(1, case.elements() // (batch * groups * size))
    past = min(past, 100_000 // queries)
    heads = (groups * sharing, groups, groups)
    case.node(
        "com.microsoft.GroupQueryAttention",
        *(case.fed(case.values([batch, queries, count * size])) for count in heads),
        *(case.fed(case.values([batch, groups, past, size])) for _ in range(2)),
        case.fed(np.full(batch, past + queries - 1, np.int32)),
        case.fed(np.asarray(past + queries, np.int32)),
        num_heads=heads[0],
        kv_num_heads=groups,
    )


def einsum(case: Case) -> None:
    equation = case.pick(
        *("bij,bjk->bik", "bij,bkj->bik", "bhid,bhjd->bhij", "bihd,bjhd->bhij", "bi,bj->bij"),
        *("bij,bij->bi", "bchw,bnc->bnhw", "ij,j->i", "bij->bji", "bij->bj"),
    )
    terms = equation.replace("->", ",").split(",")
    letters = sorted(set("".join(terms)))
    while True:
        sizes = dict(zip(letters, case.shape(len(letters), case.size(10**5, 10**8)), strict=True))
        shapes = [[sizes[letter] for letter in term] for term in terms]
        if case.fits(*shapes):
            break
    case.node("Einsum", *(case.fed(case.values(one)) for one in shapes[:-1]), equation=equation)


KINDS = (fused_layer, rotary, fused_attention, embedding, grouped_attention, einsum)
