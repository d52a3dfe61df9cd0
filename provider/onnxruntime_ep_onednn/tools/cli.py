"""The flags of `onednn-ep`, and its exit status. A command's code loads only when it is chosen."""

import importlib
import io
import os
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from typing import NoReturn

from onnxruntime_ep_onednn import __version__
from onnxruntime_ep_onednn.text import printable
from onnxruntime_ep_onednn.tools import arguments
from onnxruntime_ep_onednn.tools.commands import run
from onnxruntime_ep_onednn.tools.errors import BAD_USAGE, INTERRUPTED, PIPE_CLOSED, ToolError
from onnxruntime_ep_onednn.tools.speed import timing


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(BAD_USAGE, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    chosen = build_parser().parse_args(argv)
    if chosen.subcommand == "run":
        return exit_status(lambda: run.run(chosen))
    # Being told to end counts as Ctrl-C, so that no copy of the user's weights is left behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    module = f"{__package__}.commands.{chosen.subcommand}"
    return exit_status(lambda: int(importlib.import_module(module).run(chosen)))


def exit_status(command: Callable[[], int]) -> int:
    """Run a command, and turn each expected way of stopping into a line and a status."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may hold any character
    try:
        status = command()
        sys.stdout.flush()
    except ToolError as error:
        print(f"onednn-ep: {printable(str(error))}", file=sys.stderr)
        return BAD_USAGE
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as under `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    return status


def build_parser() -> ArgumentParser:
    parser = _Parser(
        prog="onednn-ep", description="Inspect, check, time and compile a model on oneDNN."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    for name, summary, add_arguments in (
        ("check", "say whether the results are the same, the speed-up, and what next", _check),
        ("explain", "show where each node runs, and what is fused", _explain),
        ("compare", "find the first nodes at which the two providers part", _compare),
        ("reduce", "shrink a fault to a small model that gives nothing away", _reduce),
        ("profile", "time each instruction, and each node left to the CPU provider", _profile),
        ("bench", "time both providers in turns", _bench),
        ("compile", "write a model that opens at once, in a program of any language", _compile),
        ("info", "show the versions and what the processor can do", _json),
        ("run", "run an unmodified Python program on the provider", run.add_arguments),
    ):
        add_arguments(commands.add_parser(name, help=summary, description=summary))
    return parser


def _json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _model_and_options(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=arguments.path, metavar="MODEL", help="an .onnx or .ort file")
    parser.add_argument(
        "--option",
        type=arguments.option,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="a provider option; may be repeated",
    )
    _json(parser)


def _shared(parser: ArgumentParser) -> None:
    _model_and_options(parser)
    parser.add_argument(
        "--inputs",
        type=arguments.path,
        metavar="PATH",
        help="an .npz or .npy file, or a test_data_set folder; inputs that it lacks are made up",
    )
    parser.add_argument(
        "--shape",
        type=arguments.shape,
        action="append",
        default=[],
        metavar="NAME=1x3x224x224",
        help="the shape of a made-up input, or a symbolic size such as batch=4; may be repeated."
        " One input needs no name. In bench, a size may be a range such as 8..256",
    )
    parser.add_argument(
        "--tolerance",
        type=arguments.tolerance,
        help="the error allowed, relative to an output's largest magnitude"
        " (default: 5e-4; a float16, bf16 or quantised model is judged layer by layer)",
    )
    parser.add_argument(
        "--threads",
        type=arguments.threads,
        default=0,
        metavar="N",
        help="threads for each provider (default: 0, one for each core)",
    )
    parser.set_defaults(timeout=None)


def _file_to_write(parser: ArgumentParser, flag: str, metavar: str, summary: str) -> None:
    is_main = flag == "--output"
    flags = ["-o", flag] if is_main else [flag]
    parser.add_argument(
        *flags, type=arguments.path, metavar=metavar, required=is_main, help=summary
    )
    parser.add_argument("--force", action="store_true", help="overwrite existing files")


def _count(parser: ArgumentParser, flag: str, default: int, summary: str) -> None:
    summary = f"{summary} (default: {default})"
    parser.add_argument(flag, type=arguments.count, default=default, metavar="N", help=summary)


def _check(parser: ArgumentParser) -> None:
    _compare(parser)
    _turns(parser)


def _explain(parser: ArgumentParser) -> None:
    _shared(parser)
    parser.add_argument("--all", action="store_true", help="list every node, and every fusion")
    _file_to_write(parser, "--html", "FILE", "draw the partitions as a self-contained page")


def _compare(parser: ArgumentParser) -> None:
    _shared(parser)
    parser.add_argument(
        "--timeout",
        type=arguments.seconds,
        metavar="SECONDS",
        help="when a trial counts as a hang (default: 20, plus 20 times the CPU provider's time)",
    )


def _reduce(parser: ArgumentParser) -> None:
    _compare(parser)
    _file_to_write(parser, "--output", "DIR", "the folder for the repro and its report")
    parser.add_argument(
        "--keep-data", action="store_true", help="write the real weights and inputs"
    )


def _profile(parser: ArgumentParser) -> None:
    _shared(parser)
    _count(parser, "--runs", 20, "runs to average over")
    _count(parser, "--top", 20, "how many of the slowest steps to list")
    _file_to_write(parser, "--trace", "FILE", "write a trace for ui.perfetto.dev")


def _compile(parser: ArgumentParser) -> None:
    _model_and_options(parser)
    _file_to_write(parser, "--output", "OUT.onnx", "the compiled model; its weights go beside it")


def _bench(parser: ArgumentParser) -> None:
    _shared(parser)
    _turns(parser)


def _turns(parser: ArgumentParser) -> None:
    _count(parser, "--turns", timing.TURNS, "turns for each provider")
