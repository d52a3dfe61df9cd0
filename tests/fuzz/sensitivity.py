"""How far a graph's results may honestly move when its arithmetic is rounded differently.

A Floor or a QuantizeLinear after a sum, or a difference of near equals, turns the last bit into a
large change. Rather than avoid such graphs, we add noise of the size of a rounding error round
each inexact node, on the CPU provider, and see how far the results move.
"""

import numpy as np
import onnx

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
        "Tile",
        "Transpose",
        "Trilu",
        "Unsqueeze",
        "Where",
    ]
)
REQUANTIZING = frozenset(["QLinearAdd", "QLinearConv", "QLinearMatMul"])
# Their other operands are scales, which say what to compute and are never rounded.
ONE_DATA_OPERAND = frozenset(["Resize", "QuantizeLinear", "DequantizeLinear"])
TRIALS = 6
# Larger values are attention masks, which say nothing of a tensor's scale.
MASKED = 1e3


def deviations(model, feed, rounding):
    """The largest change in each output under noise of relative size `rounding`."""
    model = onnx.load_from_string(model)
    tensors = _all_tensors(model, feed)
    if any(np.isnan(tensor).any() for tensor in tensors.values()):
        return [np.inf] * len(model.graph.output)
    shaken = {name: tensors[name] for name in _rounded_tensors(model.graph, tensors)}
    session = open_cpu_session(_with_noise_inputs(model, shaken))
    random = np.random.default_rng(0)
    worst = np.zeros(len(model.graph.output))
    for _ in range(TRIALS):
        draws = {name: random.standard_normal(tensor.shape) for name, tensor in shaken.items()}
        for sign in (1, -1):
            noise = {f"{n}_noise": _noise(shaken[n], sign * draws[n], rounding) for n in shaken}
            results = session.run(None, feed | noise)
            moved = map(distance, results, (tensors[o.name] for o in model.graph.output))
            worst = np.maximum(worst, list(moved))
    return list(worst)


def distance(got, want):
    """The largest difference between two arrays. It is infinite if only one holds NaN."""
    differs = (got != want) & ~(np.isnan(got) & np.isnan(want))
    gaps = np.abs(got[differs].astype(np.float64) - want[differs])
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))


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
    graph.CopyFrom(
        onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    )
    return model.SerializeToString()


def _noise(tensor, draw, rounding):
    if tensor.dtype != np.float32:  # a requantised result may be one step off
        limits = np.iinfo(tensor.dtype)
        moved = np.clip(tensor + np.sign(draw), limits.min, limits.max).astype(tensor.dtype)
        return np.asarray(moved - tensor)
    size = np.where(np.isfinite(tensor), np.abs(tensor), 0).astype(np.float64)
    typical = np.minimum(size, MASKED).mean() if size.size else 0
    return np.asarray(draw * rounding * (size + typical + 0.01), np.float32)
