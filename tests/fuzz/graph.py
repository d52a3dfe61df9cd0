"""A graph under construction, which knows each value's shape in both of its two feeds."""

import contextlib
import itertools
import math
import operator
import random
from dataclasses import dataclass

import numpy as np
import onnx

from tests.support import node

FLOAT = np.dtype(np.float32)
BOOL = np.dtype(np.bool_)
INT64 = np.dtype(np.int64)
SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33]
LONG_SIZES = [63, 64, 65, 130, 257, 1031]
# Later nodes read no value that is larger, which keeps every graph quick.
MOST_ELEMENTS = 40_000


@dataclass(frozen=True)
class Dim:
    """The size of an axis in each feed."""

    first: int
    second: int

    def __iter__(self):
        return iter((self.first, self.second))

    def map(self, function, other=None):
        if other is None:
            return Dim(*map(function, self))
        return Dim(*map(function, self, dim(other)))

    def __add__(self, other):
        return self.map(operator.add, other)

    def __mul__(self, other):
        return self.map(operator.mul, other)

    def __floordiv__(self, other):
        return self.map(operator.floordiv, other)

    @property
    def fixed(self):
        """The size if both feeds agree on it, as weights require, or else None."""
        return self.first if self.first == self.second else None


def dim(size):
    return size if isinstance(size, Dim) else Dim(size, size)


ONE = dim(1)


def product(shape):
    return math.prod(map(dim, shape), start=ONE)


def in_each_feed(shape):
    return [tuple(dim(size).first for size in shape), tuple(dim(size).second for size in shape)]


def broadcast(*shapes):
    """The shape to which these broadcast, or None."""
    try:
        results = [
            np.broadcast_shapes(*each) for each in zip(*map(in_each_feed, shapes), strict=True)
        ]
    except ValueError:
        return None
    return tuple(map(Dim, *results))


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[Dim, ...]
    dtype: np.dtype

    @property
    def rank(self):
        return len(self.shape)

    @property
    def filled(self):
        """Whether it has elements in both feeds."""
        return min(product(self.shape)) > 0

    def resized(self, axis, size):
        shape = list(self.shape)
        shape[axis] = dim(size)
        return shape


class Body:
    """The graph of an If or a Loop. Its repr is its text, as that of any attribute."""

    def __init__(self, graph):
        self.graph, self.name = graph, graph.new_name()
        self.inputs, self.outputs, self.nodes = [], [], []

    def input(self, shape, dtype):
        self.inputs.append(Value(self.graph.new_name(), tuple(shape), dtype))
        return self.inputs[-1]

    def __repr__(self):
        inputs = ", ".join(map(_declaration, self.inputs))
        outputs = ", ".join(value.name for value in self.outputs)
        return f"{self.name} ({inputs}) => ({outputs}) {{ {''.join(self.nodes)} }}"


def _declaration(value):
    element = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(value.dtype))
    axes = f"[{','.join('?' * value.rank)}]" if value.rank else ""
    return f"{element.lower()}{axes} {value.name}"


class Graph:
    def __init__(self, opset, rules, full_range):
        self.opset = opset
        self.rules = rules
        self.full_range = full_range
        self.stale_ranks = {}
        self.unsized = set()  # inputs whose length the model must not declare
        self.serials = itertools.count()
        self.nodes = []
        self.nesting = 0  # of the body that nodes go into
        self.feeds = [{}, {}]
        self.weights = {}
        self.values = []
        self.computed = []
        self.reseed(0)

    def reseed(self, seed):
        self.random = random.Random(seed)
        self.data = np.random.default_rng(seed)

    def new_name(self):
        return f"v{next(self.serials)}"

    @contextlib.contextmanager
    def body(self):
        """Nodes that are added meanwhile go into a Body, and their values stay there."""
        body, outer = Body(self), (self.nodes, self.values, self.computed)
        self.nodes, self.values, self.computed = body.nodes, list(self.values), []
        self.nesting += 1
        yield body
        self.nesting -= 1
        self.nodes, self.values, self.computed = outer

    def chance(self, probability):
        return self.random.random() < probability

    def choose(self, *choices):
        return self.random.choice(choices)

    def axis(self, value):
        """Any axis of the value, counted from either end."""
        return self.random.randrange(-value.rank, value.rank)

    def size(self, sizes=SIZES):
        """A size that often differs between the feeds."""
        first = self.choose(*sizes)
        return Dim(first, self.choose(*sizes) if self.chance(0.4) else first)

    def shape(self, rank):
        """A shape that is sometimes empty in one feed, and sometimes long."""
        shape = [self.size(SIZES if rank < 4 else SIZES[:7]) for _ in range(rank)]
        if rank and self.chance(0.2):
            special = Dim(2, 0) if self.chance(0.3) else self.size(LONG_SIZES)
            shape[self.random.randrange(rank)] = special
        return shape if max(product(shape)) <= MOST_ELEMENTS else self.shape(rank)

    def array(self, shape, dtype=FLOAT):
        if dtype == FLOAT:
            return np.asarray(self.data.standard_normal(shape, np.float32))
        low, high = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[np.dtype(dtype).kind]
        return np.asarray(self.data.integers(low, high, shape), dtype)

    def feed(self, first, second):
        """A graph input with these contents."""
        arrays = np.asarray(first), np.asarray(second)
        name = f"x{len(self.feeds[0])}"
        for feed, array in zip(self.feeds, arrays, strict=True):
            feed[name] = array
        return Value(name, tuple(map(Dim, arrays[0].shape, arrays[1].shape)), arrays[0].dtype)

    def input(self, shape, dtype=FLOAT):
        """A graph input with random contents, which later nodes may read too."""
        value = self.feed(*(self.array(each, dtype) for each in in_each_feed(shape)))
        return self._offer(value)

    def constant(self, array, dtype=None):
        array = np.asarray(array, dtype)
        name = f"w{len(self.weights)}"
        self.weights[name] = array
        return Value(name, tuple(map(dim, array.shape)), array.dtype)

    def scalar(self, number):
        return self.constant(number, FLOAT)

    def operand(self, array, dtype=None):
        """Usually a constant, but sometimes fed."""
        array = np.asarray(array, dtype)
        return self.feed(array, array) if self.chance(0.15) else self.constant(array)

    def weight(self, *shape, fan_in=1):
        """Weights that keep a sum of `fan_in` products near 1."""
        arrays = [self.array(shape) / np.float32(max(fan_in, 1) ** 0.5) for _ in self.feeds]
        return self.feed(*arrays) if self.chance(0.1) else self.constant(arrays[0])

    def sizes(self, dims):
        """An int64 vector of sizes, which must be fed if the feeds disagree on them."""
        first, second = (np.array(each, INT64) for each in in_each_feed(dims))
        return self.operand(first) if np.array_equal(first, second) else self.feed(first, second)

    def emit(self, op, *inputs, shape=None, dtype=None, **attributes):
        """Add a node. By default its result has the broadcast shape and the first input's type."""
        if shape is None:
            shape = broadcast(*(value.shape for value in inputs if value))
        return self.emit_many(op, inputs, [(shape, dtype or inputs[0].dtype)], **attributes)[0]

    def emit_many(self, op, inputs, results, **attributes):
        """Each result is a shape and a type, or None for an output that is left out."""
        outputs = [
            result and Value(self.new_name(), tuple(map(dim, result[0])), np.dtype(result[1]))
            for result in results
        ]
        listed = [", ".join(v.name if v else '""' for v in values) for values in (inputs, outputs)]
        self.nodes.append(node(op, *listed, **attributes))
        outputs = list(filter(None, outputs))
        self.computed += outputs
        return [self._offer(value) for value in outputs]

    def _offer(self, value):
        if max(product(value.shape)) <= MOST_ELEMENTS:
            self.values.append(value)
        return value

    def hide_all_but(self, value, since):
        """Keep later nodes from reading the inner values of a pattern, such as a mask of -inf."""
        self.hide(since)
        return self._offer(value)

    def hide(self, since):
        del self.values[since:]

    def find(self, suits):
        """An earlier value that suits, most often the latest, or else None."""
        found = [value for value in self.values if suits(value)]
        if not found:
            return None
        return found[-1] if self.chance(0.6) else self.choose(*found)

    def pick(self, least_rank=0, dtype=None, suits=lambda _: True):
        """An earlier value that suits, or else a new input."""

        def usable(value):
            return (
                value.rank >= least_rank and (dtype or value.dtype) == value.dtype and suits(value)
            )

        found = self.find(usable)
        while not found:
            rank = max(least_rank, self.choose(0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6))
            kind = np.dtype(dtype or self.choose(*[FLOAT] * 6, INT64, np.int32, BOOL))
            candidate = Value("", tuple(self.shape(rank)), kind)
            found = usable(candidate) and self.input(candidate.shape, kind)
        return found

    def partner(self, value, dtype=None):
        """A second operand for an elementwise op: either side, or both, may have to broadcast."""
        dtype = dtype or value.dtype

        def suits(other):
            shape = other.dtype == dtype and broadcast(value.shape, other.shape)
            return bool(shape) and max(product(shape)) <= MOST_ELEMENTS

        if self.chance(0.4) and (found := self.find(suits)):
            return found
        shape = list(value.shape)
        if self.chance(0.7):
            shape = [self._broadcast_with(size) for size in shape[self.choose(0, 0, 1, 2, 9) :]]
        if not suits(Value("", tuple(shape), dtype)):
            shape = []
        if all(size.fixed for size in shape) and self.chance(0.6):
            return self.constant(self.array(in_each_feed(shape)[0], dtype))
        return self.input(shape, dtype)

    def _broadcast_with(self, size):
        if size == ONE:
            return self.size([1, 1, 1, 3])
        return self.choose(size, size, ONE, ONE, Dim(size.first, 1), Dim(1, size.second))
