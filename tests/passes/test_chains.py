from onnxruntime_ep_onednn.passes.chains import LONGEST_CHAIN
from tests.passes.support import fused
from tests.support import i64, normal

BLOCK = "c = Conv(x, w, b)  s = Add(c, x)  y = Relu(s)"


def block(**settings):
    return fused(
        BLOCK, {"x": normal(1, 7, 5, 5)}, {"w": normal(7, 7, 1, 1), "b": normal(7)}, **settings
    )


def test_bias_residual_and_activation_join_the_convolution():
    assert block() == ["conv add add_clip"]


def test_nothing_is_fused_when_fusion_is_off():
    assert block(options={"enable_fusion": 0}) == ["conv", "add", "add", "clip"]


def test_a_value_that_is_read_from_outside_ends_the_chain():
    body = "a = Exp(x)  b = Neg(a)  c = Tanh(b)  y = Sub(c, b)"
    assert fused(body, {"x": normal(9)}, outputs=["b", "y"]) == ["chain exp neg", "chain tanh sub"]


def test_a_long_chain_is_cut():
    body = " ".join(f"x{i + 1} = Tanh(x{i})" for i in range(LONGEST_CHAIN + 2))
    assert [one.count("tanh") for one in fused(body, {"x0": normal(9)})] == [2, LONGEST_CHAIN]


def test_an_activation_reaches_a_gemm_through_its_reshape():
    body = "g = Gemm(x, w, b)  r = Reshape(g, s)  y = Gelu(r)"
    weights = {"w": normal(5, 7), "b": normal(7), "s": i64(2, -1, 7)}
    assert fused(body, {"x": normal(6, 5)}, weights) == ["matmul add gelu"]


def test_q_k_and_v_come_from_one_product():
    body = " ".join(
        f"{n}1 = MatMul(x, w{n})  {n}2 = Add(b{n}, {n}1)  {n} = Reshape({n}2, s)" for n in "qkv"
    )
    weights = {f"w{n}": normal(6, size) for n, size in zip("qkv", (8, 4, 4), strict=True)}
    weights |= {f"b{name[1]}": normal(w.shape[1]) for name, w in weights.items()}
    assert fused(body, {"x": normal(2, 3, 6)}, weights | {"s": i64(0, 0, -1, 2)}) == ["matmul add"]


def test_only_what_products_alone_read_is_stored_in_bf16():
    body = "a = MatMul(x, w)  r = Relu(a)  b = MatMul(r, w)  c = MatMul(b, w)  y = Add(c, b)"
    found = fused(
        body,
        {"x": normal(3, 8)},
        {"w": normal(8, 8)},
        options={"precision": "emulated_bf16"},
        tolerance=0.03,
    )
    assert found == ["matmul clip cast", "matmul", "matmul add"]
