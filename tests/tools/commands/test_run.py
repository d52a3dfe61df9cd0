import os
import pty
import signal
import subprocess
import textwrap
import venv

import pytest

from tests.programs import COMMAND, OURS, PRELUDE, start, write_model
from tests.support import read_report

PLACED = "oneDNN runs 2 of 2 nodes, in 1 partition."
NO_SESSION = "onednn-ep: the program opened no session on the provider.\n"


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "mon modèle"
    folder.mkdir()
    write_model(folder)
    return folder


@pytest.fixture
def run(folder):
    """Saves code as program.py, and gives the arguments to `onednn-ep run`."""

    def run_code(code, *arguments, **keywords):
        (folder / "program.py").write_text(code, encoding="utf-8")
        return start(COMMAND, "run", *(arguments or ["program.py"]), folder=folder, **keywords)

    return run_code


@pytest.mark.parametrize("program", [["program.py"], ["-m", "program"], ["--", "program.py"]])
def test_a_program_runs_on_the_provider_with_its_own_arguments(run, program):
    arguments = ["--help", "-m", "--", "a b", "--version", "é"]
    code = PRELUDE + "import sys; print(__name__, providers_of()[0], sys.argv[1:], input())"
    done = run(code, *program, *arguments, stdin="typed")
    assert done.stdout == f"__main__ {OURS} {arguments} typed\n"
    assert done.stderr == f"onednn-ep: model.onnx: {PLACED}\n"


def test_the_legacy_name_works_too(run):
    code = "assert LEGACY in ort.get_available_providers(); print(providers_of(None, [LEGACY])[0])"
    assert run(PRELUDE + code).stdout == f"{OURS}\n"


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
def test_workers_run_on_the_provider_and_are_counted(run, method):
    code = f"""
        import multiprocessing

        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                print(*(providers[0] for providers in pool.map(providers_of, [None] * 3)))
        """
    done = run(PRELUDE + textwrap.dedent(code))
    assert done.stdout.split() == [OURS] * 3
    assert f"onednn-ep: model.onnx (3 sessions): {PLACED}\n" in done.stderr


def test_a_program_may_import_and_register_the_provider_itself(run):
    code = f"import onnxruntime_ep_onednn\n{PRELUDE}\nonnxruntime_ep_onednn.register()\n"
    assert run(code + "print(providers_of()[0])").stdout == f"{OURS}\n"


def test_nothing_is_imported_until_the_program_does(run):
    code = """
        import importlib.util, sys
        assert importlib.util.find_spec("onnxruntime")
        assert not {"onnxruntime", "numpy"} & sys.modules.keys()
        import onnxruntime
        print(onnxruntime.get_available_providers()[0])
        """
    done = run(textwrap.dedent(code))
    assert (done.stdout, done.stderr) == (f"{OURS}\n", NO_SESSION)


def test_the_programs_own_path_and_sitecustomize_are_kept(run, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWNER = 'the user'")
    code = PRELUDE + "import sitecustomize; print(sitecustomize.OWNER, providers_of()[0])"
    assert run(code, PYTHONPATH=str(tmp_path)).stdout == f"the user {OURS}\n"


def test_a_python_without_the_provider_still_runs(run, tmp_path):
    venv.create(tmp_path / "other")
    (tmp_path / "onnxruntime.py").write_text("print('imported')")
    command = [str(tmp_path / "other/bin/python"), "-c", "import onnxruntime"]
    done = run(f"import subprocess; subprocess.run({command}, check=True, cwd={str(tmp_path)!r})")
    assert done.stdout == "imported\n"
    assert "other/bin/python runs without the provider" in done.stderr


def test_the_summary_counts_declined_nodes_and_keeps_names_as_text(run):
    code = """
        import shutil
        ort.InferenceSession(open("model.onnx", "rb").read())
        ort.InferenceSession(shutil.copy("model.onnx", "\\x1b[2J[red].onnx"))
        """
    done = run(PRELUDE + textwrap.dedent(code), ORT_DNNL_EXCLUDE_OPS="Relu")
    assert "a model given as bytes: oneDNN runs 1 of 2 nodes" in done.stderr
    assert "[2J[red].onnx: oneDNN runs 1 of 2 nodes" in done.stderr
    assert "\x1b" not in done.stderr


def test_the_users_report_folder_is_kept_and_earlier_reports_are_not_counted(run, folder):
    run(PRELUDE + "providers_of()", ORT_DNNL_REPORT_DIR="reports")
    assert read_report(folder / "reports")["partitions"]
    assert run("", ORT_DNNL_REPORT_DIR="reports").stderr == NO_SESSION


@pytest.mark.parametrize(
    ("ending", "status", "message"),
    [
        ("raise SystemExit(7)", 7, ""),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("import os; os._exit(3)", 3, ""),
        ("import os; os.kill(os.getpid(), 9)", 137, "ended by signal 9"),
    ],
)
def test_the_status_and_the_summary_survive_any_ending(run, ending, status, message):
    done = run(f"{PRELUDE}session = ort.InferenceSession('model.onnx')\n{ending}", status=status)
    assert PLACED in done.stderr
    assert message in done.stderr


# It waits a little after the first signal, in case a second one follows.
COUNTS_SIGNALS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
print("ready", flush=True)
first = signal.sigwait({signal.SIGINT, signal.SIGTERM})
sys.exit(99 if signal.sigtimedwait({first}, 0.3) else int(first))
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_is_passed_on(tmp_path, number):
    (tmp_path / "program.py").write_text(COUNTS_SIGNALS)
    command = [COMMAND, "run", tmp_path / "program.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait(60) == number


def test_ctrl_c_reaches_the_program_once(tmp_path):
    (tmp_path / "program.py").write_text(COUNTS_SIGNALS)
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", "--wait", COMMAND, "run", tmp_path / "program.py"]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        os.write(keyboard, b"\x03")
        assert process.wait(60) == signal.SIGINT
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name the program"),
        (["-m"], "name the program"),
        (["absent.py"], "cannot run absent.py: No such file"),
    ],
)
def test_bad_usage_gets_one_line(refusal, arguments, cause):
    assert cause in refusal("run", *arguments)
