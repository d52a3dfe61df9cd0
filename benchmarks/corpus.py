"""The models to measure, as `models.make_corpus` leaves them in a folder."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnxruntime_ep_onednn.tools.cases.inputs import Feed
from onnxruntime_ep_onednn.tools.errors import ToolError

FLOAT = ("resnet50", "mobilenetv2", "minilm", "bert_base", "vit_base", "distilgpt2", "wav2vec2")
INT8 = ("minilm_int8", "resnet50_int8", "resnet50_uint8")
ALL = FLOAT + INT8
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


def workloads(folder: Path, names: tuple[str, ...], bf16: bool) -> list[Workload]:
    """Each model at each precision that suits it. A quantised model's name ends in int8."""
    found = [
        Workload(folder, name, precision)
        for precision in (["f32", "bf16", "int8"] if bf16 else ["f32", "int8"])
        for name in names
        if name.endswith("int8") == (precision == "int8")
    ]
    for workload in found:
        for path in (workload.model, workload.inputs):
            if not path.is_file():
                raise ToolError(f"{path} is missing; `make corpus` builds the corpus")
    return found
