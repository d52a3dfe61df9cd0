"""Times several engines in turns, so that their ratios hold while the machine's speed drifts."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

TURNS = 9
TURN_SECONDS = 0.15
# An engine's threads spin for a while after its last run, and would slow the next engine down.
REST_SECONDS = 0.1


@dataclass(frozen=True)
class Spread:
    """The median of some measurements, and the range that holds their middle half."""

    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        if len(values) == 1:
            return cls(values[0], values[0], values[0])
        low, median, high = statistics.quantiles(values, n=4, method="inclusive")
        return cls(median, low, high)


def time_in_turns(
    engines: Mapping[str, Callable[[], object]],
    turns: int = TURNS,
    turn_seconds: float = TURN_SECONDS,
) -> dict[str, list[float]]:
    """Return, for each engine, its median seconds per call in each turn."""
    seconds: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(turns):
        for name, call in engines.items():
            seconds[name].append(_take_turn(call, turn_seconds))
    return seconds


def speedup(seconds: Sequence[float], baseline: Sequence[float]) -> Spread:
    """How many times as fast as the baseline an engine was, taken turn by turn."""
    return Spread.of([theirs / ours for ours, theirs in zip(seconds, baseline, strict=True)])


def warm_up(call: Callable[[], object]) -> None:
    time.sleep(REST_SECONDS)
    call()  # wakes the threads and fills the caches


def seconds_for(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _take_turn(call: Callable[[], object], turn_seconds: float) -> float:
    warm_up(call)
    times: list[float] = []
    end = time.perf_counter() + turn_seconds
    while len(times) < 2 or time.perf_counter() < end:
        times.append(seconds_for(call))
    return statistics.median(times)
