"""A model with its inputs and settings, as the shared flags describe it."""

import os
from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path

from onnxruntime_ep_onednn.tools import terminal
from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.arrays import Feed, describe, type_name
from onnxruntime_ep_onednn.tools.cases.model_file import ModelFile, read_model
from onnxruntime_ep_onednn.tools.cases.recipe import Recipe, read_recipe
from onnxruntime_ep_onednn.tools.errors import ToolError

F32_TOLERANCE = 5e-4  # sums taken in another order stay well inside this
FLOAT16_TOLERANCE = 0.02  # some twenty roundings, which only the CPU provider makes between ops
ROUNDED_TOLERANCE = 0.1  # in bf16 or int8, one different rounding spreads through the later layers
MOST_INPUTS_SHOWN = 6


@dataclass(frozen=True)
class Case:
    model: Path
    feed: Feed
    recipe: Recipe  # of the user's own case, from which this one may have been cut
    options: sessions.Options
    threads: int
    tolerance: float
    by_layers: bool  # it rounds, and the user gave no tolerance
    timeout: float | None

    @property
    def made_up(self) -> Feed:
        return {name: value for name, value in self.feed.items() if name not in self.recipe.given}

    def with_options(self, options: sessions.Options) -> "Case":
        return replace(self, options={**self.options, **options})

    def refusal(self, provider: str) -> str:
        """How to begin the message when a provider cannot run this."""
        inputs = "made-up inputs (try --shape or --inputs)" if self.made_up else "these inputs"
        return f"{provider} cannot run {self.model} on {inputs}"

    def inputs_as_json(self) -> dict[str, object]:
        made_up = self.made_up
        return {
            name: {"type": type_name(value.dtype), "shape": value.shape, "made_up": name in made_up}
            for name, value in self.feed.items()
        }


def read_case(
    arguments: Namespace, *, may_be_compiled: bool = False, may_have_ranges: bool = False
) -> Case:
    """Read the shared flags, and say which inputs were made up."""
    model = read_model(arguments.model)
    if model.is_compiled and not may_be_compiled:
        raise ToolError(
            f"{model.path} is compiled, so the CPU provider cannot open it: give the original"
        )
    recipe = read_recipe(model, arguments.inputs, arguments.shape)
    if recipe.has_ranges and not may_have_ranges:
        raise ToolError("--shape: only `onednn-ep bench` takes a range of sizes")
    options = read_options(arguments)
    usual, given = _usual_tolerance(model, options), arguments.tolerance
    case = Case(
        model.path,
        recipe.feed(),
        recipe,
        options,
        arguments.threads,
        tolerance=usual if given is None else given,
        by_layers=given is None and usual > F32_TOLERANCE,
        timeout=arguments.timeout,
    )
    if case.made_up and not arguments.json:
        extent = ", at their largest" if recipe.has_ranges else ""
        terminal.say(f"Made-up inputs{extent}: {in_words(case.made_up)}", "dim")
    return case


def in_words(feed: Feed) -> str:
    inputs = [f"{name} {describe(value)}" for name, value in feed.items()]
    return terminal.some(inputs, MOST_INPUTS_SHOWN)


def rounds_to_bf16(options: sessions.Options) -> bool:
    return "bf16" in options.get("precision", "").lower()


def _usual_tolerance(model: ModelFile, options: sessions.Options) -> float:
    if model.quantised or rounds_to_bf16(options):
        return ROUNDED_TOLERANCE
    return FLOAT16_TOLERANCE if model.has_halves else F32_TOLERANCE


def read_options(arguments: Namespace) -> dict[str, str]:
    """The options from the flags and the environment, which a bug report must state alike."""
    given = dict(arguments.option)
    variables = {name: f"ORT_DNNL_{name.upper()}" for name in sessions.probe(given)["options"]}
    inherited = {name: os.environ.get(variable, "").strip() for name, variable in variables.items()}
    return {name: value for name, value in inherited.items() if value} | given
