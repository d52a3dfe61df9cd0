"""Forges compiled files, with their checksums made right, and opens and runs them.

Each must give an error or a result. Opening must be quick and take little memory. A run may be
long, as a plain model's may, and is then cut short.
"""

import argparse
import contextlib
import copy
import faulthandler
import multiprocessing
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

from onnxruntime_ep_onednn import _native
from tests import support
from tests.compiled.support import all_instructions, compiled, forge, read_sections, side_file
from tests.fuzz.case import build_case
from tests.fuzz.rules import RULES

FORGERIES = 40  # of each model
SECONDS_TO_OPEN, SECONDS_TO_RUN = 20, 3
MOST_MB_TO_OPEN = 200
NUMBERS = [-(2**63), -(2**31), -5, -2, -1, 0, 1, 2, 3, 4, 7, 16, 64, 255, 2**31, 2**47, 2**63 - 1]
TYPES = ["f32", "f16", "bf16", "f64", "u8", "i8", "u16", "i32", "i64", "bool"]
STRANGE = [
    None,
    True,
    1.5,
    "",
    "\x1b[2J",
    [],
    {},
    [[]],
    2**64 - 1,
    {"real": "nan"},
    {"real": "-inf"},
]
KINDS = {kind.name: kind for kind in _native.signatures()}


def places(node):
    """Each container and key under a piece of JSON."""
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def any_attribute(draw, attribute):
    if attribute.words:
        return draw.choice(attribute.words)
    if "list" in attribute.type:
        return draw.choices(draw.choice([NUMBERS, [0, 1, 2, 3]]), k=draw.randrange(6))
    if "real" in attribute.type:
        return {"real": draw.choice(["0", "-1", "nan", "inf", "1e30"])}
    return draw.choice(NUMBERS)


def another_value(draw, old, relatives):
    if draw.random() < 0.05:
        return draw.choice(STRANGE)
    if isinstance(old, int) and draw.random() < 0.7:
        return draw.choice([old + 1, old - 1, 2 * old, old + 64, draw.choice(NUMBERS)])
    if isinstance(old, str) and (old in TYPES or old in KINDS):
        return draw.choice(TYPES if old in TYPES else list(KINDS))
    return copy.deepcopy(draw.choice([one for one in relatives if type(one) is type(old)]))


def set_an_attribute(draw, one, program):
    attribute = draw.choice(KINDS[one["kind"]].attributes)
    one.setdefault("attributes", {})[attribute.name] = any_attribute(draw, attribute)


def read_another_value(draw, one, program):
    """Often of the same type, so that the kernel is reached."""
    types, at = program["types"], draw.randrange(len(KINDS[one["kind"]].inputs))
    one["inputs"] += [-1] * (at + 1 - len(one["inputs"]))
    wanted = types[one["inputs"][at]] if draw.random() < 0.7 else draw.choice(types)
    one["inputs"][at] = draw.choice([value for value, type in enumerate(types) if type == wanted])


def become_a_like_kind(draw, one, program):
    form = KINDS[one["kind"]].elementwise, KINDS[one["kind"]].fused
    kind = draw.choice([k for k in KINDS.values() if (k.elementwise, k.fused) == form])
    one["kind"], one["inputs"] = kind.name, one["inputs"][: len(kind.inputs)]
    one["attributes"] = {a.name: any_attribute(draw, a) for a in kind.attributes if a.required}


def reshape_a_constant(draw, one, program):
    constant = draw.choice(program["constants"])
    shape = draw.sample(constant["shape"], len(constant["shape"]))
    constant["shape"] = draw.choice([shape, shape[1:], [1, *shape], [*shape[1:], 0], [*shape, 1]])


def retype_a_result(draw, one, program):
    program["types"][draw.choice(one["outputs"])] = draw.choice(TYPES)


PLAUSIBLE_CHANGES = [
    *[set_an_attribute, read_another_value] * 3,
    become_a_like_kind,
    reshape_a_constant,
    retype_a_result,
]


def change(draw, document):
    if "programs" in document and draw.random() < 0.7:
        program = draw.choice(document["programs"])
        members = list(all_instructions(program["instructions"]))
        one = draw.choice([one for one in members if one["outputs"]])
        draw.choice(PLAUSIBLE_CHANGES)(draw, one, program)
        return
    found = list(places(document))
    node, key = draw.choice(found)
    if (chance := draw.random()) < 0.1:
        del node[key]
    elif chance < 0.2 and isinstance(node, list):
        node.insert(draw.randrange(len(node)), copy.deepcopy(node[key]))
    else:
        node[key] = another_value(draw, node[key], [parent[name] for parent, name in found])


def forgery(draw, sections):
    forged = copy.deepcopy(sections)
    name = draw.choices(["programs", "data", "about", "options"], [20, 2, 1, 1])[0]
    if name == "data":
        data = bytearray(forged[name] or b"0")
        for _ in range(1 + len(data) // 200):
            data[draw.randrange(len(data))] = draw.choice([0, 1, 2, 127, 255])
        return forged | {name: bytes(data[: draw.choice([None, None, len(data) // 2])])}
    for _ in range(draw.choice([1, 1, 2, 4])):
        with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):  # none fits
            change(draw, forged[name])
    return forged


def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def open_and_run(path, feeds, folder):
    signal.alarm(SECONDS_TO_OPEN)
    before, session = peak_mb(), None
    try:
        session = support.open_session(path, {"report_dir": folder / "reports"}, threads=1)
    except Exception as error:
        assert side_file(path).name in str(error) and "\x1b" not in str(error), error
    assert peak_mb() - before < MOST_MB_TO_OPEN
    signal.alarm(0)
    signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_TO_RUN)
    for feed in feeds if session else ():
        with contextlib.suppress(Fail, InvalidArgument):  # but not EPFail, which is a fault of ours
            session.run(None, feed)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def try_forgeries(seed, folder):
    """In a process of its own. The last one stays in the folder."""
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    draw, path = random.Random(seed), folder / "model.onnx"
    steps = [(draw.choice(list(RULES)), draw.getrandbits(32)) for _ in range(draw.choice([1, 2]))]
    case = build_case((draw.getrandbits(32), steps))
    with contextlib.suppress(Exception):  # ONNX Runtime cannot save every body
        compiled(case.model, path, case.options, threads=1, optimise=False)
    if not side_file(path).exists():
        return
    sections = read_sections(side_file(path).read_bytes())
    np.savez(folder / "inputs.npz", **case.feeds[0])
    for _ in range(FORGERIES):
        forge(path, forgery(draw, sections))
        _native.know_only_lasting_kinds(draw.random() < 0.2)
        _native.force_kernel("dots" if draw.random() < 0.2 else "")  # so that it is packed again
        open_and_run(path, case.feeds, folder)


def survives(seed, kept_in=None):
    with tempfile.TemporaryDirectory() as folder:
        context = multiprocessing.get_context("fork")
        child = context.Process(target=try_forgeries, args=[seed, Path(folder)])
        child.start()
        child.join()
        if child.exitcode == -signal.SIGVTALRM:
            print(f"seed {seed}: a run was cut short", flush=True)
        is_sound = child.exitcode in (0, -signal.SIGVTALRM)
        if kept_in and not is_sound:
            shutil.copytree(folder, kept_in / str(seed), dirs_exist_ok=True)
    return is_sound


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.compiled.fuzz", description=__doc__)
    parser.add_argument("--seconds", type=float, default=0, help="go on to later seeds for so long")
    parser.add_argument("--count", type=int, default=1, help="the fewest seeds, a model for each")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    parser.add_argument("--keep", type=Path, help="a folder for the files that fail")
    arguments = parser.parse_args()
    faulthandler.enable()
    support.enable_self_checks()
    deadline, seed, failed = time.monotonic() + arguments.seconds, arguments.seed, []
    while seed < arguments.seed + arguments.count or time.monotonic() < deadline:
        if not survives(seed, arguments.keep):
            print(f"To repeat it: python -m tests.compiled.fuzz --seed {seed}", flush=True)
            failed.append(seed)
        seed += 1
    print(f"{(seed - arguments.seed) * FORGERIES} files, {len(failed)} faults")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
