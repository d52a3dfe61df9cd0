"""The speed-ups over the CPU provider as one chart, with a row for each kind of model."""

import statistics
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.engines import CPU
from benchmarks.results import Results

KINDS = {
    "batch1": "large models",
    "batch8": "large models at batch 8",
    "deployed": "small and mobile models",
    "tiny": "a tiny model",
}
PRECISIONS = {"f32": "f32", "bf16": "precision=bf16", "int8": "int8"}
GAIN, LOSS, MEAN = "#0b62a4", "#c2410c", "#d5e5f3"


def speedups_by_kind(results: Results) -> Iterator[tuple[str, list[float]]]:
    for section in results.speed:
        for precision, rows in section.by_precision().items():
            if section.name in KINDS:
                label = f"{KINDS[section.name]}, {PRECISIONS[precision]}"
                yield label, [row.speedup[CPU].median for row in rows]
    if decoders := results.decoding:
        yield "language models, a prompt", [row.prompt.speedup.median for row in decoders]
        rates = (rate for row in decoders for rate in row.by_context.values())
        yield "language models, each token", [rate.speedup.median for rate in rates]


def draw(results: Results, path: Path) -> None:
    kinds = dict(speedups_by_kind(results))
    if not kinds:
        return
    figure = Figure(figsize=(8, 1.3 + 0.3 * len(kinds)), layout="constrained")
    axes = figure.subplots()
    means = [statistics.geometric_mean(speedups) for speedups in kinds.values()]
    axes.barh(range(len(kinds)), [mean - 1 for mean in means], 0.7, left=1, color=MEAN)
    for row, speedups in enumerate(kinds.values()):
        colours = [GAIN if speedup >= 1 else LOSS for speedup in speedups]
        axes.scatter(speedups, [row] * len(speedups), 14, colours, zorder=3)
    axes.axvline(1, color="#555555", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks([], minor=True)
    fastest = max(max(speedups) for speedups in kinds.values())
    ticks = [tick for tick in (1, 1.5, 2, 3, 4, 6, 8, 12) if tick <= max(fastest, 2)]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(kinds)), list(kinds))
    axes.set_ylim(len(kinds) - 0.4, -0.6)
    beside = axes.secondary_yaxis("right")
    beside.set_ticks(range(len(kinds)), [f"{mean:.2f}x" for mean in means], fontweight="bold")
    beside.spines["right"].set_visible(False)
    for one in axes, beside:
        one.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.set_xlabel("A dot is a model, and a bar ends at their geometric mean.", fontsize=9)
    title = f"Speed-up over ONNX Runtime's CPU provider\n{results.processor}"
    axes.set_title(title, loc="left", fontsize=10)
    figure.savefig(path, dpi=150)
