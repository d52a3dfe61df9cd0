"""Sentence embeddings with sentence-transformers, whose ONNX back end is Optimum.

pip install "sentence-transformers[onnx]"
python examples/embed_with_sentence_transformers.py
"""

from sentence_transformers import SentenceTransformer

import onnxruntime_ep_onednn

QUESTION = "When does the boat go?"
ANSWERS = ["Bread is sold at the market.", "The last ferry leaves at nine.", "It rained all day."]


def main() -> None:
    onednn = onnxruntime_ep_onednn.register()
    model = SentenceTransformer(
        "Xenova/all-MiniLM-L6-v2",
        backend="onnx",
        model_kwargs={"provider": onednn, "file_name": "onnx/model.onnx"},
    )
    scores = model.similarity(model.encode(QUESTION), model.encode(ANSWERS))
    print(ANSWERS[scores.argmax()])


if __name__ == "__main__":
    main()
