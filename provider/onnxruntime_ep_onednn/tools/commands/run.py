"""`onednn-ep run`: starts an unmodified Python program on the provider, and says what ran there."""

import json
import os
import signal
import subprocess
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import onnxruntime_ep_onednn
from onnxruntime_ep_onednn.text import printable
from onnxruntime_ep_onednn.tools.errors import ToolError, explained_as
from onnxruntime_ep_onednn.tools.files import scratch_folder
from onnxruntime_ep_onednn.tools.report import Report, headline

BOOTSTRAP = Path(__file__).parent / "bootstrap"
REPORT_DIR = "ORT_DNNL_REPORT_DIR"
REPORTS = "OneDnn_*.json"
KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
OTHER_SIGNALS = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
KILLED = 128  # as a shell does, add the number of the signal that ended the program


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] (SCRIPT | -m MODULE) [ARGUMENT ...]"
    parser.add_argument(
        "-m", dest="as_module", action="store_true", help="run a module, as python -m does"
    )
    parser.add_argument(
        "program", nargs=REMAINDER, metavar="SCRIPT", help="the program, then its own arguments"
    )


def run(arguments: Namespace) -> int:
    """Return the program's own exit status."""
    command = _command(arguments.program, arguments.as_module)
    with explained_as("the provider cannot start"):
        onnxruntime_ep_onednn.register()
    with scratch_folder() as scratch:
        # Every process of the program writes its sessions' reports there, however it ends.
        folder = Path(os.environ.get(REPORT_DIR, "").strip() or scratch).absolute()
        earlier = set(folder.glob(REPORTS))
        status = _wait(subprocess.Popen(command, env=_environment(folder), close_fds=False))
        for line in _summary(_read(set(folder.glob(REPORTS)) - earlier)):
            _tell(line)
    if status >= 0:
        return status
    _tell(f"the program was ended by signal {-status} ({signal.strsignal(-status)}).")
    return KILLED - status


def _command(program: list[str], as_module: bool) -> list[str]:
    if program[:1] == ["--"]:
        program = program[1:]
    if not program:
        raise ToolError("name the program: run SCRIPT [ARGUMENT ...], or run -m MODULE")
    if not as_module:
        with explained_as(f"cannot run {program[0]}"):
            Path(program[0]).stat()
    return [sys.executable, "-m" if as_module else "--", *program]


def _environment(report_dir: Path) -> dict[str, str]:
    path = os.pathsep.join(filter(None, [str(BOOTSTRAP), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, REPORT_DIR: str(report_dir)}


def _wait(program: subprocess.Popen[bytes]) -> int:
    """Wait for the program, and leave it to the program what a signal means."""

    def pass_on(number: int, _frame: object) -> None:
        # A terminal sends Ctrl-C to the program too, which must not get it twice.
        if number not in KEYBOARD_SIGNALS or not _in_foreground():
            program.send_signal(number)

    for number in KEYBOARD_SIGNALS + OTHER_SIGNALS:
        signal.signal(number, pass_on)
    return program.wait()


def _in_foreground() -> bool:
    with suppress(OSError), Path("/dev/tty").open("rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _read(paths: Iterable[Path]) -> Iterator[Report]:
    for path in paths:
        with suppress(ValueError):  # a worker was killed while it wrote, or is writing still
            yield json.loads(path.read_bytes())


def _summary(reports: Iterable[Report]) -> list[str]:
    """One line for each model. Workers open the same one many times."""
    sessions = Counter(
        (report["model"] or "a model given as bytes", headline(report)) for report in reports
    )
    lines = [
        f"{model}{f' ({count} sessions)' if count > 1 else ''}: {placement}"
        for (model, placement), count in sorted(sessions.items())
    ]
    return lines or ["the program opened no session on the provider."]


def _tell(line: str) -> None:
    """Standard output belongs to the program."""
    print(f"onednn-ep: {printable(line)}", file=sys.stderr)
