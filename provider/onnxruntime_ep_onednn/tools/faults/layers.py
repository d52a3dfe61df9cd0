"""Judges a rounded model layer by layer.

One different rounding spreads through all the later layers. So the outputs of such a model may be
far apart when nothing is wrong, and close when one layer is. Here oneDNN runs the whole model and
shows the value after each instruction. The CPU provider computes each from oneDNN's earlier ones.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import onnxruntime as ort

from onnxruntime_ep_onednn.tools.cases import graphs, sessions
from onnxruntime_ep_onednn.tools.cases.arrays import Array, Feed, load_arrays
from onnxruntime_ep_onednn.tools.cases.case import Case, rounds_to_bf16
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as
from onnxruntime_ep_onednn.tools.faults.difference import Difference, is_quantised, measure
from onnxruntime_ep_onednn.tools.faults.dissection import Dissection, dissect, own_name
from onnxruntime_ep_onednn.tools.faults.outcome import Kind, Layers, Outcome
from onnxruntime_ep_onednn.tools.faults.trial import run_trial
from onnxruntime_ep_onednn.tools.files import scratch_folder
from onnxruntime_ep_onednn.tools.report import yielded_values

RMS_SHARE = 0.2  # of the tolerance. For 8-bit values that is half a step
MARGIN = 3  # an error may be so many times one that rounding alone is seen to cause
NUDGES = 3
F32_NUDGE, BF16_NUDGE = 2**-20, 2**-8
NUDGED_BYTES = 2**-10  # the share of 8-bit values that move by a step


def judge_by_layers(case: Case, plain: Outcome) -> Outcome:
    """`plain` is what came of the case by the tolerance alone."""
    case = case.with_options(sessions.NO_LOG_OR_DUMPS)
    with dissect(case, takes_branches=True) as dissection:
        report = dissection.placement()
        partitions = [partition for partition in report["partitions"] if not partition["graph"]]
        yielded = yielded_values(partitions)
        read = {name for partition in partitions for name in partition["inputs"]}
        if not yielded:
            return plain
        watched, values = _watch(case, dissection, dissection.in_order(yielded | read))
        layers = _compare_layers(dissection, values, [name for name in values if name in yielded])
    outputs = plain.outputs
    if not layers.worst.differs and partitions == report["partitions"]:  # so all were compared
        outputs = [_excused(*pair) for pair in zip(outputs, watched.outputs, strict=True)]
    differs = any(one.differs for one in (layers.worst, *outputs))
    return replace(plain, kind=Kind.WRONG if differs else Kind.SAME, outputs=outputs, layers=layers)


def _watch(case: Case, dissection: Dissection, names: list[str]) -> tuple[Outcome, Feed]:
    with scratch_folder() as folder:
        path = folder / "values.npz"
        outcome = run_trial(case, (dissection.exposing(names).model, path))
        if outcome.kind not in (Kind.SAME, Kind.WRONG):
            raise ToolError(f"with its values as outputs, the model gives {outcome}")
        values = load_arrays(path)
    return outcome, {name: values[name] for name in names if name in values}


def _excused(output: Difference, watched: Difference) -> Difference:
    """An output may drift about as far as it does in the run whose layers were all found right."""
    if watched.rms_error is None:
        return replace(output, differs=False)
    is_near = output.rms_error is not None and output.rms_error <= MARGIN * watched.rms_error
    return replace(output, differs=output.differs and not is_near)


def _compare_layers(dissection: Dissection, values: Feed, names: list[str]) -> Layers:
    case = dissection.apart(values, names)
    with explained_as("the CPU provider cannot run them apart"):
        session = sessions.open_cpu(case.model, sessions.session_options(case.threads))
        wanted = dict(zip(names, session.run(None, case.feed), strict=True))
        found = [measure(name, values[name], wanted[name], case.tolerance) for name in names]
        worst = max(found, key=lambda one: one.rms_error or 0)
    suspects = {one.name: wanted[one.name] for one in found if _exceeds(one, [], case.tolerance)}
    noise = _noise(session, case, suspects)
    wrong = [one for one in found if _exceeds(one, noise.get(one.name, []), case.tolerance)]
    worst = replace(wrong[0] if wrong else worst, differs=bool(wrong))
    nodes = [dissection.nodes[at] for at in dissection.ancestors([worst.name], stop_at=values)]
    op_types = [node.op_type for node in nodes]
    return Layers(
        len(names), RMS_SHARE * case.tolerance, worst, [*map(graphs.node_name, nodes)], op_types
    )


def _exceeds(found: Difference, noise: list[Difference], tolerance: float) -> bool:
    if found.rms_error is None:
        return True
    allowed = max([tolerance, *(MARGIN * (one.error or 0) for one in noise)])
    allowed_rms = max([RMS_SHARE * tolerance, *(MARGIN * (one.rms_error or 0) for one in noise)])
    return (found.error or 0) > allowed or found.rms_error > allowed_rms


def _noise(session: ort.InferenceSession, case: Case, wanted: Feed) -> dict[str, list[Difference]]:
    """How far the CPU provider's own results move, if their inputs move by a rounding."""
    random = np.random.default_rng(0)
    least = BF16_NUDGE if rounds_to_bf16(case.options) else F32_NUDGE
    noise: dict[str, list[Difference]] = {name: [] for name in wanted}
    for _ in range(NUDGES if wanted else 0):
        feed = {name: _nudged(value, least, random) for name, value in case.feed.items()}
        with suppress(Exception):  # a float was on its way to being a size
            for name, moved in zip(
                wanted, session.run([*map(own_name, wanted)], feed), strict=True
            ):
                noise[name].append(measure(name, moved, wanted[name], case.tolerance))
    return noise


def _nudged(value: Array, least: float, random: np.random.Generator) -> Array:
    if is_quantised(value):
        return np.asarray(value ^ (random.random(value.shape) < NUDGED_BYTES), value.dtype)
    if value.dtype.kind != "f" or np.array_equal(value, value.round()):  # such as a mask
        return value
    step = max(least, float(np.finfo(value.dtype).eps))
    with np.errstate(over="ignore"):
        return np.asarray(value * (1 + step * random.uniform(-1, 1, value.shape)), value.dtype)
