"""The models to measure, as `models.make_corpus` leaves them in a folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxruntime_ep_onednn.tools.cases.arrays import Feed
from onnxruntime_ep_onednn.tools.errors import ToolError

FLOAT = ("resnet50", "mobilenetv2", "minilm", "bert_base", "vit_base", "distilgpt2", "wav2vec2")
INT8 = ("minilm_int8", "resnet50_int8", "resnet50_uint8")
REFERENCE = FLOAT + INT8
DEPLOYED_FLOAT = (
    "efficientnet_b0",
    "mobilenetv2_plain",
    "regnet_y_400mf",
    "yolo_like",
    "unet",
    "minilm_query",
    "t5_small_step",
    "lstm_small",
    "dlrm",
)
DEPLOYED_INT8 = (
    "mobilenetv2_plain_uint8",
    "yolo_like_uint8",
    "yolo_like_qoperator",
    "minilm_query_int8",
    "t5_small_step_int8",
)
DEPLOYED = DEPLOYED_FLOAT + DEPLOYED_INT8
# Its run is nearly all fixed cost, which would sway a mean of the others.
TINY = ("rl_policy",)
ALL = REFERENCE + DEPLOYED + TINY
LANGUAGE = ("smollm2_135m_int4", "smollm2_360m_int4", "smollm2_135m_f32", "smollm2_135m_optimum_q4")
# A batch of any other takes seconds on one core, and the whole benchmark should take minutes.
QUICK = ("resnet50", "mobilenetv2", "minilm", "minilm_int8", "resnet50_uint8")


@dataclass(frozen=True)
class Workload:
    """A model at one precision: f32, bf16 or int8."""

    folder: Path
    name: str
    precision: str

    @property
    def model(self) -> Path:
        return self.folder / f"{self.name}.onnx"

    @property
    def inputs(self) -> Path:
        return self.folder / f"{self.name}.inputs.npz"

    def feed(self, batch: int = 1) -> Feed:
        with np.load(self.inputs) as saved:
            return {name: x.repeat(batch, axis=0) if x.ndim else x for name, x in saved.items()}


def workloads(folder: Path, names: Sequence[str], bf16: bool) -> list[Workload]:
    """Each model at each precision that suits it, which the end of its name tells."""
    found = [
        Workload(folder, name, precision)
        for precision in (["f32", "bf16", "int8"] if bf16 else ["f32", "int8"])
        for name in names
        if name.endswith(("int8", "qoperator")) == (precision == "int8")
    ]
    for workload in found:
        _require(workload.model, workload.inputs)
    return found


def language_models(folder: Path, names: Sequence[str]) -> list[Path]:
    """Each has a folder of its own."""
    for name in names:
        _require(folder / name / "model.onnx", folder / name / "inputs.npz")
    return [folder / name for name in names]


def _require(*paths: Path) -> None:
    for path in paths:
        if not path.is_file():
            raise ToolError(f"{path} is missing; `make corpus` builds the corpus")
