"""Reads and rearranges an ONNX graph, whose nodes may hold bodies that are graphs too."""

from collections.abc import Iterator, Sequence
from graphlib import TopologicalSorter

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, helper

from onnxruntime_ep_onednn.tools.cases.arrays import Feed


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


def taken(nodes: Sequence[NodeProto], outputs: Sequence[str] = ()) -> list[str]:
    """What the nodes read, and those of the outputs, that they do not compute."""
    made = {name for node in nodes for name in node.output}
    wanted = dict.fromkeys([*(name for node in nodes for name in reads(node)), *outputs])
    return [name for name in wanted if name not in made]


def sort_nodes(graph: GraphProto) -> None:
    """Topologically, as ONNX asks and some converters forget."""
    producers = {name: at for at, node in enumerate(graph.node) for name in node.output}
    sources = {
        at: [producers[name] for name in reads(node) if name in producers]
        for at, node in enumerate(graph.node)
    }
    _set_nodes(graph, [graph.node[at] for at in TopologicalSorter(sources).static_order()])


def take_branches(graph: GraphProto, feed: Feed) -> bool:
    """Put its branch in place of each If whose condition is fed. Return whether there was one."""
    nodes: list[NodeProto] = []
    was_one = False
    for node in graph.node:
        if node.op_type != "If" or node.input[0] not in feed:
            nodes.append(node)
            continue
        was_one, side = True, "then_branch" if feed[node.input[0]].all() else "else_branch"
        branch = helper.get_node_attr_value(node, side)
        graph.initializer.extend(branch.initializer)
        nodes += branch.node
        for result, name in zip(branch.output, node.output, strict=True):
            if name and result.name != name:
                nodes.append(helper.make_node("Identity", [result.name], [name]))
    _set_nodes(graph, nodes)
    return was_one


def _set_nodes(graph: GraphProto, nodes: list[NodeProto]) -> None:
    count = len(graph.node)
    graph.node.extend(nodes)
    del graph.node[:count]
