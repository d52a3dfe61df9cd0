"""Builds the benchmark's corpus. Usage: python -m models.make_corpus FOLDER [NAME ...]

Writes FOLDER/NAME.onnx, with its weights inside, and FOLDER/NAME.inputs.npz. A model that is there
already is kept. Needs requirements-corpus.txt, which `make corpus` installs apart.
"""

import argparse
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import torch
import transformers as tf
from huggingface_hub import hf_hub_download
from onnxruntime import quantization

from models.corpus_export import Axes, export, run
from models.corpus_inputs import Feeds, photos, rising_tone, tokens

Builder = Callable[[Path], Feeds]  # writes the model to the path, returns its inputs

BUILDERS: dict[str, Builder] = {}
BATCH: Axes = {0: "batch"}
BATCH_SEQUENCE: Axes = {0: "batch", 1: "sequence"}
MINILM = "Xenova/all-MiniLM-L6-v2"


def builder(function: Builder) -> Builder:
    """Register a builder under its function's name."""
    BUILDERS[function.__name__] = function
    return function


@builder
def resnet50(path: Path) -> Feeds:
    model = tf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return export(model, path, {"pixel_values": photos()[:1]}, ["logits"], BATCH, "legacy")


@builder
def mobilenetv2(path: Path) -> Feeds:
    """The real architecture with RANDOM weights; BatchNorm is calibrated on photographs."""
    torch.manual_seed(0)
    model = tf.MobileNetV2ForImageClassification(tf.MobileNetV2Config(num_labels=1001))
    images = photos(mean=0.5, std=0.5)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0  # running statistics become those of the next batch
    with torch.no_grad():
        model.train()(torch.from_numpy(images))
    return export(model, path, {"pixel_values": images[:1]}, ["logits"], BATCH, "dynamo")


@builder
def minilm(path: Path) -> Feeds:
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), path)
    return tokens(MINILM, 128, ["input_ids", "attention_mask", "token_type_ids"])


@builder
def minilm_int8(path: Path) -> Feeds:
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model_quantized.onnx"), path)
    return tokens(MINILM, 128, ["input_ids", "attention_mask", "token_type_ids"])


@builder
def bert_base(path: Path) -> Feeds:
    repo = "google-bert/bert-base-uncased"
    feeds = tokens(repo, 128, ["input_ids", "attention_mask", "token_type_ids"])
    model = tf.AutoModel.from_pretrained(repo)
    return export(
        model, path, feeds, ["last_hidden_state", "pooler_output"], BATCH_SEQUENCE, "dynamo"
    )


@builder
def vit_base(path: Path) -> Feeds:
    model = tf.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    feeds = {"pixel_values": photos(mean=0.5, std=0.5)[:1]}
    return export(model, path, feeds, ["logits"], BATCH, "legacy")


def quantised_resnet50(path: Path, activations: Literal["QInt8", "QUInt8"]) -> Feeds:
    """Static QDQ with per-channel int8 weights."""
    images = photos()
    batches = iter([{"pixel_values": image[None]} for image in images])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Feeds | None:
            return next(batches, None)

    with tempfile.TemporaryDirectory() as folder:
        source, prepared = Path(folder, "resnet50.onnx"), Path(folder, "prepared.onnx")
        feeds = resnet50(source)
        quantization.quant_pre_process(source, prepared)
        quantization.quantize_static(
            prepared,
            path,
            Reader(),
            quant_format=quantization.QuantFormat.QDQ,
            per_channel=True,
            activation_type=quantization.QuantType[activations],
        )
    return feeds


@builder
def resnet50_int8(path: Path) -> Feeds:
    """The quantiser's default, on which the CPU provider leaves 20 of 53 convolutions in float."""
    return quantised_resnet50(path, "QInt8")


@builder
def resnet50_uint8(path: Path) -> Feeds:
    """The form that the CPU provider runs fastest."""
    return quantised_resnet50(path, "QUInt8")


@builder
def distilgpt2(path: Path) -> Feeds:
    """Prefill only: no key/value cache in or out."""
    repo = "distilbert/distilgpt2"
    model = tf.AutoModelForCausalLM.from_pretrained(repo, use_cache=False)
    feeds = tokens(repo, 64, ["input_ids", "attention_mask"])
    return export(model, path, feeds, ["logits"], BATCH_SEQUENCE, "dynamo")


@builder
def wav2vec2(path: Path) -> Feeds:
    feeds = {"input_values": rising_tone(seconds=2)}
    model = tf.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return export(model, path, feeds, ["logits"], {0: "batch", 1: "samples"}, "legacy")


def main() -> None:
    parser = argparse.ArgumentParser(description="Build a corpus of ONNX models with inputs.")
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BUILDERS))
    args = parser.parse_args()
    if unknown := set(args.names) - set(BUILDERS):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    args.out_dir.mkdir(parents=True, exist_ok=True)
    for name in args.names or BUILDERS:
        path, inputs = args.out_dir / f"{name}.onnx", args.out_dir / f"{name}.inputs.npz"
        if path.exists() and inputs.exists():  # the inputs are written last
            continue
        feeds = BUILDERS[name](path)
        shapes = [output.shape for output in run(path, feeds)]
        np.savez(inputs, allow_pickle=False, **feeds)
        print(f"{name}: {path.stat().st_size / 1e6:.0f} MB, outputs {shapes}")


if __name__ == "__main__":
    main()
