"""How far a graph's results may honestly move when its arithmetic is rounded differently.

A Floor or a QuantizeLinear after a sum, or a difference of near equals, turns the last bit into a
large change. Rather than avoid such graphs, we add noise of the size of a rounding error round
each inexact node, on the CPU provider, and see how far each element of the results moves.
"""

import copy

import numpy as np
import onnx

from tests.fuzz.unroll import unrolled
from tests.support import open_cpu_session

EXACT = frozenset(
    [
        "Abs",
        "ArgMax",
        "ArgMin",
        "Cast",
        "Ceil",
        "Clip",
        "Concat",
        "Constant",
        "Equal",
        "Expand",
        "Flatten",
        "Floor",
        "Gather",
        "GatherElements",
        "GatherND",
        "GlobalMaxPool",
        "Greater",
        "GreaterOrEqual",
        "Identity",
        "IsNaN",
        "Less",
        "LessOrEqual",
        "Max",
        "MaxPool",
        "Min",
        "Neg",
        "Pad",
        "ReduceMax",
        "ReduceMin",
        "Relu",
        "Reshape",
        "Round",
        "ScatterND",
        "Shape",
        "Sign",
        "Size",
        "Slice",
        "Split",
        "Squeeze",
        "TensorScatter",
        "Tile",
        "Transpose",
        "Trilu",
        "Unsqueeze",
        "Where",
    ]
)
REQUANTIZING = frozenset(
    [
        "QGemm",
        "QLinearAdd",
        "QLinearAveragePool",
        "QLinearConv",
        "QLinearGlobalAveragePool",
        "QLinearMatMul",
        "QLinearMul",
        "QLinearSigmoid",
        "QLinearSoftmax",
    ]
)
# Their error is in proportion to their operands, so a zero among their results is exact.
PROPORTIONAL = frozenset(["Conv", "ConvTranspose", "Gemm", "MatMul", "Mul", "Sqrt"])
# What attention is made of. Past any other op, a NaN may honestly become a number.
DEFINED_ON_NAN = frozenset(
    [
        "Add",
        "Attention",
        "Div",
        "Identity",
        "IsNaN",
        "MatMul",
        "Mul",
        "Softmax",
        "Transpose",
        "Where",
    ]
)
# Their other operands are scales, which say what to compute and are never rounded.
ONE_DATA_OPERAND = frozenset(["Resize", "QuantizeLinear", "DequantizeLinear"])
# Their results jump, so the margin must be given to their operand.
STEPS = frozenset(["Ceil", "DynamicQuantizeLinear", "Floor", "QuantizeLinear", "Round", "Sign"])
# How many times the largest change that noise made is still put down to rounding.
MARGIN = 4
TRIALS = 72
TRIALS_OF_A_STEP = 12
# Larger values are attention masks, which say nothing of a tensor's scale.
MASKED = 1e3


def allowances(model, feed, rounding):
    """After each trial, the error that is explained so far in each element of each output.

    The noise has the relative size `rounding`.
    """
    model = unrolled(onnx.load_from_string(model), feed)
    tensors = _all_tensors(model, feed)
    expected = [tensors[output.name] for output in model.graph.output]
    if _has_stray_nan(model.graph, tensors):
        yield [np.full(want.shape, np.inf) for want in expected]
        return
    weights = {weight.name for weight in model.graph.initializer}
    shaken = {n: tensors[n] for n in _rounded_tensors(model.graph, tensors) if n not in weights}
    approximate = {
        name
        for node in model.graph.node
        if node.op_type not in EXACT | PROPORTIONAL
        for name in node.output
    }
    sizes = {name: rounding * _sizes(shaken[name], name in approximate) for name in shaken}
    random = np.random.default_rng(0)
    allowed = [np.zeros(want.shape) for want in expected]
    for noisy, trials, margin in _experiments(_with_noise_inputs(model, shaken), tensors):
        session = open_cpu_session(noisy.SerializeToString())
        for trial in range(trials):
            draws = {n: size * random.standard_normal(size.shape) for n, size in sizes.items()}
            if trial % 3 == 2:  # late noise would hide an exact zero that early noise leads to
                for name in list(draws)[random.integers(len(draws) + 1) :]:
                    draws[name] = draws[name] * 0
            for sign in (1, -1):
                noise = {f"{n}_noise": _noise(shaken[n], sign * draws[n]) for n in shaken}
                moved = map(distances, session.run(None, feed | noise), expected)
                allowed = [np.maximum(a, margin * m) for a, m in zip(allowed, moved, strict=True)]
            yield allowed


def _experiments(model, tensors):
    """Models to shake, how often, and the margin that their results still need."""
    yield model, TRIALS, MARGIN
    for at, node in enumerate(model.graph.node):
        if node.op_type in STEPS:
            calm = tensors.get(node.input[0].removesuffix("_shaken"))
            if calm is not None and np.isfinite(calm).all():
                yield _with_margin_before(model, at, calm), TRIALS_OF_A_STEP, 1


def _with_margin_before(model, at, calm):
    """A model in which one node's operand strays MARGIN times as far from its calm value."""
    model = copy.deepcopy(model)
    graph, operand = model.graph, model.graph.node[at].input[0]
    graph.node[at].input[0] = "magnified"
    graph.initializer.append(onnx.numpy_helper.from_array(calm, "calm"))
    graph.initializer.append(onnx.numpy_helper.from_array(np.float32(MARGIN), "margin"))
    graph.node.insert(at, onnx.helper.make_node("Sub", [operand, "calm"], ["change"]))
    graph.node.insert(at + 1, onnx.helper.make_node("Mul", ["change", "margin"], ["wider"]))
    graph.node.insert(at + 2, onnx.helper.make_node("Add", ["calm", "wider"], ["magnified"]))
    return model


def distances(got, want):
    """The difference at each element. It is infinite where only one array holds NaN."""
    differs = (got != want) & ~(np.isnan(got) & np.isnan(want))
    gaps = np.zeros(want.shape)
    gaps[differs] = np.abs(got[differs].astype(np.float64) - want[differs])
    return np.where(np.isnan(gaps), np.inf, gaps)


def _has_stray_nan(graph, tensors):
    read = {
        name for node in graph.node if node.op_type not in DEFINED_ON_NAN for name in node.input
    }
    return any(np.isnan(tensors[name]).any() for name in read & tensors.keys())


def _all_tensors(model, feed):
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    known = {output.name for output in model.graph.output}
    for node in model.graph.node:
        exposed.graph.output.extend(
            onnx.ValueInfoProto(name=name) for name in node.output if name and name not in known
        )
    results = open_cpu_session(exposed.SerializeToString()).run(None, feed)
    return feed | {o.name: r for o, r in zip(exposed.graph.output, results, strict=True)}


def _rounded_tensors(graph, tensors):
    for node in graph.node:
        if node.op_type in REQUANTIZING:
            yield from node.output
        elif node.op_type not in EXACT:
            operands = node.input[:1] if node.op_type in ONE_DATA_OPERAND else node.input
            names = (name for name in (*operands, *node.output) if name in tensors)
            yield from (name for name in names if tensors[name].dtype == np.float32)


def _with_noise_inputs(model, shaken):
    """A model in which each reader of a shaken tensor sees it with a fed noise added."""
    graph, nodes = model.graph, []

    def shake(names):
        for name in filter(shaken.__contains__, names):
            nodes.append(onnx.helper.make_node("Add", [name, f"{name}_noise"], [f"{name}_shaken"]))
            element_type = onnx.helper.np_dtype_to_tensor_dtype(shaken[name].dtype)
            graph.input.append(
                onnx.helper.make_tensor_value_info(f"{name}_noise", element_type, None)
            )

    shake([declared.name for declared in graph.input])
    for node in graph.node:
        node.input[:] = [f"{name}_shaken" if name in shaken else name for name in node.input]
        nodes.append(node)
        shake(node.output)
    for output in graph.output:
        if output.name in shaken and shaken[output.name].dtype != np.float32:
            output.name += "_shaken"
    graph.CopyFrom(
        onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    )
    return model


def _sizes(tensor, is_approximate):
    """An approximation also errs on results near zero. The median is blind to outliers."""
    size = np.where(np.isfinite(tensor), np.abs(tensor.astype(np.float64)), 0)
    if is_approximate and size.size:
        return size + min(np.median(size), MASKED) + 0.01
    return size


def _noise(tensor, draw):
    if tensor.dtype == np.float32:
        return np.asarray(draw, np.float32)
    limits = np.iinfo(tensor.dtype)  # a requantised result may be one step off
    moved = np.clip(tensor + np.sign(draw), limits.min, limits.max).astype(tensor.dtype)
    return np.asarray(moved - tensor)
