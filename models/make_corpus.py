"""Builds the benchmark's corpus. Usage: python -m models.make_corpus FOLDER [NAME ...]

Writes FOLDER/NAME.onnx, with its weights inside, and FOLDER/NAME.inputs.npz, or for a language
model the folder FOLDER/NAME. A model that is there already is kept.
Needs requirements-corpus.txt, which `make corpus` installs apart.
"""

import argparse
from pathlib import Path

from models import corpus_deployed, corpus_reference  # noqa: F401 (they register their builders)
from models.corpus_language import LANGUAGE_MODELS, build_language_model
from models.corpus_registry import BUILDERS, build

NAMES = [*BUILDERS, *LANGUAGE_MODELS]


def main() -> None:
    parser = argparse.ArgumentParser(description="Build a corpus of ONNX models with inputs.")
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"unknown models: {', '.join(sorted(unknown))}")
    args.out_dir.mkdir(parents=True, exist_ok=True)
    for name in args.names or NAMES:
        (build_language_model if name in LANGUAGE_MODELS else build)(args.out_dir, name)


if __name__ == "__main__":
    main()
