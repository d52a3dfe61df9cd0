"""onnxruntime-genai, which has a copy of ONNX Runtime of its own."""

import json
import sys
import textwrap

import pytest

from tests.language import write_genai_folder
from tests.programs import COMMAND, PRELUDE, start, write_model
from tests.support import ROOT, run_script

GENERATE = """
import onnxruntime_genai as og

def generate(model, beams=1):
    parameters = og.GeneratorParams(model)
    parameters.set_search_options(max_length=40, num_beams=beams)
    generator = og.Generator(model, parameters)
    generator.append_tokens([3, 1, 4, 1, 5])
    while not generator.is_done():
        generator.generate_next_token()
    return generator.get_sequence(0).tolist()
"""
ON_THE_PROVIDER = "oneDNN runs 18 of 18 nodes, in 1 partition."


@pytest.fixture
def folder(tmp_path):
    write_genai_folder(tmp_path / "modèle one")
    return tmp_path


def both_ways(folder, code):
    (folder / "program.py").write_text(GENERATE + textwrap.dedent(code), encoding="utf-8")
    return [
        start(*launcher, "program.py", folder=folder)
        for launcher in ([sys.executable], [COMMAND, "run"])
    ]


@pytest.mark.parametrize(
    "code",
    [
        'print(generate(og.Model("modèle one")))',
        'print(generate(og.Model("modèle one"), beams=3))',
        """
        config = og.Config("modèle one")
        config.append_provider("cuda")
        config.clear_providers()
        print(generate(og.Model(config)))
        """,
    ],
    ids=["a folder", "beams", "a config"],
)
def test_an_unmodified_program_writes_the_same_text(code, folder):
    plain, moved = both_ways(folder, code)
    assert moved.stdout == plain.stdout and len(set(json.loads(plain.stdout))) > 5
    assert ON_THE_PROVIDER in moved.stderr


CUDA = {"model": {"decoder": {"session_options": {"provider_options": [{"cuda": {}}]}}}}


@pytest.mark.parametrize("call", ['append_provider("cuda")', f"overlay({json.dumps(CUDA)!r})"])
def test_a_model_that_names_an_accelerator_is_left_alone(call, folder):
    code = f"""
        config = og.Config("modèle one")
        config.{call}
        try:
            og.Model(config)
        except RuntimeError as error:
            print(error)
    """
    plain, moved = both_ways(folder, code)
    assert moved.stdout == plain.stdout and "oneDNN runs" not in moved.stderr


def test_the_example_streams_a_reply(folder):
    example = [ROOT / "examples/chat_with_genai.py", "modèle one", "Hello", "--tokens=20"]
    alone = start(sys.executable, *example, folder=folder, ORT_DNNL_DEBUG_LOG="1")
    assert (
        "18 of 18 nodes" in alone.stderr and "20 tokens in" in alone.stderr and alone.stdout.strip()
    )
    moved = start(COMMAND, "run", *example, folder=folder)
    assert moved.stdout == alone.stdout and ON_THE_PROVIDER in moved.stderr


def test_two_copies_of_onnx_runtime_run_side_by_side(folder):
    write_model(folder)
    code = """
        from concurrent.futures import ThreadPoolExecutor
        import onnxruntime_ep_onednn as ep

        expected = generate(og.Model("modèle one"))
        before = ort.InferenceSession("model.onnx", providers=[ep.register()])
        ep.register(default=True)
        model = og.Model("modèle one")
        with ThreadPoolExecutor(3) as pool:
            calls = [lambda: generate(model), lambda: check(before)[0], lambda: providers_of()[0]]
            results = [future.result() for future in [pool.submit(call) for call in calls * 20]]
        assert results == [expected, OURS, OURS] * 20
    """
    done = run_script(PRELUDE + GENERATE + textwrap.dedent(code), folder, ORT_DNNL_DEBUG_LOG="1")
    assert done.stderr.count("18 of 18 nodes") == 1
