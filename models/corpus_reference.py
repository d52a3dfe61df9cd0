"""The well-known networks of the float corpus and the int8 corpus."""

import shutil
from pathlib import Path
from typing import Literal

import torch
import transformers as tf
from huggingface_hub import hf_hub_download

from models.corpus_export import BATCH, BATCH_SEQUENCE, export
from models.corpus_inputs import Feeds, photos, rising_tone, tokens
from models.corpus_quantise import Batches, quantise_statically
from models.corpus_registry import build, builder

MINILM = "Xenova/all-MiniLM-L6-v2"
BERT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


@builder
def resnet50(path: Path) -> Feeds:
    model = tf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return export(model, path, {"pixel_values": photos()[:1]}, ["logits"], BATCH, "legacy")


@builder
def mobilenetv2(path: Path) -> Feeds:
    """The real architecture with RANDOM weights; BatchNorm is calibrated on photographs."""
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
    return tokens(MINILM, 128, BERT_INPUTS)


@builder
def minilm_int8(path: Path) -> Feeds:
    shutil.copyfile(hf_hub_download(MINILM, "onnx/model_quantized.onnx"), path)
    return tokens(MINILM, 128, BERT_INPUTS)


@builder
def bert_base(path: Path) -> Feeds:
    repo = "google-bert/bert-base-uncased"
    feeds = tokens(repo, 128, BERT_INPUTS)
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
    source, feeds = build(path.parent, "resnet50")
    quantise_statically(source, path, Batches("pixel_values", photos()), activations)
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
