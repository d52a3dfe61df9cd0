"""A small graph that is drawn at random, with its operands."""

import math
import zlib
from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import onnx
import onnx.parser
from numpy.typing import DTypeLike

from onnxruntime_ep_onednn.tools.cases.arrays import Array, Feed, describe

T = TypeVar("T")
Shape = Sequence[int]

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
# From where a run's fixed cost stops mattering to well past the second-level cache.
FEWEST_ELEMENTS, MOST_ELEMENTS = 30_000, 2_000_000
SHORT_SIDES = (1, 2, 3, 4, 5, 8)
LONGEST_SMALL_SIDE = 16
LONGEST_SHOWN = 8
# How many outputs an op must have after the first.
UNREAD = {
    "DynamicQuantizeLinear": 2,
    "com.microsoft.GroupQueryAttention": 2,
    "com.microsoft.EmbedLayerNormalization": 1,
}


class Case:
    """The kind and the seed decide every draw. The last node's result is the output."""

    def __init__(self, kind: str, seed: int) -> None:
        self.kind, self.name = kind, f"{kind}:{seed}"
        self.feed: Feed = {}
        self.is_quantized = False
        self._random = np.random.default_rng([zlib.crc32(kind.encode()), seed])
        self._weights: Feed = {}
        self._nodes: list[str] = []

    def pick(self, *choices: T) -> T:
        return choices[self._random.integers(len(choices))]

    def chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def shuffled(self, values: Sequence[int]) -> list[int]:
        return [values[index] for index in self._random.permutation(len(values))]

    def size(self, low: int, high: int) -> int:
        """Even on a logarithmic scale, and often a multiple of 8, as in models."""
        size = round(math.exp(self._random.uniform(math.log(low), math.log(max(low, high)))))
        return size // 8 * 8 if size >= low + 8 and self.chance(0.5) else size

    def elements(self) -> int:
        return self.size(FEWEST_ELEMENTS, MOST_ELEMENTS)

    def shape(self, rank: int, elements: int | None = None) -> list[int]:
        """About so many elements, shared unevenly. Any axis may be very short, or very long."""
        left, sizes = elements or self.elements(), []
        for axes in range(rank, 1, -1):
            longest = min(left, round(3 * left ** (1 / axes)))
            sizes.append(self.pick(*SHORT_SIDES) if self.chance(0.3) else self.size(1, longest))
            left = max(left // sizes[-1], 1)
        return self.shuffled([*sizes, left])

    def image(self, elements: int | None = None, least_side: int = 4) -> list[int]:
        """A batch, channels, and one to three sides. Some are many small images."""
        elements, rank = elements or self.elements(), self.pick(1, 2, 2, 2, 3)
        channels = self.pick(*SHORT_SIDES) if self.chance(0.3) else self.size(8, 512)
        if self.chance(0.1):
            sides = [self.size(least_side, LONGEST_SMALL_SIDE) for _ in range(rank)]
            return [max(elements // (channels * math.prod(sides)), 1), channels, *sides]
        batch = self.pick(1, 1, 1, 2, 8)
        left, sides = elements // (batch * channels), []
        for axes in range(rank, 0, -1):
            skew = self.pick(1, 1, 1, 0.5, 0.2, 3) if axes > 1 else 1
            sides.append(max(round(left ** (1 / axes) * skew), least_side))
            left //= sides[-1]
        return [batch, channels, *sides]

    def any_shape(self) -> list[int]:
        return self.image() if self.chance(0.4) else self.shape(self.pick(2, 2, 3, 4))

    def axis(self, shape: Shape) -> int:
        return self.pick(*(axis for axis, size in enumerate(shape) if size > 1))

    def broadcast(self, shape: Shape) -> list[int]:
        return [self.pick(1, size) for size in shape]

    @staticmethod
    def fits(*shapes: Shape) -> bool:
        return max(map(math.prod, shapes)) <= 2 * MOST_ELEMENTS

    def values(self, shape: Shape, dtype: DTypeLike = np.float32, scale: float = 1) -> Array:
        """Integers keep to seven bits, at which no product saturates."""
        kind = np.dtype(dtype).kind
        if kind == "f":
            return np.asarray(self._random.standard_normal(shape, np.float32) * scale, dtype)
        low, high = {"b": (0, 2), "u": (0, 128), "i": (-64, 64)}[kind]
        return np.asarray(self._random.integers(low, high, shape, np.int8), dtype)

    def indices(self, shape: Shape, size: int) -> Array:
        return self._random.integers(size, size=shape)

    def fed(self, array: Array) -> str:
        self.feed[name := f"x{len(self.feed)}"] = array
        return name

    def constant(self, values: object, dtype: DTypeLike | None = None) -> str:
        self._weights[name := f"w{len(self._weights)}"] = np.asarray(values, dtype)
        return name

    def weight(self, array: Array) -> str:
        """Mostly constant."""
        return self.fed(array) if self.chance(0.25) else self.constant(array)

    def tensor(self, shape: Shape, dtype: DTypeLike = np.float32) -> str:
        """Row-major from the caller, or as a cheap convolution or a Transpose leaves it."""
        if dtype != np.float32 or not 3 <= len(shape) <= 5 or shape[1] > 512 or self.chance(0.6):
            return self.fed(self.values(shape, dtype))
        if self.chance(0.5):
            last = self.fed(self.values([shape[0], *shape[2:], shape[1]]))
            return self.node("Transpose", last, perm=[0, len(shape) - 1, *range(1, len(shape) - 1)])
        image = self.fed(self.values([shape[0], 4, *shape[2:]]))
        filters = self.values([shape[1], 4, *[1] * (len(shape) - 2)], scale=0.5)
        return self.node("Conv", image, self.constant(filters))

    def node(self, op: str, *inputs: str, **attributes: object) -> str:
        listed = ", ".join(f"{key}={value!r}" for key, value in attributes.items())
        listed = f"<{listed}>".replace("'", '"') if listed else ""
        result = f"v{len(self._nodes)}"
        results = ", ".join([result, *(f"{result}_{i}" for i in range(UNREAD.get(op, 0)))])
        self._nodes.append(f"{results} = {op}{listed}({', '.join(inputs)})")
        return result

    def model(self) -> onnx.ModelProto:
        model = onnx.parser.parse_model(f"{HEADER} case () => () {{{' '.join(self._nodes)}}}")
        for name, array in self.feed.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
        for name, array in self._weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        model.graph.output.add(name=f"v{len(self._nodes) - 1}")
        return model

    def __str__(self) -> str:
        operands = [f"{name}: {describe(array)}" for name, array in self.feed.items()]
        for name, array in self._weights.items():
            is_short = array.ndim < 2 and array.size <= LONGEST_SHOWN
            operands.append(f"{name}: {array if is_short else describe(array)!s}")
        return f"{'; '.join(self._nodes)} with {', '.join(operands)}"
