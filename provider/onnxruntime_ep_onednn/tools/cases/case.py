"""A model with its inputs and settings, as the shared flags describe it."""

import os
from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path

from onnxruntime_ep_onednn.tools import terminal
from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.inputs import Feed, describe, read_inputs, type_name
from onnxruntime_ep_onednn.tools.cases.made_up_inputs import make_inputs
from onnxruntime_ep_onednn.tools.cases.model_file import read_model
from onnxruntime_ep_onednn.tools.errors import ToolError

F32_TOLERANCE = 5e-4  # sums taken in another order stay well inside this
ROUNDED_TOLERANCE = 0.1  # in bf16 or int8, one different rounding spreads through the later layers


@dataclass(frozen=True)
class Case:
    model: Path
    feed: Feed
    made_up: bool
    options: sessions.Options
    threads: int
    tolerance: float
    timeout: float | None

    def with_options(self, options: sessions.Options) -> "Case":
        return replace(self, options={**self.options, **options})

    def refusal(self, provider: str) -> str:
        """How to begin the message when a provider cannot run this."""
        inputs = "made-up inputs (try --shape or --inputs)" if self.made_up else "these inputs"
        return f"{provider} cannot run {self.model} on {inputs}"

    def inputs_as_json(self) -> dict[str, object]:
        return {
            name: {"type": type_name(value.dtype), "shape": value.shape, "made_up": self.made_up}
            for name, value in self.feed.items()
        }


def read_case(arguments: Namespace, *, may_be_compiled: bool = False) -> Case:
    """Read the shared flags, and say which inputs were made up."""
    model = read_model(arguments.model)
    if model.is_compiled and not may_be_compiled:
        raise ToolError(
            f"{model.path} is compiled, so the CPU provider cannot open it: give the original"
        )
    made_up = arguments.inputs is None
    if made_up:
        feed = make_inputs(model, dict(arguments.shape))
    else:
        feed = read_inputs(arguments.inputs, model)
    options = read_options(arguments)
    tolerance = arguments.tolerance
    if tolerance is None:
        rounded = model.quantised or "bf16" in options.get("precision", "").lower()
        tolerance = ROUNDED_TOLERANCE if rounded else F32_TOLERANCE
    if made_up and feed and not arguments.json:
        sizes = ", ".join(f"{name} {describe(value)}" for name, value in feed.items())
        terminal.say(f"Made-up inputs: {sizes}", "dim")
    return Case(model.path, feed, made_up, options, arguments.threads, tolerance, arguments.timeout)


def read_options(arguments: Namespace) -> dict[str, str]:
    """The options from the flags and the environment, which a bug report must state alike."""
    given = dict(arguments.option)
    variables = {name: f"ORT_DNNL_{name.upper()}" for name in sessions.probe(given)["options"]}
    inherited = {name: os.environ.get(variable, "").strip() for name, variable in variables.items()}
    return {name: value for name, value in inherited.items() if value} | given
