"""What a hunt found, as Markdown."""

from statistics import median

from benchmarks.cliffs.timing import CLOSE, Timing

CLIFF = 2


def markdown(timings: list[Timing], failures: list[str], worst: int) -> str:
    slowest = sorted(timings, key=lambda timing: -timing.ratio)[:worst]
    blocks = ["\n".join(map(_line, slowest)), _by_kind(timings)] if timings else []
    blocks += [f"Not measured: {failure}" for failure in failures]
    blocks.append("To time a case again: `python -m benchmarks.cliffs --cases KIND:SEED`")
    return "\n\n".join(blocks)


def _line(timing: Timing) -> str:
    times = f"{timing.seconds * 1e6:.0f} against {timing.cpu_seconds * 1e6:.0f} µs"
    return f"- {timing.ratio:.2f} {timing.name} ({times}): {timing.graph}"


def _by_kind(timings: list[Timing]) -> str:
    kinds = dict.fromkeys(timing.kind for timing in timings)
    groups = {kind: [timing for timing in timings if timing.kind == kind] for kind in kinds}
    rows = [
        [kind, *_figures([timing.ratio for timing in group])]
        for kind, group in (groups | {"all": timings}).items()
    ]
    header = ["kind", "cases", "median", "worst", f"within {CLOSE}", f"past {CLIFF}"]
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _figures(ratios: list[float]) -> list[str]:
    return [
        str(len(ratios)),
        f"{median(ratios):.2f}",
        f"{max(ratios):.2f}",
        f"{sum(ratio <= CLOSE for ratio in ratios) / len(ratios):.1%}",
        str(sum(ratio > CLIFF for ratio in ratios)),
    ]
