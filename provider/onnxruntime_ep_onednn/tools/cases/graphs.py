"""Questions about an ONNX graph, whose nodes may hold bodies that are graphs too."""

from collections.abc import Iterator

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto


def node_name(node: NodeProto) -> str:
    """The name by which the provider knows a node."""
    return node.name or next((name for name in node.output if name), "")


def bodies(node: NodeProto) -> Iterator[GraphProto]:
    return (item.g for item in node.attribute if item.type == AttributeProto.GRAPH)


def all_nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for body in bodies(node):
            yield from all_nodes(body)


def all_tensors(graph: GraphProto) -> Iterator[TensorProto]:
    """Initializers and tensor attributes, at any depth."""
    yield from graph.initializer
    for node in all_nodes(graph):
        yield from (item.t for item in node.attribute if item.type == AttributeProto.TENSOR)
        for body in bodies(node):
            yield from body.initializer


def external_tensors(graph: GraphProto) -> list[TensorProto]:
    return [one for one in all_tensors(graph) if one.data_location == TensorProto.EXTERNAL]


def reads(node: NodeProto) -> list[str]:
    """A node's inputs, and what its bodies take from the scope around them."""
    names = list(node.input)
    for body in bodies(node):
        local = {value.name for value in body.input}
        local |= {tensor.name for tensor in body.initializer}
        local |= {name for inner in body.node for name in inner.output}
        used = [name for inner in body.node for name in reads(inner)]
        used += [value.name for value in body.output]
        names += [name for name in used if name not in local]
    return [name for name in dict.fromkeys(names) if name]
