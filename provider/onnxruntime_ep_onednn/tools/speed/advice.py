"""Measures a case, and says what its user might do to make it faster."""

import glob
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.case import Case, rounds_to_bf16
from onnxruntime_ep_onednn.tools.report import Report, declined_by_reason, op_counts
from onnxruntime_ep_onednn.tools.speed.race import Speed, measure_speed
from onnxruntime_ep_onednn.tools.speed.steps import Step, measure_steps, total
from onnxruntime_ep_onednn.tools.terminal import some

STAGES = 3
PROFILED_MILLISECONDS, FEWEST_RUNS, MOST_RUNS = 1000, 3, 100
BF16_TURNS = 3

NOISE = 0.03  # speeds that differ by less are the same
WIDE_SPREAD = 0.25
NOTABLE_SHARE = 0.05  # of the time
MOST_REASONS = 2
MANY_PARTITIONS = 4
CONVOLUTIONS = {"conv", "conv_transpose"}
PRODUCTS = {*CONVOLUTIONS, "matmul", "attention"}
PRODUCTS_SHARE = 0.5  # with less of the time in products, fewer bits gain little
WORTHWHILE_GAIN = 1.15  # over f32, for giving up its accuracy
TINY_MILLISECONDS = 0.1
SLOW_OPENING_SECONDS = 0.25


@dataclass(frozen=True)
class Evidence:
    case: Case
    speed: Speed
    report: Report
    steps: list[Step]
    bf16_speedup: float | None = None  # if that was worth trying

    @property
    def is_faster(self) -> bool:
        return self.speed.partitions > 0 and self.speed.spread[0] > 1 + NOISE

    @property
    def is_slower(self) -> bool:
        return self.speed.partitions > 0 and self.speed.spread[1] < 1 - NOISE

    @property
    def coverage(self) -> float:
        return self.share(lambda step: step.partition)

    @property
    def could_use_fewer_bits(self) -> bool:
        return (
            not self.case.recipe.model.quantised
            and self.speed.onednn_milliseconds > TINY_MILLISECONDS
            and self.share_of_kinds(PRODUCTS) > PRODUCTS_SHARE
        )

    def share_of_kinds(self, kinds: set[str]) -> float:
        return self.share(lambda step: step.kind in kinds)

    def share(self, counts: Callable[[Step], object]) -> float:
        return total(filter(counts, self.steps)) / (total(self.steps) or 1)


def gather_evidence(case: Case, turns: int, begin: Callable[[str], None]) -> Evidence:
    """`begin` is told of each of the STAGES."""
    case = case.with_options(sessions.NO_LOG_OR_DUMPS)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the trial has shown them
        begin("timing both providers")
        speed = measure_speed(case, turns)
        begin("timing each step")
        runs = int(PROFILED_MILLISECONDS / speed.onednn_milliseconds)
        report, steps = measure_steps(case, min(max(runs, FEWEST_RUNS), MOST_RUNS))
        evidence = Evidence(case, speed, report, steps)
        has_bf16_to_try = report["processor"]["bf16"] and not rounds_to_bf16(case.options)
        if not (has_bf16_to_try and evidence.could_use_fewer_bits):
            return evidence
        begin("trying bf16")
        in_bf16 = measure_speed(case.with_options({"precision": "bf16"}), min(turns, BF16_TURNS))
    return Evidence(case, speed, report, steps, in_bf16.speedup)


def advise(evidence: Evidence) -> list[str]:
    advisers = _on_speed, _on_declined_nodes, _on_bf16, _on_quantising, _on_compiling
    return [sentence for adviser in advisers for sentence in adviser(evidence)]


def _on_speed(evidence: Evidence) -> Iterator[str]:
    speed = evidence.speed
    if evidence.is_faster or not speed.partitions:
        return
    if speed.spread[1] - speed.spread[0] > WIDE_SPREAD * speed.speedup:
        yield "The timings stray widely. Check again on an idle machine, or with more --turns."
    elif speed.cpu_milliseconds < TINY_MILLISECONDS:
        yield "A run this short is nearly all ONNX Runtime's fixed cost. Try a larger batch."
    elif evidence.coverage > 0.5:
        shares = {
            kind: evidence.share_of_kinds({kind}) for kind in {s.kind for s in evidence.steps}
        }
        slowest = max(shares, key=shares.__getitem__)
        yield (
            f"{shares[slowest]:.0%} of the time is in {slowest} steps, which gain nothing here."
            " `onednn-ep profile` lists them."
        )
    if evidence.is_slower:
        pattern = glob.escape(evidence.case.model.name).replace(",", "?")
        yield f"To spare this model in a program, set the option exclude_models to {pattern}."


def _on_declined_nodes(evidence: Evidence) -> Iterator[str]:
    declined = [node for node in evidence.report["nodes"] if not node["partition"]]
    # ONNX Runtime renames what it fuses or gives another layout, but mostly keeps an op's type.
    reasons = {node[key]: node["reason"] for key in ("op_type", "name") for node in declined}
    by_reason = declined_by_reason(evidence.report)

    def share_of(reason: str) -> float:
        return evidence.share(
            lambda step: (
                not step.partition and reasons.get(step.nodes[0], reasons.get(step.kind)) == reason
            )
        )

    partitions = evidence.speed.partitions
    for place, reason in enumerate(sorted(by_reason, key=share_of, reverse=True)[:MOST_REASONS]):
        if share_of(reason) >= NOTABLE_SHARE or (place == 0 and not partitions):
            remedy = " Another export may avoid that." if "not supported" in reason else ""
            yield (
                f"{share_of(reason):.0%} of the time is in nodes that the provider declines"
                f" ({some(op_counts(by_reason[reason]))}): {reason}.{remedy}"
            )
    if partitions >= MANY_PARTITIONS:
        yield (
            f"Declined nodes ({some(op_counts(declined))}) cut the model into {partitions:,}"
            " partitions, and each cut costs copies and fusions. `onednn-ep explain` says why."
        )


def _on_bf16(evidence: Evidence) -> Iterator[str]:
    speedup = evidence.bf16_speedup
    if speedup and speedup > WORTHWHILE_GAIN * max(evidence.speed.speedup, 1):
        yield (
            f"With the option precision=bf16 the speed-up was {speedup:.1f}x. Products then keep"
            " about three digits, so check that on your own data."
        )


def _on_quantising(evidence: Evidence) -> Iterator[str]:
    if not evidence.could_use_fewer_bits:
        return
    is_decoder = any("past" in name for name in evidence.case.feed)
    if is_decoder:
        form = "A decoder waits for its weights, so an export with 4-bit weights (MatMulNBits)"
    elif evidence.share_of_kinds(CONVOLUTIONS) > PRODUCTS_SHARE:
        form = "An int8 export, by quantize_static in onnxruntime.quantization,"
    else:
        form = "An int8 export, by quantize_dynamic in onnxruntime.quantization,"
    has_vnni = evidence.report["processor"]["vnni"]
    limit = "" if is_decoder or has_vnni else ", though this processor has no VNNI"
    yield f"{form} is likely to be faster{limit}. Check its accuracy."


def _on_compiling(evidence: Evidence) -> Iterator[str]:
    seconds = evidence.speed.onednn_opening_seconds
    graphs = {partition["graph"] for partition in evidence.report["partitions"]}
    if seconds > SLOW_OPENING_SECONDS and graphs == {""}:  # bodies cannot be stored
        yield (
            f"`onednn-ep compile` saves most of the {seconds:.1f} s that opening takes, and lets"
            " processes share the weights."
        )
