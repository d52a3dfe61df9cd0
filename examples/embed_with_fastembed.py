"""Sentence embeddings with fastembed, in this process and then in two workers.

    pip install fastembed
    onednn-ep run examples/embed_with_fastembed.py

This is plain fastembed. Its workers are fresh processes, which `register()` in this one would
not reach, and `onednn-ep run` does.
"""

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

MODEL = "Xenova/all-MiniLM-L6-v2"
DOCUMENTS = [f"Ferry {number} leaves the harbour at dawn." for number in range(256)]


def main() -> None:
    TextEmbedding.add_custom_model(
        MODEL, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=MODEL), dim=384
    )
    alone = np.stack(list(TextEmbedding(MODEL).embed(DOCUMENTS)))
    print(f"one process: {alone.shape}")

    model = TextEmbedding(MODEL, lazy_load=True)
    shared = np.stack(list(model.embed(DOCUMENTS, batch_size=32, parallel=2)))
    print(f"two workers: {shared.shape}, the same: {np.allclose(alone, shared, atol=1e-4)}")


if __name__ == "__main__":
    main()
