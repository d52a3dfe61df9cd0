"""Ops that copy elements to other places."""

import numpy as np
import pytest

from tests.ops.cases import (
    ALL_TYPES,
    INDEX_TYPES,
    NEWEST_OPSET,
    THREADS,
    WIDTHS,
    fed_or_constant,
    shape_of_rank,
)
from tests.support import (
    assert_matches_cpu,
    assert_matches_numpy,
    i64,
    integers,
    node,
    normal,
    sample,
)

PAD_MODES = ["constant", "reflect", "edge", "wrap"]


@pytest.mark.parametrize("dtype", ALL_TYPES)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_concat(axis, dtype):
    def part(size):
        return np.moveaxis(sample(dtype, size, 2, 3), 0, axis)

    feeds = [{"a": part(a), "b": part(b)} for a, b in [(1, 17), (0, 5), (33, 0), (0, 0)]]
    assert_matches_cpu(f"y = Concat<axis={axis}>(a, b, a)", feeds)


@pytest.mark.parametrize("opset", [7, NEWEST_OPSET])
def test_concat_of_one_tensor_and_of_a_hundred(opset):
    assert_matches_cpu(
        f"y = Concat<axis=1>(x)  z = Concat<axis=1>({', '.join(['x'] * 100)})",
        {"x": normal(*shape_of_rank(7))},
        opset=opset,
    )


@pytest.mark.parametrize("axis", [0, 1, 2, 3])
def test_concat_of_convolutions_that_others_read_too(axis):
    assert_matches_cpu(
        f"""a = Conv(x, v)  c = Conv<pads=[1,1,1,1]>(x, w)  b = Relu(c)
        j = Concat<axis={axis}>(a, b, x, a)  y = Sigmoid(j)  k = Concat<axis={axis}>(b, a)
        n = Concat<axis={axis}>(k, j)  z = Add(a, b)""",
        [{"x": normal(batch, 9, 5, 6)} for batch in (1, 2)],
        {"v": normal(9, 9, 1, 1), "w": normal(9, 9, 3, 3)},
    )


@pytest.mark.parametrize("dtype", INDEX_TYPES)
@pytest.mark.parametrize("indices", [(), (7,), (2, 3), (0,)], ids=str)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather(axis, indices, dtype):
    feed = {"x": normal(4, 5, 17), "i": integers(dtype, *indices, low=-4, high=3)}
    assert_matches_cpu(f"y = Gather<axis={axis}>(x, i)  t = Transpose(x)  z = Gather(t, i)", feed)


@pytest.mark.parametrize("index", [0, -1, [2], [0, 1, 2], [2, 0], [[1], [-2]]], ids=str)
def test_gather_with_constant_indices(index):
    feeds = [{"x": normal(2, rows, 5)} for rows in (3, 9)]
    assert_matches_cpu("y = Gather<axis=1>(x, i)", feeds, {"i": np.int64(index)}, opset=11)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_elements(axis):
    feeds = [
        {"x": normal(4, 5, 6), "i": integers(np.int64, *shape, low=-4, high=3)}
        for shape in [(4, 5, 6), (2, 3, 1), (4, 0, 6)]
    ]
    assert_matches_cpu(f"y = GatherElements<axis={axis}>(x, i)", feeds, opset=11)


@pytest.mark.parametrize(
    ("batch_dims", "indices"),
    [
        (0, (1,)),
        (0, (4,)),
        (0, (5, 2)),
        (0, (2, 5, 3)),
        (0, (0, 2)),
        (1, (3, 1)),
        (2, (3, 4, 2, 2)),
    ],
)
def test_gather_nd(batch_dims, indices):
    feed = {"x": normal(3, 4, 5, 6), "i": integers(np.int64, *indices, low=-3, high=2)}
    assert_matches_cpu(f"y = GatherND<batch_dims={batch_dims}>(x, i)", feed)


@pytest.mark.parametrize(
    ("indices", "updates"),
    [([[2], [0]], (2, 4, 5)), ([[[1, -1]], [[0, 2]]], (2, 1, 5)), ([2, 3, 4], ())],
    ids=str,
)
def test_scatter_nd_leaves_its_input_for_a_later_reader(indices, updates):
    assert_matches_cpu(
        "a = Neg(x)  s = ScatterND(a, i, u)  y = Sub(s, a)  z = ScatterND(x, i, u)",
        {"x": normal(3, 4, 5), "i": np.int64(indices), "u": normal(*updates)},
        opset=11,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("reduction", ["add", "mul", "min", "max"])
def test_scatter_nd_reduces_repeated_indices(reduction, dtype):
    feeds = [
        {"x": sample(dtype, 3, 17), "i": i64(*rows)[:, None], "u": sample(dtype, len(rows), 17)}
        for rows in [(1, 0, 1, -2), ()]
    ]
    assert_matches_cpu(node("ScatterND", "x, i, u", reduction=reduction), feeds)


@pytest.mark.parametrize("mode", PAD_MODES[:3])
def test_pad_with_attributes(mode):
    body = node("Pad", "x", mode=mode, pads=[0, 1, 2, 0, 2, 1], value=1.5)
    assert_matches_cpu(body, {"x": normal(2, 3, 4)}, opset=10)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("mode", PAD_MODES)
@pytest.mark.parametrize("pads", [(0, 0, 2, 0, 0, 3), (1, 2, 0, 1, 0, 3), (0,) * 6], ids=str)
def test_pad(pads, mode, fed):
    operands = {"p": i64(*pads), "v": np.float32(-2)}
    assert_matches_cpu(
        node("Pad", "x, p, v", mode=mode), **fed_or_constant(fed, {"x": normal(2, 3, 17)}, operands)
    )


@pytest.mark.parametrize("mode", PAD_MODES[:3])
def test_negative_pads_crop(mode):
    assert_matches_cpu(node("Pad", "x, p", mode=mode), {"x": normal(5, 9), "p": i64(-1, 2, 1, -3)})


@pytest.mark.parametrize("fed", [False, True])
def test_pad_some_axes(fed):
    operands = {"p": i64(1, 2, 3, 4), "a": i64(-1, 0)}
    assert_matches_cpu(
        'y = Pad(x, p, "", a)', **fed_or_constant(fed, {"x": normal(2, 3, 4)}, operands)
    )


def test_pad_an_empty_tensor():
    assert_matches_cpu("y = Pad(x, p)", {"x": normal(0, 3), "p": i64(1, 1, 1, 0)})


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("repeats", [(1, 1, 1), (2, 1, 3), (1, 17, 1), (2, 0, 1)], ids=str)
def test_tile(repeats, fed):
    arguments = fed_or_constant(fed, {"x": normal(2, 1, 5)}, {"r": i64(*repeats)})
    assert_matches_cpu("y = Tile(x, r)", **arguments, opset=7)


@pytest.mark.parametrize("upper", [0, 1])
def test_trilu(upper):
    feeds = [
        {"x": normal(*shape), "k": np.int64(k)}
        for shape in [
            (2, 5, 17),
            (1, 9, 3),
            (1, 0, 3),
            (9000, 3, 4),
            (41, 33, 61),
            (3, 301, 70),
            (7, 2, 9000),
        ]
        for k in (0, 2, -1, 69, 100, -100, 2**40, -(2**40))
    ]
    body = f"y = Trilu<upper={upper}>(x, k)  z = Trilu<upper={upper}>(x)"
    assert_matches_cpu(body, feeds, threads=3)


@pytest.mark.parametrize("upper", [0, 1])
@pytest.mark.parametrize("k", [2**63 - 1, -(2**63)])
def test_trilu_at_the_furthest_diagonals(k, upper):
    feed, keeps_all = {"x": normal(20, 30), "k": np.int64(k)}, (k < 0) == upper
    assert_matches_numpy(lambda x, k: x * keeps_all, f"y = Trilu<upper={upper}>(x, k)", feed)


@pytest.mark.parametrize(
    ("op", "opset"),
    [
        ("DepthToSpace<blocksize=2>", 7),
        ('DepthToSpace<blocksize=3, mode="DCR">', 13),
        ('DepthToSpace<blocksize=3, mode="CRD">', 11),
        ('DepthToSpace<blocksize=2, mode="CRD">', NEWEST_OPSET),
        ("SpaceToDepth<blocksize=2>", 7),
        ("SpaceToDepth<blocksize=3>", NEWEST_OPSET),
    ],
)
def test_depth_and_space(op, opset):
    assert_matches_cpu(
        f"y = {op}(x)  c = Conv(x, w)  z = {op}(c)",
        {"x": normal(2, 36, 6, 12)},
        {"w": normal(72, 36, 1, 1)},
        opset=opset,
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64, np.bool_])
def test_other_types(dtype):
    assert_matches_cpu(
        """a = Gather(x, i)  b = GatherND(x, i)  c = GatherElements(x, i)  d = Tile(x, r)
        e = Pad(x, p)  f = ScatterND(x, i, u)""",
        {"x": sample(dtype, 3, 17), "u": sample(dtype, 2, 17), "i": np.int64([[2], [0]])},
        {"r": i64(2, 3), "p": i64(1, 2, 3, 4)},
    )


@pytest.mark.parametrize("dtype", [np.int64, np.bool_])
def test_trilu_makes_masks(dtype):
    feeds = [{"x": sample(dtype, count, width, width)} for count in (1, 35) for width in WIDTHS]
    assert_matches_cpu("y = Trilu<upper=0>(x)", feeds)


@pytest.mark.parametrize("threads", THREADS)
def test_large_copies(threads):
    assert_matches_cpu(
        """a = Gather(x, i)  b = Gather<axis=1>(x, i)  c = Concat<axis=1>(x, x)  d = Tile(x, r)
        e = Pad<mode="reflect">(x, p)  f = Trilu(x)  g = GatherElements(x, j)""",
        {
            "x": normal(401, 523),
            "i": integers(np.int64, 333, low=-401, high=400),
            "j": integers(np.int64, 300, 523, low=-401, high=400),
        },
        {"r": i64(2, 1), "p": i64(1, 2, 3, 4)},
        threads=threads,
    )


@pytest.mark.parametrize(
    "shapes",
    [
        [(1, 0, 4), (3, 5, 2)],
        [(3, 5, 2), (7, 0, 0)],
        [(1, 0, 4), (3, 0, 5)],
        [(0, 2, 4), (0, 3, 5)],
    ],
    ids=str,
)
def test_concat_ignores_the_other_sizes_of_an_empty_part(shapes):
    feed = {"a": normal(*shapes[0]), "b": normal(*shapes[1])}
    assert_matches_cpu("y = Concat<axis=1>(a, b)", feed)


@pytest.mark.parametrize("mode", ["reflect", "edge", "wrap"])
def test_pads_that_are_longer_than_the_data(mode):
    assert_matches_numpy(
        lambda x, p: np.pad(x, p.reshape(2, -1).T, mode),
        node("Pad", "x, p", mode=mode),
        [
            {"x": normal(2, size, 3), "p": i64(1, before, 7, 0, after, 2)}
            for size in (1, 2, 5)
            for before, after in [(0, 4), (4, 0), (5, 9), (31, 100)]
        ],
        tolerance=0,
    )
