"""A Program says what to compute, and is the same on every processor."""

import numpy as np

from tests.support import build_model, instructions, integers, normal, run_script

LIMITS = ["AVX2", "AVX2_VNNI", "AVX512_CORE", "AVX512_CORE_VNNI", "AVX512_CORE_BF16", "ALL"]
BODY = """
    q, s, z = DynamicQuantizeLinear(x)  i = MatMulInteger(q, signed, z)
    u = MatMulInteger(q, unsigned, z, uz)
    f = Cast<to=1>(i)  g = Mul(f, s)  a = MatMul(g, w)  r = Relu(a)  b = MatMul(r, w)
    k = Transpose<perm=[0,2,1]>(b)  t = MatMul(b, k)  p = Softmax(t)  y = MatMul(p, b)
    iq = QuantizeLinear(image, step, sz)  id = DequantizeLinear(iq, step, sz)
    fd = DequantizeLinear(filters, step, sz)  c = Conv(id, fd)
    e = Tanh(id)  eq = QuantizeLinear(e, step, sz)"""


def program_text():
    feed = {"x": normal(2, 5, 8), "image": normal(1, 4, 5, 5)}
    weights = {
        "signed": integers(np.int8, 8, 8),
        "unsigned": integers(np.uint8, 8, 8),
        "filters": integers(np.int8, 4, 4, 3, 3),
        "w": normal(8, 8),
        "uz": np.uint8(3),
        "sz": np.int8(0),
        "step": np.float32(0.1),
    }
    model = build_model(BODY, feed, weights)
    found = (instructions(model, feed, {"precision": precision}) for precision in ("f32", "bf16"))
    return "\n".join(one["text"] for program in found for one in program)


def test_its_text_is_the_same_under_each_instruction_set_limit(tmp_path):
    code = f"import {__name__} as own; print(own.program_text())"
    texts = {run_script(code, tmp_path, ONEDNN_MAX_CPU_ISA=limit).stdout for limit in LIMITS}
    assert len(texts) == 1
    assert all(
        word in min(texts) for word in ("look_up", "exact=0", "precision=bf16", ": bf16 = cast")
    )
