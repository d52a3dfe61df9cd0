"""Quantises a model of images as ONNX Runtime's tools do."""

import tempfile
from pathlib import Path
from typing import Literal

from onnxruntime import quantization

from models.corpus_inputs import Array, Feeds


class Batches(quantization.CalibrationDataReader):
    def __init__(self, name: str, images: Array) -> None:
        self.feeds = ({name: image[None]} for image in images)

    def get_next(self) -> Feeds | None:
        return next(self.feeds, None)


def quantise_statically(
    source: Path,
    path: Path,
    batches: Batches,
    activations: Literal["QInt8", "QUInt8"] = "QUInt8",
    form: Literal["QDQ", "QOperator"] = "QDQ",
    *,
    reduce_range: bool = False,
    skip_symbolic_shape: bool = False,
) -> None:
    """With int8 weights for each channel, which `reduce_range` keeps from saturating."""
    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder, "prepared.onnx")
        quantization.quant_pre_process(source, prepared, skip_symbolic_shape=skip_symbolic_shape)
        quantization.quantize_static(
            prepared,
            path,
            batches,
            quant_format=quantization.QuantFormat[form],
            per_channel=True,
            reduce_range=reduce_range,
            activation_type=quantization.QuantType[activations],
        )
