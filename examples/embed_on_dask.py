"""Embeds a text file, one document a line, on a Dask cluster.

    pip install "dask[distributed]" "tokenizers>=1"
    python examples/embed_on_dask.py MODEL.onnx tokenizer.json corpus.txt embeddings.npy

It starts a local cluster, or joins the one at --scheduler. There, every worker needs the provider
installed, and the model and the tokenizer at the same paths.
"""

import argparse
import threading
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnxruntime as ort
from distributed import Client, WorkerPlugin, get_worker
from tokenizers import Padding, Tokenizer, Truncation

import onnxruntime_ep_onednn

BATCH_SIZE = 32
MOST_TOKENS = 256

Embeddings = npt.NDArray[np.float32]


class Embedder(WorkerPlugin):
    """One session for each worker, also for those that join later or are restarted."""

    name = "embedder"

    def __init__(self, model: Path, tokenizer: Path) -> None:
        self.model_path, self.tokenizer_path = model.absolute(), tokenizer.absolute()

    def setup(self, worker: Any) -> None:
        self.tokenizer = Tokenizer.from_file(str(self.tokenizer_path)).compile()
        # Left alone, every worker's session would start a thread for each core of the machine.
        settings = ort.SessionOptions()
        settings.intra_op_num_threads = worker.state.nthreads
        onednn = onnxruntime_ep_onednn.register()
        self.session = ort.InferenceSession(self.model_path, settings, providers=[onednn])
        self.turn = threading.Lock()

    def embed(self, documents: list[str]) -> Embeddings:
        """The mean of each document's token vectors, at unit length."""
        encoded = self.tokenizer.encode_batch(
            documents, padding=Padding(), truncation=Truncation(MOST_TOKENS)
        )
        tokens = {
            "input_ids": np.array([item.ids for item in encoded]),
            "attention_mask": np.array([item.attention_mask for item in encoded]),
            "token_type_ids": np.array([item.type_ids for item in encoded]),
        }
        feed = {item.name: tokens[item.name] for item in self.session.get_inputs()}
        with self.turn:  # one run already uses all of the worker's threads
            vectors = self.session.run(None, feed)[0]
        total = vectors.sum(axis=1, where=tokens["attention_mask"][..., None] == 1)
        unit: Embeddings = total / np.linalg.norm(total, axis=1, keepdims=True)
        return unit


def embed_on_worker(documents: list[str]) -> Embeddings:
    embedder: Embedder = get_worker().plugins[Embedder.name]
    return embedder.embed(documents)


def embed(client: Client, embedder: Embedder, documents: list[str]) -> Embeddings:
    client.register_plugin(embedder)
    starts = range(0, len(documents), BATCH_SIZE)
    batches = [documents[start : start + BATCH_SIZE] for start in starts]
    return np.concatenate(client.gather(client.map(embed_on_worker, batches)))


def connect(scheduler: str | None, workers: int, threads: int) -> Client:
    if scheduler:
        return Client(scheduler)
    return Client(n_workers=workers, threads_per_worker=threads, dashboard_address=None)


def main() -> None:
    parser = argparse.ArgumentParser(description="Embed a text file on a Dask cluster.")
    for name in ("model", "tokenizer", "corpus", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--scheduler", help="the address of a running cluster")
    parser.add_argument("--workers", type=int, default=2, help="of the local cluster")
    parser.add_argument("--threads", type=int, default=1, help="of each local worker")
    arguments = parser.parse_args()

    with arguments.corpus.open(encoding="utf-8") as corpus:
        documents = [line.strip() for line in corpus]
    if not documents:
        parser.error(f"{arguments.corpus} is empty")
    with connect(arguments.scheduler, arguments.workers, arguments.threads) as client:
        embeddings = embed(client, Embedder(arguments.model, arguments.tokenizer), documents)
    np.save(arguments.output, embeddings)
    print(f"{len(embeddings)} documents, {embeddings.shape[1]} dimensions")


if __name__ == "__main__":
    main()
