"""`onednn-ep info`: the versions, and what the processor can do."""

from argparse import Namespace

from onnxruntime_ep_onednn.tools import system, terminal


def run(arguments: Namespace) -> int:
    if arguments.json:
        terminal.print_json(system.facts())
        return 0
    for label, value in system.labelled_facts():
        terminal.say(f"{label:23}{value}")
    return 0
