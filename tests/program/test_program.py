import numpy as np
import pytest

from onnxruntime_ep_onednn import _native, passes
from onnxruntime_ep_onednn.builder import Builder
from onnxruntime_ep_onednn.passes import Settings, optimise
from onnxruntime_ep_onednn.program import Instruction, Origin, Program, Type, Value, constant


def layer():
    b, x = Builder(), Value(Type.F32, 2)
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


def setting(position, **fields):
    def damage(program):
        for name, value in fields.items():
            setattr(program.instructions[position], name, value)

    return damage


def with_input(position, index, value):
    return lambda program: program.instructions[position].inputs.insert(index, value)


def nested(field):
    """Makes the product part of the add after it."""
    return lambda program: setattr(program.instructions[1], field, [program.instructions[0]])


DAMAGES = {
    "input 'x' is undefined": lambda program: program.instructions.reverse(),
    "defined a second time": lambda p: p.instructions.insert(1, p.instructions[0]),
    "input 'b' is i64, but must be f32": with_input(1, 1, constant(1, Type.I64)),
    "it has 3 inputs, but takes 2": with_input(1, 2, constant(1, Type.F32)),
    "input 'right' is missing": with_input(0, 1, None),
    "output 'y' is missing": setting(0, outputs=[]),
    "output 'y' is i32, but must be f32": setting(1, outputs=[Value(Type.I32)]),
    "its result must be f32": setting(0, outputs=[Value(Type.I32)]),
    "mixes integers and floats": setting(
        0, inputs=[constant([[1]], Type.U8), constant([[1]], Type.F32)]
    ),
    "no attribute 'alhpa'": setting(2, attributes={"alhpa": 0.0, "beta": 6.0}),
    "attribute 'alpha' is missing": setting(2, attributes={"beta": 6.0}),
    "attribute 'alpha' must be a real number": setting(2, attributes={"alpha": 0, "beta": 6.0}),
    "attribute 'alpha' is of no known type": setting(2, attributes={"alpha": None}),
    "attribute 'precision' cannot be 'f23'": setting(0, attributes={"precision": "f23"}),
    "index 1 is out of range": setting(3, attributes={"index": 1}),
    "no kind of instruction is called matmull": setting(0, kind="matmull"),
    "it takes no body": nested("body"),
    "it takes no epilogue": nested("epilogue"),
    "it needs a body": setting(1, kind="chain", inputs=[]),
}


@pytest.mark.parametrize("fault", DAMAGES)
def test_a_broken_signature_is_an_error_that_names_the_node_and_the_fault(fault):
    program = layer()
    _native.verify(program)
    DAMAGES[fault](program)
    with pytest.raises(RuntimeError, match=rf"node 'dense\\x1b' \(Gemm\): .*{fault}"):
        _native.verify(program)


def test_a_value_inside_an_epilogue_cannot_be_read_from_outside():
    program = optimise(layer(), Settings())
    product, output = program.instructions
    for hidden in (*product.outputs, *product.epilogue[0].outputs):
        output.inputs = [hidden]
        with pytest.raises(RuntimeError, match="input 'x' is undefined"):
            _native.verify(program)


@pytest.mark.parametrize("kind", _native.signatures(), ids=lambda kind: kind.name)
def test_no_kind_loads_without_its_operands(kind):
    with pytest.raises(RuntimeError, match=f"invalid instruction {kind.name}: .* is missing"):
        _native.verify(Program([], [Instruction(kind.name, [], [])]))


def test_a_pass_that_breaks_the_program_is_named(monkeypatch):
    def reverse(program, _):
        return Program(program.inputs, program.instructions[::-1])

    monkeypatch.setattr(passes, "STAGES", (passes.Stage("broken", (reverse,)),))
    with pytest.raises(RuntimeError, match="after reverse, node 'dense"):
        optimise(layer(), Settings())
