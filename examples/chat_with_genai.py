"""Streams a chat model's reply with onnxruntime-genai.

    pip install onnxruntime-genai onnx-ir torch transformers
    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-360M-Instruct \\
        -o smollm2 -p int4 -e cpu --extra_options hf_token=false
    python examples/chat_with_genai.py smollm2 "Why is the sea salty?"
"""

import json
import os
import sys
import time
from argparse import ArgumentParser
from collections.abc import Iterator

import onnxruntime_genai as og

import onnxruntime_ep_onednn as ep


def open_model(folder: str, threads: int) -> og.Model:
    og.register_execution_provider_library(ep.get_ep_name(), ep.get_library_path())
    config = og.Config(folder)
    config.clear_providers()
    config.append_provider(ep.get_ep_name())
    # genai would take half the logical cores, and does not tell a provider how many it took.
    settings = {"session_options": {"intra_op_num_threads": threads}}
    config.overlay(json.dumps({"model": {"decoder": settings}}))
    config.set_provider_option(ep.get_ep_name(), "num_of_threads", str(threads))
    return og.Model(config)


def reply(model: og.Model, question: str, most_tokens: int) -> Iterator[str]:
    tokenizer = og.Tokenizer(model)
    messages = json.dumps([{"role": "user", "content": question}])
    prompt = tokenizer.encode(tokenizer.apply_chat_template(messages, add_generation_prompt=True))
    parameters = og.GeneratorParams(model)
    parameters.set_search_options(max_length=len(prompt) + most_tokens, do_sample=False)
    generator, stream = og.Generator(model, parameters), tokenizer.create_stream()
    generator.append_tokens(prompt)
    while not generator.is_done():
        generator.generate_next_token()
        yield stream.decode(generator.get_next_tokens()[0])


def main() -> None:
    parser = ArgumentParser(description="Streams a chat model's reply.")
    parser.add_argument("folder", help="what genai's model builder wrote")
    parser.add_argument("question")
    parser.add_argument("--tokens", type=int, default=200, help="the most in the reply")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    model = open_model(arguments.folder, arguments.threads)
    start, count = time.perf_counter(), 0
    for piece in reply(model, arguments.question, arguments.tokens):
        print(piece, end="", flush=True)
        count += 1
    print()
    print(f"{count} tokens in {time.perf_counter() - start:.1f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
