"""The kinds of model that people deploy on CPUs, in floats and in int8.

Text models have their published weights. The others have RANDOM ones, with BatchNorm calibrated on
photographs so that activations stay near 1.
"""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
import torch
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from torch import Tensor, nn

from models.corpus_export import BATCH, export
from models.corpus_inputs import Feeds, normal, photos, tokens
from models.corpus_quantise import Batches, quantise_statically
from models.corpus_reference import BERT_INPUTS, MINILM
from models.corpus_registry import build, builder
from models.networks import classifiers, detector, segmenter, small, t5

CALIBRATION_PHOTOS = 4
QUERY_TOKENS = 12


class Named(nn.Module):
    """Gives a plain module the keyword inputs and named outputs that `export` expects."""

    def __init__(self, model: nn.Module, outputs: Sequence[str]) -> None:
        super().__init__()
        self.model, self.outputs = model, outputs

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        result = self.model(*inputs.values())
        results = result if isinstance(result, tuple) else [result]
        return dict(zip(self.outputs, results, strict=True))


def plain(
    model: nn.Module, path: Path, feeds: Feeds, outputs: Sequence[str] = ("output",)
) -> Feeds:
    return export(Named(model, outputs), path, feeds, list(outputs), BATCH, "legacy")


def vision(
    model: nn.Module, path: Path, size: int = 224, outputs: Sequence[str] = ("output",)
) -> Feeds:
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0  # running statistics become those of the next batch
            nn.init.constant_(layer.weight, 0.5)  # at 1, a random net magnifies rounding errors
            nn.init.normal_(layer.bias, 0.2, 0.2)
    images = photos(size)
    with torch.no_grad():
        model.train()(torch.from_numpy(images[:CALIBRATION_PHOTOS]))
    return plain(model.eval(), path, {"images": images[:1]}, outputs)


@builder
def efficientnet_b0(path: Path) -> Feeds:
    return vision(classifiers.efficientnet_b0(), path)


@builder
def mobilenetv2_plain(path: Path) -> Feeds:
    return vision(classifiers.mobilenetv2(), path)


@builder
def regnet_y_400mf(path: Path) -> Feeds:
    return vision(classifiers.regnet_y_400mf(), path)


@builder
def yolo_like(path: Path) -> Feeds:
    return vision(detector.Detector(), path, detector.SIZE, ["boxes", "scores"])


@builder
def unet(path: Path) -> Feeds:
    return vision(segmenter.unet(), path, 256)


@builder
def minilm_query(path: Path) -> Feeds:
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), path)
    return tokens(MINILM, QUERY_TOKENS, BERT_INPUTS)


@builder
def t5_small_step(path: Path) -> Feeds:
    """One decoding step after 32 tokens, over a source of 256; the position bias is an input."""
    lengths, kinds = {"decoder": 32, "encoder": 256}, ("key", "value")
    feeds = {
        "input_ids": np.array([[37]]),
        "position_bias": normal(1, t5.HEADS, 1, lengths["decoder"] + 1),
    }
    feeds |= {
        f"past_key_values.{layer}.{side}.{kind}": normal(1, t5.HEADS, length, t5.HEAD_SIZE)
        for layer in range(t5.LAYERS)
        for side, length in lengths.items()
        for kind in kinds
    }
    present = [f"present.{layer}.decoder.{kind}" for layer in range(t5.LAYERS) for kind in kinds]
    return plain(t5.DecoderStep(), path, feeds, ["logits", *present])


@builder
def lstm_small(path: Path) -> Feeds:
    model = small.Recurrent(nn.LSTM(32, 128, 2, batch_first=True, bidirectional=True))
    return plain(model, path, {"series": normal(1, 50, 32)})


@builder
def dlrm(path: Path) -> Feeds:
    sparse = np.random.default_rng(0).integers(0, small.TABLE_ROWS, (128, small.CATEGORIES))
    return plain(small.Recommender(), path, {"dense": normal(128, small.NUMBERS), "sparse": sparse})


@builder
def rl_policy(path: Path) -> Feeds:
    return plain(small.mlp(17, 64, 64, 6, activation=nn.Tanh), path, {"observation": normal(1, 17)})


def static_uint8(path: Path, original: str, form: Literal["QDQ", "QOperator"]) -> Feeds:
    source, feeds = build(path.parent, original)
    batches = Batches("images", photos(feeds["images"].shape[-1])[:CALIBRATION_PHOTOS])
    quantise_statically(
        source, path, batches, form=form, reduce_range=True, skip_symbolic_shape=True
    )
    return feeds


@builder
def mobilenetv2_plain_uint8(path: Path) -> Feeds:
    return static_uint8(path, "mobilenetv2_plain", "QDQ")


@builder
def yolo_like_uint8(path: Path) -> Feeds:
    return static_uint8(path, "yolo_like", "QDQ")


@builder
def yolo_like_qoperator(path: Path) -> Feeds:
    return static_uint8(path, "yolo_like", "QOperator")


@builder
def minilm_query_int8(path: Path) -> Feeds:
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model_quantized.onnx"), path)
    return tokens(MINILM, QUERY_TOKENS, BERT_INPUTS)


@builder
def t5_small_step_int8(path: Path) -> Feeds:
    source, feeds = build(path.parent, "t5_small_step")
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, path, extra_options=options)
    return feeds
