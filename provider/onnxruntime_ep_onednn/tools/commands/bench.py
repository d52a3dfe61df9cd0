"""`onednn-ep bench`: times both providers in turns."""

import statistics
from argparse import Namespace
from dataclasses import asdict, dataclass

from onnxruntime_ep_onednn.tools import terminal
from onnxruntime_ep_onednn.tools.cases import sessions
from onnxruntime_ep_onednn.tools.cases.case import Case, read_case
from onnxruntime_ep_onednn.tools.errors import explained_as
from onnxruntime_ep_onednn.tools.speed import timing


@dataclass(frozen=True)
class Speed:
    speedup: float
    spread: tuple[float, float]  # the middle half of the turns lies between these
    onednn_milliseconds: float
    cpu_milliseconds: float
    turns: int
    partitions: int


def run(arguments: Namespace) -> int:
    case = read_case(arguments)
    speed = measure_speed(case, arguments.turns)
    if arguments.json:
        terminal.print_json({**asdict(speed), "inputs": case.inputs_as_json()})
    else:
        show_speed(speed)
    return 0


def measure_speed(case: Case, turns: int) -> Speed:
    with explained_as(case.refusal("the CPU provider")):
        cpu = sessions.open_cpu(case.model, sessions.session_options(case.threads))
        cpu.run(None, case.feed)
    settings = sessions.session_options(case.threads)
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    with explained_as(f"only the CPU provider runs {case.model} (try `onednn-ep reduce`)"):
        onednn = sessions.open_onednn(case.model, settings, case.options)
        seconds = timing.time_in_turns(
            {
                "onednn": lambda: onednn.run(None, case.feed),
                "cpu": lambda: cpu.run(None, case.feed),
            },
            turns,
        )
    ratio = timing.speedup(seconds["onednn"], baseline=seconds["cpu"])
    groups = onednn.get_provider_graph_assignment_info()
    return Speed(
        speedup=ratio.median,
        spread=(ratio.low, ratio.high),
        onednn_milliseconds=1e3 * statistics.median(seconds["onednn"]),
        cpu_milliseconds=1e3 * statistics.median(seconds["cpu"]),
        turns=turns,
        partitions=sum(group.ep_name != sessions.CPU for group in groups),
    )


def show_speed(speed: Speed) -> None:
    low, high = speed.spread
    terminal.say(
        f"A run takes {speed.onednn_milliseconds:.3f} ms on oneDNN,"
        f" and {speed.cpu_milliseconds:.3f} ms on the CPU provider."
    )
    spread = f"{low:.2f}x to {high:.2f}x in the middle half of the turns"
    terminal.say(f"Speed-up: {speed.speedup:.2f}x ({spread})", "bold")
    if not speed.partitions:
        terminal.say("No node ran on oneDNN. `onednn-ep explain` says why.", "yellow")
