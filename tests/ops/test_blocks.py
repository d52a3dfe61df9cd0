"""Weights that are quantised in blocks, or to fewer than 8 bits."""

import numpy as np
import onnxruntime as ort
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from onnxruntime_ep_onednn.codes import Codes
from tests.codes import (
    BFLOAT16,
    NARROW_TYPES,
    n_bit_weights,
    packed,
    random_codes,
    rounded,
    spread,
    times,
)
from tests.support import (
    assert_close,
    assert_matches_cpu,
    assert_matches_numpy,
    assert_runs_on,
    build_model,
    i64,
    instructions,
    integers,
    node,
    normal,
    open_claimed,
    open_cpu_session,
    positive,
    run,
    session_options,
)

EXACT = 3e-6
ROWS = [1, 2, 3, 7, 8, 9, 61]


def n_bits(operands, depth, columns, inputs=None, outputs="y", bits=4, block=32, **attributes):
    inputs = inputs or ", ".join(["x", *operands])
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return node("com.microsoft.MatMulNBits", inputs, outputs, **sizes, **attributes)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("zeros", [None, "packed", "floats"])
@pytest.mark.parametrize("block", [16, 32, 64, 128, 256, 512])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_n_bits(bits, block, zeros, level):
    depth, columns = 2 * block + 21, 75
    operands, matrix = n_bit_weights(depth, columns, bits, block, zeros)
    rounds = level == 4 and zeros != "floats" and (bits > 2 or block in (32, 64, 128))
    assert_runs_on(
        "coded_int8" if rounds else "coded|widened",
        lambda x: times(rounded(x, min(block, 256)) if rounds else x, matrix),
        n_bits(operands, depth, columns, bits=bits, block=block, accuracy_level=level),
        [{"x": normal(rows, depth)} for rows in (1, 2, 11)],
        operands,
        tolerance=EXACT,
    )


@pytest.mark.parametrize("level", [0, 1, 2, 3, 4])
@pytest.mark.parametrize("scale_type", [np.float32, np.float16, BFLOAT16])
@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (64, 17), (96, 200), (1600, 64)])
def test_sizes_and_epilogues(depth, columns, scale_type, level):
    operands, matrix = n_bit_weights(depth, columns, scale_type=scale_type)
    bias = normal(columns)
    body = n_bits(operands, depth, columns, "x, w, s, , , b", "p", accuracy_level=level)
    assert_matches_numpy(
        lambda x, r: np.maximum(times(rounded(x, 32) if level == 4 else x, matrix) + bias + r, 0),
        body + "t = Add(p, r) y = Relu(t)",
        [{"x": normal(1, rows, depth), "r": normal(1, rows, columns)} for rows in [0, *ROWS, 300]],
        operands | {"b": bias},
        tolerance=EXACT,
    )


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_the_largest_sums_do_not_overflow(bits):
    operands = {"w": np.full((32, 2, 16 * bits), 255, np.uint8), "s": np.ones((32, 2), np.float32)}
    body = n_bits(operands, 256, 32, bits=bits, block=128, accuracy_level=4)
    x = np.repeat(np.array([[1], [-1]], np.float32), 256, 1)
    weights = np.full((256, 32), 2 ** (bits - 1) - 1)
    assert_matches_numpy(lambda x: times(x, weights), body, {"x": x}, operands, tolerance=EXACT)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("zeros", [None, "packed", "floats"])
@pytest.mark.parametrize("fed", ["", "w", "s", "wsz"])
def test_as_the_cpu_provider(fed, zeros, level):
    operands, _ = n_bit_weights(100, 40, zeros=zeros)
    body = n_bits(operands, 100, 40, accuracy_level=level if fed == "" else 0)
    given = {name: operands.pop(name) for name in fed if name in operands}
    assert_matches_cpu(body, [given | {"x": normal(2, n, 100)} for n in (1, 5)], operands)


@pytest.mark.parametrize("level", [0, 4])
def test_a_nan_spoils_only_its_own_row(level):
    operands, matrix = n_bit_weights(70, 40)
    x = normal(4, 70)
    x[1, 69], x[2] = np.nan, 0
    body = n_bits(operands, 70, 40, accuracy_level=level)
    assert_matches_numpy(
        lambda x: times(rounded(x, 32) if level else x, matrix), body, {"x": x}, operands
    )


def test_float16():
    operands, matrix = n_bit_weights(64, 40, scale_type=np.float16)
    operands["s"] = operands["s"].astype(np.float16)
    feed, body = {"x": normal(3, 64).astype(np.float16)}, n_bits(operands, 64, 40)
    assert_matches_numpy(lambda x: times(x, matrix).astype(np.float16), body, feed, operands)


@pytest.mark.parametrize("zeros", [None, "packed", "floats"])
@pytest.mark.parametrize("order", ["plain", "shuffled", "fed"])
def test_rows_that_name_their_blocks(order, zeros):
    operands, matrix = n_bit_weights(96, 24, zeros=zeros)
    rows = np.arange(96) if order == "plain" else np.argsort(normal(96))
    codes = Codes(operands["w"], 4, False, (24, 96)).unpacked()
    operands["w"] = packed(codes[:, rows].reshape(24, 3, 32), 4)
    groups, feed = {"g": (rows // 32).astype(np.int32)}, {"x": normal(3, 96)}
    body = n_bits(operands, 96, 24, f"x, w, s, {'z' if zeros else ''}, g", accuracy_level=4)
    arguments = (feed | groups, operands) if order == "fed" else (feed, operands | groups)
    assert_matches_numpy(lambda x, **_: times(x, matrix[rows]), body, *arguments, tolerance=EXACT)


def test_empty_weights_leave_the_bias():
    operands = {"w": np.zeros((0, 0, 0), np.uint8), "s": normal(0, 0)}
    body, bias = n_bits(operands, 64, 24, "x, w, s, , , b", accuracy_level=4), normal(24)
    feeds = [operands | {"x": normal(rows, 64)} for rows in (1, 3)]
    assert_matches_numpy(lambda x, **_: np.tile(bias, (len(x), 1)), body, feeds, {"b": bias})


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize(
    ("name", "shape", "what"),
    [
        ("s", (24, 2), "scales"),
        ("s", (3, 24), "scales"),
        ("z", (24, 3), "zero points"),
        ("w", (24, 3, 8), "quantised weights"),
    ],
)
def test_an_operand_of_the_wrong_shape_is_named(name, shape, what, fed):
    operands, matrix = n_bit_weights(96, 24, zeros="packed")
    wrong, x = operands | {name: np.resize(operands[name], shape)}, {"x": normal(2, 96)}
    body = n_bits(operands, 96, 24)
    session = open_claimed(build_model(body, x | wrong) if fed else build_model(body, x, wrong))
    with pytest.raises(InvalidArgument, match=rf"node 'y' \(MatMulNBits\): the {what} have shape"):
        run(session, x | wrong if fed else x)
    if fed:
        assert_close(run(session, x | operands), [times(x["x"], matrix)])


def gather_blocks(inputs, **attributes):
    return node("com.microsoft.GatherBlockQuantized", inputs, "e", **attributes)


@pytest.mark.parametrize("fed", [False, True])
@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_from_bytes(bits, zeros, fed):
    operands, matrix = n_bit_weights(80, 50, bits, 32, zeros)
    operands["w"] = operands["w"].reshape(50, -1)[:, : 10 * bits].copy()
    body = gather_blocks("w, i, s" + (", z" if zeros else ""), bits=bits, block_size=32)
    feed = {"i": np.array([[0, 49, -50], [-1, 50, -51]], np.int32)}
    expected = matrix.T[feed["i"] % 50] * np.array([[1, 1, 1], [1, 0, 0]], np.float32)[..., None]
    arguments = (feed | operands, {}) if fed else (feed, operands)
    assert_matches_numpy(lambda **_: expected, body, *arguments, static=True, tolerance=0)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("shape", [(9, 64), (7, 41), (5, 3, 33)])
def test_gather_from_four_bits(shape, signed, has_zeros):
    blocks, type = (*shape[:-1], -(-shape[-1] // 16)), NARROW_TYPES[4, signed]
    weights = {"w": random_codes(4, *shape, signed=signed).astype(type), "s": normal(*blocks)}
    if has_zeros:
        weights["z"] = random_codes(4, *blocks, signed=signed).astype(type)
    body = gather_blocks("w, i, s" + ", z" * has_zeros, block_size=16, quantize_axis=-1)
    assert_matches_cpu(body, {"i": i64(4, 0, -2)}, weights, tolerance=0)


@pytest.mark.parametrize("zeros", [None, "packed"])
def test_an_embedding_that_is_also_the_head(zeros):
    operands, matrix = n_bit_weights(96, 333, zeros=zeros)
    rest = ", z" if zeros else ""
    body = "t = Reshape(w, flat) " + gather_blocks("t, i, s" + rest, block_size=32)
    body += n_bits(operands, 96, 333, "e, w, s" + rest)
    weights = operands | {"flat": i64(333, -1)}
    assert_matches_numpy(
        lambda i: times(matrix.T[i], matrix), body, {"i": i64(0, 31, 32, 332)}, weights
    )


def dequantized(shape, axis, block, bits, signed, has_zeros):
    """A DequantizeLinear that gives `d`, its weights, and its result."""
    if block:
        sizes = [-(-size // block) if at == axis else size for at, size in enumerate(shape)]
    else:
        sizes = [] if axis is None else [shape[axis]]
    codes, scales = random_codes(bits, *shape, signed=signed), positive(*sizes) / 2**bits
    zeros = random_codes(bits, *sizes, signed=signed) * has_zeros
    weights = {"w": codes.astype(NARROW_TYPES[bits, signed]), "s": np.asarray(scales)}
    if has_zeros:
        weights["z"] = np.asarray(zeros).astype(weights["w"].dtype)
    if block:
        scales, zeros = (spread(one, block, shape[axis], axis) for one in (scales, zeros))
    elif axis is not None:
        scales, zeros = (one.reshape(-1, *[1] * (len(shape) - 1 - axis)) for one in (scales, zeros))
    body = node("DequantizeLinear", ", ".join(weights), "d", axis=axis, block_size=block)
    return body, weights, (codes - zeros).astype(np.float32) * scales


EACH_TYPE = pytest.mark.parametrize(("bits", "signed"), NARROW_TYPES)
BLOCKINGS = [(None, None), (1, None), (0, 16), (0, 48), (0, 128), (0, 4096)]


@EACH_TYPE
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("axis", "block"), [(None, None), (1, None), (0, 2), (1, 4), (2, 3), (2, 99)]
)
def test_dequantize(axis, block, has_zeros, bits, signed):
    body, weights, expected = dequantized((3, 9, 7), axis, block, bits, signed, has_zeros)
    feed = {"s": weights.pop("s")} | ({"w": weights.pop("w")} if bits == 8 else {})
    assert_matches_numpy(lambda **_: expected, body, feed, weights, opset=25, tolerance=0)


@EACH_TYPE
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("axis", "block"), BLOCKINGS)
def test_dequantize_before_a_product(axis, block, transposed, has_zeros, bits, signed):
    shape, axis = (
        ((41, 301), axis if axis is None else 1 - axis) if transposed else ((301, 41), axis)
    )
    body, weights, matrix = dequantized(shape, axis, block, bits, signed, has_zeros)
    assert_runs_on(
        "coded|widened",
        lambda x: times(x, matrix.T if transposed else matrix),
        body + node("Gemm", "x, d", transB=int(transposed)),
        [{"x": normal(rows, 301)} for rows in (1, 5)],
        weights,
        opset=25,
        tolerance=EXACT,
        optimise=False,
    )


@pytest.mark.parametrize(("axis", "block"), [(0, None), (0, 8), (1, 16)])
def test_blocks_that_no_kernel_reads_are_dequantised(axis, block):
    body, weights, matrix = dequantized((64, 48), axis, block, 4, True, True)
    assert_matches_numpy(
        lambda x: times(x, matrix), body + "y = MatMul(x, d)", {"x": normal(3, 64)}, weights
    )


LEVEL, BLOCK = (f"session.qdq_matmulnbits_{name}" for name in ("accuracy_level", "block_size"))
READERS = [
    "y = MatMul(x, d)",
    "y = Gemm(x, d)",
    "y = Gemm(x, d, b)",
    "y = Gemm<alpha=2.0>(x, d)",
    "y = Gemm<beta=2.0>(x, d)",
    "y = Gemm<beta=2.0>(x, d, b)",
    "r = Unsqueeze(b, zero) y = Gemm(x, d, r)",
    "p = MatMul(x, d) n = Abs(x) q = MatMul(n, d) y = Add(p, q)",
]


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize(
    ("axis", "block", "reader", "config"),
    [(*blocking, READERS[0], {}) for blocking in [*BLOCKINGS, (0, None), (0, 512)]]
    + [(*blocking, reader, {}) for reader in READERS[1:] for blocking in [(0, 32), (1, None)]]
    + [
        (1, None, READERS[0], {name: value})
        for name, value in [(LEVEL, "1"), (BLOCK, "64"), (BLOCK, "-1")]
    ],
)
def test_activations_are_rounded_where_the_cpu_provider_would(axis, block, reader, config, bits):
    body, weights, _ = dequantized((640, 40), axis, block, bits, True, True)
    weights |= {"b": normal(40), "zero": i64(0)}
    feed = {"x": normal(5, 640)}
    model = build_model(body + reader, feed, weights, opset=25, static=True)
    cpu = ort.InferenceSession(model, session_options(config=config), ["CPUExecutionProvider"])
    assert_close(run(open_claimed(model, config=config), feed), run(cpu, feed), 2e-5)


@pytest.mark.parametrize("bits", [4, 8])
def test_dequantize_before_a_gather(bits):
    body, weights, table = dequantized((50, 72), 1, 32, bits, True, True)
    body, feed = body + "y = Gather(d, i)", {"i": i64(3, -50, 49)}
    session = assert_matches_numpy(lambda i: table[i], body, feed, weights, tolerance=0)
    kinds = [one["kind"] for one in instructions(build_model(body, feed, weights))]
    assert "gather_codes" in kinds and "dequantize" not in kinds
    with pytest.raises(InvalidArgument, match="out of range"):
        run(session, {"i": i64(50)})


def test_blocked_scales_of_the_wrong_shape_are_named():
    body, weights, _ = dequantized((64, 48), 0, 16, 4, True, False)
    weights["s"], feed = weights["s"][:3], {"x": normal(3, 64)}
    session = open_claimed(build_model(body + "y = MatMul(x, d)", feed, weights), optimise=False)
    with pytest.raises(
        InvalidArgument, match=r"node 'd' .* shape \[3, 48\], but should have \[4, 48\]"
    ):
        run(session, feed)


def test_a_body_reads_four_bit_weights_from_outside():
    source, weights, matrix = dequantized((64, 48), 0, 16, 4, True, False)
    branch = f"g () => (float[?, ?] p) {{ {source} p = MatMul(x, d) }}"
    body = (
        f"y = If<then_branch = {branch}, else_branch = h () => (float[?, ?] n) {{ n = Neg(x) }}>(c)"
    )
    feed = {"x": normal(3, 64), "c": np.array(True)}
    assert_matches_numpy(
        lambda x, c: times(x, matrix), body, feed, weights, on_cpu=["If"], optimise=False
    )


def test_a_body_within_a_body_rounds_as_the_main_graph_does():
    feed = {"x": normal(3, 64), "c": np.bool_(True)}
    weights = {"w": integers(np.uint8, 40, 2, 32), "s": normal(40, 2) / 100}
    sizes = "K=64, N=40, bits=8, block_size=32, accuracy_level=4"
    product = f"com.microsoft.MatMulNBits<{sizes}>(x, w, s)"

    def branch(taken, name):
        return f"""If(c) <then_branch = yes () => (float[?,?] {name}) {{ {name} = {taken} }},
            else_branch = no () => (float[?,?] not_{name}) {{ not_{name} = Neg(x) }}>"""

    nested = build_model(f"y = {branch(branch(product, 'inner'), 'outer')}", feed, weights)
    plain = build_model(f"y = {product}", feed, weights)
    session = open_claimed(nested, on_cpu={"If"})
    assert_close(run(session, feed), run(open_cpu_session(plain), feed), 2e-5)
