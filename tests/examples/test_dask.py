import sys

import numpy as np
from tokenizers import Tokenizer, models, pre_tokenizers

from tests.programs import heavy_ops_left, start
from tests.support import ROOT, assert_close, build_model, normal

WORDS = ["[PAD]", "ferry", "harbour", "café", "bread"]


def test_a_local_cluster_embeds_a_corpus_with_one_session_for_each_worker(tmp_path):
    table, weight = normal(len(WORDS), 8), normal(8, 6)
    body = "a = Gather(table, input_ids)  y = MatMul(a, weight)"
    model = build_model(body, {"input_ids": [[0]]}, {"table": table, "weight": weight})
    (tmp_path / "model.onnx").write_bytes(model)
    tokenizer = Tokenizer(models.WordLevel({word: at for at, word in enumerate(WORDS)}, WORDS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    documents = [[1 + (row + at) % 4 for at in range(1 + row % 7)] for row in range(100)]
    text = "\n".join(" ".join(WORDS[token] for token in tokens) for tokens in documents)
    (tmp_path / "corpus.txt").write_text(text, encoding="utf-8")

    script = ROOT / "examples/embed_on_dask.py"
    files = "model.onnx", "tokenizer.json", "corpus.txt", "out.npy"
    start(sys.executable, script, *files, folder=tmp_path, ORT_DNNL_REPORT_DIR=str(tmp_path))

    assert heavy_ops_left(tmp_path) == [set(), set()]
    sums = np.stack([(table[tokens] @ weight).sum(axis=0) for tokens in documents])
    expected = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    assert_close([np.load(tmp_path / "out.npy")], [expected])
