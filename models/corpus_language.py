"""The corpus's language models. Each gets a folder with model.onnx and inputs.npz."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import transformers as tf
from huggingface_hub import snapshot_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from models.corpus_inputs import TEXT

SMALL, LARGER = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))
TOKENS = 1200
# Optimum needs an older transformers than genai's builder does, so it is installed apart.
OPTIMUM = """optimum==2.1.0 optimum-onnx==0.1.0 transformers==4.57.6 tokenizers==0.22.2
    huggingface_hub==0.36.2"""


def _tool(module: str, *arguments: object, **variables: str) -> None:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise RuntimeError(f"{module} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")


def _by_genai(source: str, folder: Path, precision: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        flags = ["-i", source, "-o", folder, "-p", precision, "-e", "cpu", "-c", cache]
        _tool("onnxruntime_genai.models.builder", *flags, "--extra_options", "hf_token=false")


def _by_optimum_in_4_bits(source: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory() as packages:
        _tool("pip", "install", "--no-deps", "--target", packages, *OPTIMUM.split())
        task = "text-generation-with-past"
        _tool("optimum.exporters.onnx", "-m", source, "--task", task, folder, PYTHONPATH=packages)
    quantiser = MatMulNBitsQuantizer(
        onnx.load(folder / "model.onnx"), block_size=32, is_symmetric=True
    )
    quantiser.process()
    onnx.save(quantiser.model.model, folder / "model.onnx")


LANGUAGE_MODELS: dict[str, tuple[str, Callable[[str, Path], None]]] = {
    "smollm2_135m_int4": (SMALL, partial(_by_genai, precision="int4")),
    "smollm2_360m_int4": (LARGER, partial(_by_genai, precision="int4")),
    "smollm2_135m_f32": (SMALL, partial(_by_genai, precision="fp32")),
    "smollm2_135m_optimum_q4": (SMALL, _by_optimum_in_4_bits),
}


def build_language_model(corpus: Path, name: str) -> None:
    """Its inputs are a long text and the empty cache."""
    (repository, export), folder = LANGUAGE_MODELS[name], corpus / name
    if (folder / "inputs.npz").exists():  # which is written last
        return
    shutil.rmtree(folder, ignore_errors=True)
    source = snapshot_download(repository, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    export(source, folder)
    config = tf.AutoConfig.from_pretrained(source)
    empty = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    cache = {
        value.name: empty for value in graph.input if value.name.startswith("past_key_values.")
    }
    tokens = np.resize(tf.AutoTokenizer.from_pretrained(source)(TEXT)["input_ids"], TOKENS)
    np.savez(folder / "inputs.npz", allow_pickle=False, tokens=tokens, **cache)
    print(f"{name}: {sum(file.stat().st_size for file in folder.glob('model.onnx*')) / 1e6:.0f} MB")
