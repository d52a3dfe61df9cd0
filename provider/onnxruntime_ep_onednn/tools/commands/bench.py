"""`onednn-ep bench`: times both providers in turns."""

from argparse import Namespace
from dataclasses import asdict

from onnxruntime_ep_onednn.tools import terminal
from onnxruntime_ep_onednn.tools.cases.case import read_case
from onnxruntime_ep_onednn.tools.speed.race import measure_speed


def run(arguments: Namespace) -> int:
    case = read_case(arguments, may_have_ranges=True)
    speed = measure_speed(case, arguments.turns)
    if arguments.json:
        terminal.print_json({**asdict(speed), "inputs": case.inputs_as_json()})
        return 0
    run_in_words = f"Over {speed.shapes:,} shapes, the mean run" if speed.shapes > 1 else "A run"
    terminal.say(
        f"{run_in_words} takes {speed.onednn_milliseconds:.3f} ms on oneDNN,"
        f" and {speed.cpu_milliseconds:.3f} ms on the CPU provider."
    )
    terminal.say(f"Speed-up: {speed}", "bold")
    if not speed.partitions:
        terminal.say("No node ran on oneDNN. `onednn-ep explain` says why.", "yellow")
    return 0
