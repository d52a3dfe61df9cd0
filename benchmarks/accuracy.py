"""How close bf16 and int8 stay to f32. Usage: python -m benchmarks.accuracy CORPUS"""

import sys
from pathlib import Path

import numpy as np

from benchmarks import corpus
from benchmarks.agreement import cosine
from benchmarks.corpus import Workload
from benchmarks.engines import open_cpu
from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.arrays import Array, Feed

# The others give embeddings, which have no top class.
WITH_LOGITS = ("resnet50", "mobilenetv2", "vit_base", "distilgpt2", "wav2vec2")


def feed_of(workload: Workload) -> Feed:
    """The corpus's input. A photograph comes with its three mirror images."""
    feed = workload.feed()
    if (photo := feed.get("pixel_values")) is not None:
        mirrored = [np.flip(photo, axes) for axes in ((), (2,), (3,), (2, 3))]
        feed["pixel_values"] = np.concatenate(mirrored)
    return feed


def row(label: str, results: Array, expected: Array, has_logits: bool) -> str:
    same = results.argmax(-1) == expected.argmax(-1)
    top = f"{same.sum()} of {same.size}" if has_logits else ""
    return f"| {label} | {cosine(results, expected):.5f} | {top} |"


def main(folder: Path) -> None:
    print("| model | cosine | same top class or token |\n| --- | --- | --- |")
    for name in corpus.FLOAT:
        exact = Workload(folder, name, "f32")
        feed, has_logits = feed_of(exact), name in WITH_LOGITS
        expected = open_cpu(exact, 0)(feed)[0]
        variants = {f"{name}, bf16": (exact, {"precision": "emulated_bf16"})}
        for quantised in (other for other in corpus.INT8 if other.startswith(name)):
            variants[quantised] = Workload(folder, quantised, "int8"), {}
        for label, (workload, options) in variants.items():
            session = sessions.open_onednn(workload.model, sessions.session_options(0), options)
            print(row(label, session.run(None, feed)[0], expected, has_logits))
            if workload is not exact:
                peer = open_cpu(workload, 0)(feed)[0]
                print(row(f"{label}, on the CPU provider", peer, expected, has_logits))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
