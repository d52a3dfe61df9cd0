"""Compare the provider with the CPU provider on random graphs.

A third of them run with fusion off, and some in emulated bf16, from external data, compiled or on a
forced kernel. To test an older instruction set, cap it with ONEDNN_MAX_CPU_ISA.
"""

import argparse
import ast
import contextlib
import faulthandler
import math
import multiprocessing
import os
import random
import sys
import time

import hypothesis
import onnxruntime as ort

from tests import support
from tests.fuzz.case import build_case, recipes
from tests.fuzz.check import check
from tests.fuzz.rules import RULES

BATCH = 500
HANG_SECONDS = 60


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    goal = parser.add_mutually_exclusive_group(required=True)
    goal.add_argument("--seconds", type=float, default=math.inf, help="run for this long")
    goal.add_argument("--graphs", type=int, default=math.inf, help="run this many graphs")
    goal.add_argument("--recipe", type=ast.literal_eval, help="repeat the graph of a failure")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES), metavar="RULE")
    parser.add_argument(
        "--isolate",
        action="store_true",
        help="run each graph in a process of its own: slower, but shrinks a crash or a hang too",
    )
    return parser.parse_args()


def status_in_a_child(function, case):
    child = multiprocessing.get_context("fork").Process(target=function, args=[case])
    child.start()
    child.join(HANG_SECONDS)
    child.kill()
    child.join()
    return child.exitcode


def check_in_a_child(case):
    status = status_in_a_child(check, case)
    assert status == 0, f"the process ended with status {status}"


def open_without_the_provider(case):
    """ONNX Runtime's own optimisers crash on some graphs. Its report would only mislead."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    with contextlib.suppress(Exception):
        settings = support.session_options(threads=1, optimise=case.optimise)
        ort.InferenceSession(case.model, settings, [support.CPU], enable_fallback=0)


class Campaign:
    """Runs batches of graphs, and remembers how many passed and the smallest that failed."""

    def __init__(self, arguments):
        self.arguments = arguments
        self.deadline = time.monotonic() + arguments.seconds
        self.passed = 0
        self.failed = None

    @property
    def finished(self):
        return self.passed >= self.arguments.graphs or time.monotonic() >= self.deadline

    def attempt(self, recipe):
        try:
            case = build_case(recipe)
            if status_in_a_child(open_without_the_provider, case) != 0:
                print(f"skipped, as it crashes ONNX Runtime alone: {recipe}", file=sys.stderr)
                return
            (check_in_a_child if self.arguments.isolate else check)(case)
        except Exception:
            self.failed = recipe
            raise
        self.passed += not self.failed

    def run_batch(self, seed):
        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=BATCH,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(recipes(self.arguments.rules))
        def batch(recipe):
            if self.failed or not self.finished:
                self.attempt(recipe)

        batch()

    def run(self):
        if self.arguments.recipe:
            self.attempt(self.arguments.recipe)
            return
        print(f"seed {self.arguments.seed}", flush=True)
        seeds = random.Random(self.arguments.seed)
        while not self.finished:
            self.run_batch(seeds.getrandbits(64))
            print(f"{self.passed} graphs so far", file=sys.stderr)


def main():
    campaign = Campaign(parse_arguments())
    faulthandler.enable()
    support.enable_self_checks()
    try:
        campaign.run()
    except Exception as error:
        if not campaign.failed:
            raise
        print(build_case(campaign.failed))
        print(f'\n{error}\nTo repeat it: python -m tests.fuzz --recipe "{campaign.failed}"')
        print(f"FAILED after {campaign.passed} graphs")
        return 1
    print(f"{campaign.passed} graphs, no fault")
    return 0


if __name__ == "__main__":
    sys.exit(main())
