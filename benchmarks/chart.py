"""One section of the results as a bar chart."""

import math
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.engines import CPU, OPENVINO, OURS
from benchmarks.results import SpeedSection

COLOURS = {OURS: "#0b62a4", OPENVINO: "#b9c0c8"}
BAR = 0.38  # of the height of a model's row


def draw(section: SpeedSection, processor: str, path: Path) -> None:
    rows = section.rows
    # Both come from ratios taken turn by turn, as in the tables.
    speeds = {
        OURS: [row.speedup[CPU].median for row in rows],
        OPENVINO: [
            row.speedup[CPU].median / row.speedup[OPENVINO].median
            if OPENVINO in row.speedup
            else math.nan
            for row in rows
        ],
    }
    figure = Figure(figsize=(8, 1.6 + 0.42 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for offset, (engine, values) in zip((-BAR / 2, BAR / 2), speeds.items(), strict=True):
        places = [index + offset for index in range(len(rows))]
        bars = axes.barh(places, values, BAR, label=engine, color=COLOURS[engine])
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8)
    axes.axvline(1, color="#555555", linewidth=0.8, linestyle="--", label=CPU, zorder=0)
    labels = [f"{row.model} ({row.precision})" for row in rows]
    axes.set_yticks(range(len(rows)), labels, parse_math=False)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.margins(x=0.08)
    axes.set_xlabel("speed, where ONNX Runtime's CPU provider is 1 (longer is faster)")
    axes.set_title(f"{section.title}\n{processor}", loc="left", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=150)
