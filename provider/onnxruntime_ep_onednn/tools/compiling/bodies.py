"""Puts a graph with If, Loop or Scan nodes into a form that ONNX Runtime can compile."""

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from onnxruntime_ep_onednn.tools.cases import graphs


def owners(graph: GraphProto) -> list[NodeProto]:
    return [node for node in graph.node if list(graphs.bodies(node))]


def hoist_constants(main: GraphProto) -> None:
    """It cannot save a body's own, so they move to the main graph, under names of their own."""
    for body in [body for node in graphs.all_nodes(main) for body in graphs.bodies(node)]:
        renamed = {}
        for tensor in _take_constants(body):
            renamed[tensor.name] = f"{tensor.name} (constant {len(main.initializer)} of a body)"
            main.initializer.append(tensor)
            main.initializer[-1].name = renamed[tensor.name]
        _rename_reads(body, renamed)
        for name in {value.name for value in body.output} & renamed.keys():
            body.node.append(helper.make_node("Identity", [renamed[name]], [name]))


def expose_what_they_read(main: GraphProto) -> None:
    """As outputs, since it loses the contents or the type of what only a body reads."""
    read = {name for node in owners(main) for name in graphs.reads(node)}
    read -= {value.name for value in main.output}
    read -= {value.name for value in main.input} - {tensor.name for tensor in main.initializer}
    main.output.extend(ValueInfoProto(name=name) for name in sorted(read))


def _take_constants(body: GraphProto) -> list[TensorProto]:
    inputs = {value.name for value in body.input}
    taken = [tensor for tensor in body.initializer if tensor.name not in inputs]
    for tensor in taken:
        body.initializer.remove(tensor)
    for node in list(body.node):
        if node.op_type == "Constant" and node.attribute[0].HasField("t"):
            node.attribute[0].t.name = node.output[0]
            taken.append(node.attribute[0].t)
            body.node.remove(node)
    return taken


def _rename_reads(graph: GraphProto, renamed: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        for body in graphs.bodies(node):
            own = {value.name for value in body.input} | {one.name for one in body.initializer}
            _rename_reads(body, {old: new for old, new in renamed.items() if old not in own})
