"""The results as Markdown, ready for docs/performance.md."""

from collections.abc import Iterable, Iterator

from benchmarks.bound import THREADS, Bounds
from benchmarks.compiled import WORKERS, Compiled
from benchmarks.costs import Costs
from benchmarks.decoding import CONTEXTS, PROMPT, Decoding, Rate
from benchmarks.engines import CPU, ENGINES, OURS, PEERS
from benchmarks.kernels import KERNELS, KernelGains
from benchmarks.results import Results, SpeedSection, mean_speedup
from benchmarks.speed import Speed

VERSIONS = "Version {version}, oneDNN {onednn}, ONNX Runtime {onnxruntime}, OpenVINO {openvino}."


def markdown(results: Results) -> str:
    blocks = [f"{results.processor}. {VERSIONS.format_map(results.system)}"]
    for section in results.speed:
        blocks += _speed_blocks(section)
    if results.decoding:
        blocks += _decoding_blocks(results.decoding)
    if results.costs:
        blocks += _cost_blocks(results.costs)
    if results.compiled:
        blocks += _compiled_blocks(results.compiled)
    if results.bounds:
        blocks += _bound_blocks(results.bounds)
    if results.kernels:
        blocks += _kernel_blocks(results.kernels)
    blocks += [f"Not measured: {failure}" for failure in results.failures]
    return "\n\n".join(blocks) + "\n"


def _speed_blocks(section: SpeedSection) -> Iterator[str]:
    yield f"### {section.title}"
    yield (
        f"Milliseconds, and oneDNN's speed-up with the range of the middle half of the turns"
        f" ({section.turns} in all). The measured f32 peak is {section.peak_gflops:.0f} GFLOP/s."
    )
    rows: list[list[str]] = []
    for precision, group in section.by_precision().items():
        rows += map(_speed_cells, group)
        means = [f"**{mean:.2f}**" if (mean := mean_speedup(group, peer)) else "" for peer in PEERS]
        rows.append(["**geometric mean**", precision, *[""] * len(ENGINES), *means, ""])
    yield table([*ENGINES, *(f"over {peer}" for peer in PEERS), "of the f32 peak"], rows)
    for row in section.rows:
        for peer, problem in row.disagreements.items():
            yield f"{peer} gives other results for {row.model} in {row.precision}: {problem}."
        for peer, reason in row.refusals.items():
            yield f"{peer} cannot open {row.model}, which its mean leaves out: {reason}."


def _duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return ""
    return f"{milliseconds:.1f}" if milliseconds >= 1 else f"{milliseconds:.3f}"


def _speed_cells(row: Speed) -> list[str]:
    times = [_duration(row.milliseconds.get(engine)) for engine in ENGINES]
    ratios = [
        f"{r.median:.2f} ({r.low:.2f} to {r.high:.2f})" if r else ""
        for r in map(row.speedup.get, PEERS)
    ]
    return [row.model, row.precision, *times, *ratios, f"{row.share_of_peak:.0%}"]


def _decoding_blocks(rows: list[Decoding]) -> Iterator[str]:
    yield "### Decoding"
    yield (
        "Tokens a second on oneDNN and on the CPU provider, and the speed-up. The limit is what"
        " reading the weights and the cache once allows, at the measured"
        f" {rows[0].bandwidth / 1e9:.0f} GB/s. A cache that is fed back counts twice."
    )
    figures = [
        f"prompt of {PROMPT}",
        *(text for n in CONTEXTS for text in (f"after {n:,}", "of the limit")),
    ]
    cells = (
        [
            row.model,
            row.cache,
            *(
                cell
                for rate in (row.prompt, *row.by_context.values())
                for cell in _rate_cells(rate)
            ),
        ]
        for row in rows
    )
    yield table(figures, cells, second="cache")


def _rate_cells(rate: Rate) -> Iterator[str]:
    speeds = rate.tokens_a_second
    yield f"{speeds[OURS]:.0f} / {speeds[CPU]:.0f}, **{rate.speedup.median:.2f}**"
    if rate.share_of_limit is not None:
        yield f"{rate.share_of_limit:.0%}"


def _cost_blocks(costs: list[Costs]) -> Iterator[str]:
    yield "### First result and memory"
    yield (
        "Seconds from opening the model to its first result, and the megabytes that the process"
        " gains: held after three runs, with the peak in brackets."
    )
    headings = [f"{engine}, {unit}" for unit in ("s", "MB") for engine in ENGINES]
    yield table(headings, map(_cost_cells, costs))


def _cost_cells(row: Costs) -> list[str]:
    costs = row.by_engine.values()
    seconds = [f"{cost.first_result_seconds:.2f}" for cost in costs]
    memory = [f"{cost.held_megabytes:.0f} ({cost.peak_megabytes:.0f})" for cost in costs]
    return [row.model, row.precision, *seconds, *memory]


def _compiled_blocks(rows: list[Compiled]) -> Iterator[str]:
    yield "### Compiled models"
    yield (
        "Each gives the same bits as its original. Its speed is over the original's on oneDNN."
        " Opening is in a fresh process, from a file that the system has cached. The workers'"
        f" memory is what {WORKERS} processes gain in all once each has run."
    )
    headings = ["speed", "opens in ms", "CPU provider", "workers, MB", "CPU provider"]
    cells = (
        [
            row.model,
            f"{row.file_megabytes:.0f}",
            f"{row.speedup.median:.2f}",
            *(f"{1e3 * seconds:.0f}" for seconds in (row.opening_seconds, row.cpu_opening_seconds)),
            *(f"{size:.0f}" for size in (row.workers_megabytes, row.cpu_workers_megabytes)),
        ]
        for row in rows
    )
    yield table(headings, cells, second="file, MB")


def _bound_blocks(bounds: list[Bounds]) -> Iterator[str]:
    yield "### Many threads"
    yield (
        "A bound on the speed-up over one thread. Steps are planned for N threads and run on one,"
        " and each step's time is divided by the lesser of its tasks and N. It ignores dispatch"
        " and memory."
    )
    rows = ([b.model, b.precision, *(f"{b.by_threads[n]:.1f}" for n in THREADS)] for b in bounds)
    yield table([f"{count} threads" for count in THREADS], rows)


def _kernel_blocks(gains: list[KernelGains]) -> Iterator[str]:
    yield "### Kernels"
    yield (
        "The speed-up of the usual choice over one kernel for every product that it accepts, at"
        " batch 1 and without Winograd's algorithm."
    )
    rows = ([g.model, g.precision, *(f"{g.over[name]:.2f}" for name in KERNELS)] for g in gains)
    yield table([f"over `{name}`" for name in KERNELS], rows)


def table(figures: list[str], rows: Iterable[list[str]], second: str = "precision") -> str:
    lines = [["model", second, *figures], ["---", "---", *["---:"] * len(figures)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
