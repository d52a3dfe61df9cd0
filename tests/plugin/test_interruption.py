"""What a signal handler raises amid our Python reaches the caller as itself."""

import contextlib
import inspect
import itertools
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import onnxruntime as ort
import pytest

import onnxruntime_ep_onednn
from onnxruntime_ep_onednn import backend, ops, passes
from tests.support import build_model, normal, open_session, run, run_script, session_options
from tests.two_partitions import BAD_FEED, FEED, MODEL, assert_runs_right

pytestmark = pytest.mark.filterwarnings("error")  # a decline would warn

# ONNX Runtime retries after a ValueError or a RuntimeError, and a TimeoutError is an OSError.
KINDS = [KeyboardInterrupt, SystemExit, TimeoutError, ValueError, RuntimeError, MemoryError]
POINTS = 12


@pytest.fixture(autouse=True)
def _as_in_production(monkeypatch):
    monkeypatch.setattr(passes, "VERIFY_EVERY_PASS", False)  # or no fault of a pass is caught
    before = signal.getsignal(signal.SIGUSR1)
    yield
    signal.signal(signal.SIGUSR1, before)


@contextlib.contextmanager
def signal_at(call, handler):
    """Send a signal at that call of a function under the back end. Yields the counter of calls."""
    calls = itertools.count()

    def watch(frame, event, _):
        if frame.f_code.co_flags & inspect.CO_GENERATOR:  # closing one is a call that cannot raise
            return
        files = (f.f_code.co_filename for f, _ in traceback.walk_stack(frame))
        if event == "call" and backend.__file__ in files and next(calls) == call:
            signal.raise_signal(signal.SIGUSR1)

    signal.signal(signal.SIGUSR1, handler)
    sys.setprofile(watch)
    try:
        yield calls
    finally:
        sys.setprofile(None)


def raising(error):
    def handler(*_, **__):
        raise error

    return handler


def assert_interrupted_everywhere(action, kind):
    action()  # imports, and fills caches
    with signal_at(None, signal.SIG_IGN) as calls:
        action()
    last = next(calls) - 1
    assert last > 0
    for point in range(POINTS + 1):
        error = kind("stop")
        handler = raising(error)
        with pytest.raises(kind) as caught, signal_at(last * point // POINTS, handler):
            action()
        assert caught.value is error
        assert signal.getsignal(signal.SIGUSR1) is handler


def open_with_fallback(model=MODEL, **settings):
    providers = [onnxruntime_ep_onednn.register()]
    return ort.InferenceSession(model, session_options(**settings), providers)


@pytest.mark.parametrize("kind", KINDS)
def test_during_creation(kind, capsys):
    assert_interrupted_everywhere(open_with_fallback, kind)
    assert "Falling back" not in capsys.readouterr().out
    assert_runs_right(open_with_fallback())


def test_where_nothing_is_left_to_compile():
    model = build_model("y = Det(x)", {"x": normal(3, 3)})
    assert_interrupted_everywhere(lambda: open_with_fallback(model), TimeoutError)


def test_where_the_cpu_provider_may_take_nothing():
    model = build_model("y = MatMul(x, x)", {"x": normal(3, 3)})
    config = {"session.disable_cpu_ep_fallback": "1"}
    assert_interrupted_everywhere(lambda: open_with_fallback(model, config=config), TimeoutError)


def test_during_set_providers():
    session, name = open_with_fallback(), onnxruntime_ep_onednn.get_ep_name()
    assert_interrupted_everywhere(lambda: session.set_providers([name]), TimeoutError)


def test_by_the_plugin_convention_without_register(tmp_path):
    code = f"""
        import onnxruntime as ort, onnxruntime_ep_onednn as plugin
        from {__name__} import KINDS, MODEL, assert_interrupted_everywhere
        ort.register_execution_provider_library("any name", plugin.get_library_path())
        devices = [d for d in ort.get_ep_devices() if d.ep_name == plugin.get_ep_name()]

        def create():
            settings = ort.SessionOptions()
            settings.add_provider_for_devices(devices, {{}})
            return ort.InferenceSession(MODEL, settings)

        for kind in KINDS:
            assert_interrupted_everywhere(create, kind)
    """
    assert run_script(code, tmp_path).stdout == ""


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("mode", "feed"), [("inputs", FEED), ("1", BAD_FEED)])
def test_during_a_run_that_saves_inputs(kind, mode, feed, tmp_path):
    options = {"dump_subgraphs": mode, "dump_dir": str(tmp_path)}
    providers = [(onnxruntime_ep_onednn.register(), options)]
    session = ort.InferenceSession(MODEL, session_options(), providers)
    with pytest.raises(kind) as caught, signal_at(5, raising(error := kind("stop"))):
        run(session, feed)
    assert caught.value is error
    assert {path.suffix for path in tmp_path.iterdir()} == {".onnx"}
    assert_runs_right(session)


def test_the_exception_leads_to_no_frame_that_holds_borrowed_weights():
    def handler(*_):
        try:
            raise OSError
        except OSError as cause:
            raise TimeoutError from cause

    with pytest.raises(TimeoutError) as caught, signal_at(100, handler):
        open_with_fallback()
    assert not {"handler", "claim"} & {entry.name for entry in caught.traceback}
    assert caught.value.__cause__.__traceback__ is None


def test_a_handler_that_returns_runs_at_once_and_may_replace_itself():
    seen = []

    def handler(number, _):
        seen.append(number)
        signal.signal(number, signal.SIG_IGN)

    with signal_at(100, handler):
        session = open_with_fallback()
    assert seen == [signal.SIGUSR1]
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_IGN
    assert_runs_right(session)


def test_another_librarys_handler_stays_in_front_of_pythons(tmp_path):
    code = """
        import faulthandler, signal
        from tests.support import open_session
        from tests.two_partitions import MODEL, assert_runs_right
        signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
        faulthandler.register(signal.SIGUSR1, chain=True)
        assert_runs_right(open_session(MODEL))
        signal.raise_signal(signal.SIGUSR1)
    """
    done = run_script(code, tmp_path)
    assert done.stdout == "handled\n"
    assert "most recent call first" in done.stderr


def test_a_debuggers_trace_function_survives():
    def tracer(*_):
        return None

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        with pytest.raises(TimeoutError), signal_at(100, raising(TimeoutError())):
            open_with_fallback()
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)


def test_a_system_exit_on_another_thread(monkeypatch):
    monkeypatch.setattr(ops, "lower_node", raising(error := SystemExit(3)))
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(open_with_fallback).exception() is error


def test_a_fault_of_the_same_type_is_still_a_decline(monkeypatch):
    monkeypatch.setattr(ops, "lower_node", raising(TimeoutError()))
    with pytest.warns(RuntimeWarning, match="left to the CPU provider"):
        open_session(MODEL)


@pytest.mark.parametrize(("module", "function"), [(ops, "lower_node"), (passes, "optimise")])
def test_lack_of_memory_is_no_decline(module, function, monkeypatch):
    monkeypatch.setattr(module, function, raising(MemoryError()))
    with pytest.raises(Exception, match="out of memory"):
        open_with_fallback()
