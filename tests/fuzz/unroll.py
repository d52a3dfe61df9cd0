"""Replaces each If by the branch that a feed takes, and each Loop by its trips."""

import itertools

import numpy as np
import onnx


def unrolled(model, feed):
    """The model without bodies. Conditions and trip counts must be inputs or initializers."""
    graph, source = model.graph, onnx.GraphProto()
    source.CopyFrom(graph)
    graph.ClearField("node")
    graph.ClearField("value_info")
    _Unroller(graph, feed).copy_nodes(source, {})
    return model


class _Unroller:
    def __init__(self, graph, feed):
        self.graph, self.feed = graph, feed
        self.serials = itertools.count()

    def known(self, name):
        if name in self.feed:
            return self.feed[name]
        return onnx.numpy_helper.to_array(next(t for t in self.graph.initializer if t.name == name))

    def fresh(self):
        return f"unrolled{next(self.serials)}"

    def constant(self, array):
        self.graph.initializer.append(onnx.numpy_helper.from_array(array, name := self.fresh()))
        return name

    def emit(self, op, inputs, output=None, **attributes):
        output = output or self.fresh()
        self.graph.node.append(onnx.helper.make_node(op, inputs, [output], **attributes))
        return output

    def copy_nodes(self, graph, names):
        for node in graph.node:
            inputs, outputs = ([names.get(n, n) for n in one] for one in (node.input, node.output))
            bodies = {attribute.name: attribute.g for attribute in node.attribute}
            if node.op_type == "If":
                taken = "then_branch" if self.known(inputs[0]) else "else_branch"
                results = self.inline(bodies[taken], names, [])
            elif node.op_type == "Loop":
                results = self.repeat(bodies["body"], names, self.known(inputs[0]), inputs[2:])
            else:
                self.graph.node.add(
                    op_type=node.op_type,
                    domain=node.domain,
                    attribute=node.attribute,
                    input=inputs,
                    output=outputs,
                )
                continue
            for result, output in zip(results, outputs, strict=True):
                self.emit("Identity", [result], output)

    def inline(self, body, outer, arguments):
        names = outer | dict(zip((one.name for one in body.input), arguments, strict=True))
        names |= {t.name: self.constant(onnx.numpy_helper.to_array(t)) for t in body.initializer}
        names |= {name: self.fresh() for node in body.node for name in node.output if name}
        self.copy_nodes(body, names)
        return [names[output.name] for output in body.output]

    def repeat(self, body, names, trips, states):
        go_on, first_axis = self.constant(np.array(True)), self.constant(np.array([0]))
        scans = []
        for trip in range(trips):
            _, *results = self.inline(body, names, [self.constant(np.array(trip)), go_on, *states])
            states, scanned = results[: len(states)], results[len(states) :]
            scans.append([self.emit("Unsqueeze", [one, first_axis]) for one in scanned])
        return states + [self.emit("Concat", parts, axis=0) for parts in zip(*scans, strict=True)]
