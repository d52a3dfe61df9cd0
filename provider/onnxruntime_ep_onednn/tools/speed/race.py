"""Times a case on both providers."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnxruntime as ort

from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.arrays import Feed
from onnxruntime_ep_onednn.tools.cases.case import Case, in_words
from onnxruntime_ep_onednn.tools.errors import explained_as
from onnxruntime_ep_onednn.tools.speed import timing

FEWEST_DRAWS, MOST_DRAWS = 4, 64  # of shapes, for one turn


@dataclass(frozen=True)
class Speed:
    speedup: float
    spread: tuple[float, float]  # the middle half of the turns lies between these
    onednn_milliseconds: float
    cpu_milliseconds: float
    turns: int
    partitions: int
    shapes: int  # how many different ones were timed
    onednn_opening_seconds: float
    cpu_opening_seconds: float

    def __str__(self) -> str:
        low, high = self.spread
        return f"{self.speedup:.2f}x ({low:.2f}x to {high:.2f}x in the middle half of the turns)"


def measure_speed(case: Case, turns: int) -> Speed:
    settings = sessions.session_options(case.threads)
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    with explained_as(case.refusal("the CPU provider")):
        start = time.perf_counter()
        cpu = sessions.open_cpu(case.model, sessions.session_options(case.threads))
        cpu_opening = time.perf_counter() - start
        first_run = timing.seconds_for(partial(cpu.run, None, case.feed))
    with explained_as(f"only the CPU provider runs {case.model} (try `onednn-ep reduce`)"):
        start = time.perf_counter()
        onednn = sessions.open_onednn(case.model, settings, case.options)
        opening = time.perf_counter() - start
        if case.recipe.has_ranges:
            draws = int(np.clip(timing.TURN_SECONDS / first_run, FEWEST_DRAWS, MOST_DRAWS))
            seconds, shapes = _time_drawn_shapes(case, onednn, cpu, turns, draws)
        else:
            runs = {"onednn": onednn.run, "cpu": cpu.run}
            calls = {name: partial(run, None, case.feed) for name, run in runs.items()}
            seconds, shapes = timing.time_in_turns(calls, turns), 1
    ratio = timing.speedup(seconds["onednn"], baseline=seconds["cpu"])
    return Speed(
        speedup=ratio.median,
        spread=(ratio.low, ratio.high),
        onednn_milliseconds=1e3 * statistics.median(seconds["onednn"]),
        cpu_milliseconds=1e3 * statistics.median(seconds["cpu"]),
        turns=turns,
        partitions=_count_partitions(case, onednn),
        shapes=shapes,
        onednn_opening_seconds=opening,
        cpu_opening_seconds=cpu_opening,
    )


def _count_partitions(case: Case, onednn: ort.InferenceSession) -> int:
    if sessions.is_ort_format(case.model):  # of which ONNX Runtime records nothing
        quiet = case.with_options(sessions.NO_LOG_OR_DUMPS)
        return len(sessions.placement(case.model, quiet.options)["partitions"])
    groups = onednn.get_provider_graph_assignment_info()
    return sum(group.ep_name != sessions.CPU for group in groups)


def _time_drawn_shapes(
    case: Case, onednn: ort.InferenceSession, cpu: ort.InferenceSession, turns: int, draws: int
) -> tuple[dict[str, list[float]], int]:
    """In a turn, each provider runs the same fresh draws once, so new shapes cost what they do."""
    random = np.random.default_rng(0)

    def pick(sizes: range) -> int:
        return sizes[random.integers(len(sizes))]

    def run_on_cpu(feed: Feed) -> None:
        try:
            cpu.run(None, feed)
        except Exception:
            with explained_as(f"the CPU provider cannot run {case.model} on {in_words(feed)}"):
                raise

    runs: dict[str, Callable[[Feed], object]] = {
        "cpu": run_on_cpu,
        "onednn": partial(onednn.run, None),
    }
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    shapes = set()
    for _ in range(turns):
        feeds = [case.recipe.feed(pick) for _ in range(draws)]
        shapes |= {tuple(value.shape for value in feed.values()) for feed in feeds}
        for name, run in runs.items():
            timing.warm_up(partial(run, case.feed))
            seconds[name].append(
                statistics.mean(timing.seconds_for(partial(run, feed)) for feed in feeds)
            )
    return seconds, len(shapes)
