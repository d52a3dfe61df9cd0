"""register(legacy_name=True) and register(default=True). The programs do the asserting."""

import re
import textwrap

import pytest

from tests.programs import run_program
from tests.support import ROOT, read_report


@pytest.fixture
def after(tmp_path):
    """Runs code after a call of register() with the given arguments."""

    def run(arguments, code):
        call = f"from onnxruntime_ep_onednn import register\nassert register({arguments}) == OURS\n"
        return run_program(call + textwrap.dedent(code), tmp_path)

    return run


def test_nothing_is_adapted_unless_asked(after):
    after(
        "",
        """
        import sys
        assert "onnxruntime_ep_onednn.adapter" not in sys.modules
        assert LEGACY not in ort.get_available_providers()
        assert providers_of(providers=[CPU]) == [CPU]
        """,
    )


def test_the_legacy_name_selects_the_provider_and_changes_no_other_session(after):
    done = after(
        "legacy_name=True",
        """
        available = ort.get_available_providers()
        assert available.index(LEGACY) < available.index(CPU)
        assert providers_of(providers=[LEGACY]) == [OURS, CPU]
        assert providers_of(None, (LEGACY, CPU)) == [OURS, CPU]
        assert providers_of(providers=[LEGACY, OURS]) == [OURS, CPU]
        assert providers_of(providers=available)[0] == OURS
        assert providers_of(providers=[CPU]) == providers_of() == [CPU]

        session = ort.InferenceSession("model.onnx", enable_fallback=0)
        session.set_providers([LEGACY])
        assert check(session) == [OURS, CPU]
        """,
    )
    assert (done.stdout, done.stderr) == ("", "")


@pytest.mark.parametrize(
    "arguments", ["[(LEGACY, options)]", "[LEGACY, CPU], [options, {}]", "[CPU, (OURS, options)]"]
)
def test_options_reach_the_provider(after, tmp_path, arguments):
    after(
        "legacy_name=True, default=True",
        f"""
        options = {{"num_of_threads": 1, "use_arena": False, "report_dir": "."}}
        assert providers_of(None, {arguments}) == [OURS, CPU]
        """,
    )
    report = read_report(tmp_path)
    assert all(node["partition"] for node in report["nodes"])
    assert int(report["options"]["num_of_threads"]) == 1
    assert not int(report["options"]["use_arena"])


def test_the_default_comes_first_in_every_cpu_session(after):
    after(
        "default=True",
        """
        assert ort.get_available_providers()[0] == OURS
        assert ort.get_available_providers().count(OURS) == 1
        assert LEGACY not in ort.get_available_providers()
        assert providers_of() == providers_of(providers=[]) == [OURS, CPU]
        assert providers_of(providers=[CPU]) == [OURS, CPU]
        assert providers_of(None, [CPU], [{"arena_extend_strategy": "kSameAsRequested"}])[0] == OURS
        assert providers_of(providers=["AzureExecutionProvider", CPU])[0] == OURS
        assert providers_of(providers=["CUDAExecutionProvider", CPU]) == [OURS, CPU]

        shared = ort.SessionOptions()
        assert providers_of(shared) == providers_of(shared) == [OURS, CPU]
        """,
    )


def test_names_imported_and_classes_derived_earlier_follow(tmp_path):
    run_program(
        """
        from onnxruntime import InferenceSession, get_available_providers

        class Derived(InferenceSession):
            pass

        from onnxruntime_ep_onednn import register
        register(legacy_name=True, default=True)
        assert get_available_providers()[:2] == [OURS, LEGACY]
        assert ort.InferenceSession is InferenceSession
        for kind in InferenceSession, Derived:
            assert check(kind("model.onnx", enable_fallback=0)) == [OURS, CPU]
        """,
        tmp_path,
    )


def test_calls_add_up_and_repeat_harmlessly(after):
    after(
        "legacy_name=True",
        """
        adapted = ort.InferenceSession._create_inference_session
        register(default=True)
        register(default=True)
        register()
        assert ort.InferenceSession._create_inference_session is adapted
        assert ort.get_available_providers()[:2] == [OURS, LEGACY]
        assert providers_of() == providers_of(providers=[LEGACY]) == [OURS, CPU]
        """,
    )


def test_a_session_on_an_accelerator_is_left_alone(tmp_path):
    run_program(
        """
        CUDA = "CUDAExecutionProvider"
        asked = []
        ort.InferenceSession._create_inference_session = lambda _, names, *rest: asked.append(names)
        listed = ort.get_available_providers
        ort.get_available_providers = lambda: [CUDA, *listed()]

        from onnxruntime_ep_onednn import register
        register(default=True)
        assert ort.get_available_providers()[:2] == [CUDA, OURS]
        ort.InferenceSession("model.onnx", providers=[CUDA, CPU])
        assert asked == [[CUDA, CPU]]
        """,
        tmp_path,
    )


def test_a_choice_in_the_session_options_is_left_alone(after):
    after(
        "default=True",
        """
        settings = ort.SessionOptions()
        settings.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == CPU], {})
        assert providers_of(settings) == [CPU]
        """,
    )


@pytest.mark.parametrize("saved", ["saved.onnx", "saved.ort"])
def test_an_optimised_model_can_still_be_saved_and_run(after, saved):
    after(
        "default=True",
        f"""
        settings = ort.SessionOptions()
        settings.optimized_model_filepath = "{saved}"
        assert providers_of(settings) == [CPU]
        check(ort.InferenceSession("{saved}", enable_fallback=0))
        """,
    )


def test_the_fallback_after_a_failed_run_reaches_the_cpu_provider(after):
    after(
        "default=True",
        """
        from unittest.mock import Mock

        session = ort.InferenceSession("model.onnx")
        assert session.get_providers() == [OURS, CPU]
        session._sess = Mock(wraps=session._sess)
        session._sess.run.side_effect = ort.capi.onnxruntime_pybind11_state.EPFail("injected")
        assert check(session) == [CPU]
        """,
    )


def test_a_session_may_still_forbid_the_cpu_provider(after):
    after(
        "legacy_name=True, default=True",
        """
        settings = ort.SessionOptions()
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        for providers in [OURS], [LEGACY], None:
            assert providers_of(settings, providers)[0] == OURS
        """,
    )


def test_bad_arguments_are_still_refused(after):
    after(
        "legacy_name=True, default=True",
        """
        import pytest
        with pytest.raises(ValueError, match="same length"):
            providers_of(providers=[LEGACY, CPU], provider_options=[{}])
        with pytest.raises(Exception, match="num_threads"):
            ort.InferenceSession("model.onnx", providers=[(LEGACY, {"num_threads": 2})])
        """,
    )


@pytest.mark.parametrize("page", ["existing-programs.md", "migrating.md"])
def test_the_snippets_in_the_manual_run_on_the_provider(tmp_path, page):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    (snippet,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    run_program(f"{snippet}\nassert check(session) == [OURS, CPU]", tmp_path)
