import re

from tests.support import OPSET, assert_matches_cpu, build_model, instructions

BOOKKEEPING = {
    "output",
    "shape",
    "reshape",
    "reshape_rows",
    "transpose",
    "split",
    "unsqueeze",
    "expand",
}


def fused(body, inputs, weights=None, *, options=None, opset=OPSET, tolerance=1e-4, **model):
    """Check the results, then return the ops of each instruction that does arithmetic.

    ONNX Runtime's own optimisations are off, so that every fusion is ours.
    """
    settings = {"options": options, "optimise": False}
    assert_matches_cpu(body, inputs, weights, opset=opset, tolerance=tolerance, **model, **settings)
    found = instructions(build_model(body, inputs, weights, opset=opset, **model), **settings)
    return [
        " ".join(re.findall(r"= (\w+)\(", one["text"]))
        for one in found
        if one["kind"] not in BOOKKEEPING
    ]
