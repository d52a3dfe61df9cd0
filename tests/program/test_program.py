import numpy as np
import pytest

from onnxruntime_ep_onednn import _native
from onnxruntime_ep_onednn.builder import Builder, Target
from onnxruntime_ep_onednn.passes import Settings, optimise
from onnxruntime_ep_onednn.passes.verify import InvalidProgram, verify
from onnxruntime_ep_onednn.program import Origin, Program, Type, Value, constant


def layer():
    b, x = Builder(Target()), Value(Type.F32, 2)
    b.origins = (Origin("dense\x1b", "Gemm"),)
    product = b.matmul(x, constant(np.ones((3, 8), np.float32)))
    b.emit_many("output", [b.clip(b.add(product, 0.5), 0, 6)], [], index=0)
    return Program([x], b.instructions)


def test_the_text_form_shows_what_was_fused():
    assert str(optimise(layer(), Settings())).splitlines() == [
        "program(%0: f32)",
        "  %1: f32 = matmul(%0, f32[3, 8]) then "
        "{%2: f32 = add(%1, 0.5); %3: f32 = clip(%2, alpha=0, beta=6)}",
        "  output(%3, index=0)",
    ]


def out_of_order(program):
    program.instructions.reverse()


def defined_twice(program):
    program.instructions.insert(1, program.instructions[0])


def of_mixed_types(program):
    program.instructions[1].inputs[1] = constant(1, Type.I64)


@pytest.mark.parametrize(
    ("damage", "fault"),
    [(out_of_order, "undefined"), (defined_twice, "a second time"), (of_mixed_types, "types")],
)
def test_the_verifier_names_the_pass_the_node_and_the_instruction(damage, fault):
    program = layer()
    verify(program, after="lowering")
    damage(program)
    with pytest.raises(
        InvalidProgram, match=rf"after a pass, node 'dense\\x1b' \(Gemm\).*{fault}.*%"
    ):
        verify(program, after="a pass")


def test_the_planner_refuses_a_value_of_another_type_than_the_program_says():
    b = Builder(Target())
    b.origins = (Origin("flip", "Transpose"),)
    wrong = b.emit("transpose", constant([[1, 2]], Type.I32), type=Type.F32)
    b.emit_many("output", [wrong], [], index=0)
    with pytest.raises(RuntimeError, match=r"node 'flip' \(Transpose\): internal error"):
        _native.evaluate(Program([], b.instructions), 10)
