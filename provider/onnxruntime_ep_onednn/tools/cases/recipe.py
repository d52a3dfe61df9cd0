"""What --inputs and --shape ask for, together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path

from onnxruntime_ep_onednn.tools.arguments import Size
from onnxruntime_ep_onednn.tools.cases.arrays import Feed
from onnxruntime_ep_onednn.tools.cases.inputs import read_inputs
from onnxruntime_ep_onednn.tools.cases.made_up_inputs import Shape, make_inputs
from onnxruntime_ep_onednn.tools.cases.model_file import Input, ModelFile, spelt_as_in
from onnxruntime_ep_onednn.tools.errors import ToolError
from onnxruntime_ep_onednn.tools.terminal import quoted

Pick = Callable[[range], int]
LARGEST: Pick = itemgetter(-1)


@dataclass(frozen=True)
class Recipe:
    model: ModelFile
    given: Feed
    shapes: dict[str, tuple[Size, ...]] = field(default_factory=dict)  # by input
    sizes: dict[str, Size] = field(default_factory=dict)  # by symbolic name

    @property
    def has_ranges(self) -> bool:
        in_shapes = (size for shape in self.shapes.values() for size in shape)
        return any(isinstance(size, range) for size in (*self.sizes.values(), *in_shapes))

    def feed(self, pick: Pick = LARGEST) -> Feed:
        sizes = {name: _settled(size, pick) for name, size in self.sizes.items()}
        shapes = self._settle_shapes(pick, dict(sizes))
        known = {name: value.shape for name, value in self.given.items()} | shapes
        for name, shape in known.items():
            self.model.inputs[name].check_shape(shape, "--shape")
            for axis, symbol in self.model.inputs[name].symbols.items():
                if symbol in self.sizes and shape[axis] != sizes[symbol]:
                    raise ToolError(
                        f"--shape sets '{symbol}' to {sizes[symbol]},"
                        f" but input '{name}' has {shape[axis]} there"
                    )
                sizes[symbol] = shape[axis]
        return make_inputs(self.model, self.given, shapes, self.model.implied_sizes | sizes)

    def _settle_shapes(self, pick: Pick, by_symbol: dict[str, int]) -> dict[str, Shape]:
        """Ranges give one size if they are for the same symbol, or alike and on the same axis."""
        by_place: dict[tuple[int, range], int] = {}

        def settle(symbol: str | None, axis: int, size: Size) -> int:
            if isinstance(size, int):
                return size
            picked = by_place.setdefault((axis, size), pick(size))
            return by_symbol.setdefault(symbol, picked) if symbol else picked

        return {
            name: tuple(
                settle(self.model.inputs[name].symbols.get(axis), axis, size)
                for axis, size in enumerate(shape)
            )
            for name, shape in self.shapes.items()
        }


def read_recipe(
    model: ModelFile, inputs: Path | None, flags: Iterable[tuple[str, tuple[Size, ...]]]
) -> Recipe:
    recipe = Recipe(model, read_inputs(inputs, model) if inputs else {})
    for name, shape in flags:
        symbol = spelt_as_in(model.symbols, name)
        if symbol in model.symbols and name not in model.inputs:
            if len(shape) != 1:
                raise ToolError(f"--shape: '{symbol}' is a size, and takes one number")
            recipe.sizes[symbol] = shape[0]
        elif (item := _shaped_input(recipe, name)).name in recipe.given:
            raise ToolError(f"--shape is not allowed for '{item.name}', which {inputs} holds")
        else:
            recipe.shapes[item.name] = shape
    return recipe


def _shaped_input(recipe: Recipe, name: str) -> Input:
    model = recipe.model
    if not name:
        return model.only_input("--shape names no input", "write NAME=1x3x224x224", recipe.given)
    if found := model.find_input(name):
        return found
    inputs = quoted(item.name for item in model.required_inputs)
    sizes = f", with the sizes {quoted(model.symbols)}" if model.symbols else ""
    raise ToolError(f"--shape: the model has no input or size '{name}'; it takes {inputs}{sizes}")


def _settled(size: Size, pick: Pick) -> int:
    return size if isinstance(size, int) else pick(size)
