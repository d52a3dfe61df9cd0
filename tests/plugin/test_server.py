"""The provider in a process that lives long. What measures the process runs in a fresh one."""

import contextlib
import multiprocessing
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests.support import (
    assert_close,
    assert_matches_numpy,
    build_model,
    i64,
    measures_memory,
    normal,
    open_claimed,
    open_cpu_session,
    resident_mb,
    run,
    run_script,
)

MODEL = build_model(
    """c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w)  r = Relu(c)  f = Reshape(r, s)
    t = Transpose<perm=[0,2,1]>(f)  q = MatMul(t, m)  a = MatMul(q, f)  p = Softmax(a)
    y = MatMul(p, t)""",
    {"x": normal(1, 8, 1, 1)},
    {"w": normal(32, 8, 3, 3) / 8, "m": normal(32, 32) / 32, "s": i64(1, 32, -1)},
)
# Its inputs and outputs are tiny, and its working memory is 512 bytes for each row.
HUNGRY = build_model(
    "e = Expand(x, s)  a = MatMul(e, w)  b = Softmax<axis=0>(a)  y = ReduceMax(b)",
    {"x": normal(1, 64), "s": i64(1, 1)},
    {"w": normal(64, 64)},
)


def image(height, width):
    return {"x": normal(1, 8, height, width)}


def rows(count):
    return {"x": normal(1, 64), "s": i64(count, 64)}


@pytest.mark.parametrize("use_arena", [0, 1])
def test_many_threads_share_a_session_while_some_send_bad_input(use_arena):
    feeds = [image(5 + i % 23, 7 + i % 19) for i in range(60)]
    reference, session = open_cpu_session(MODEL), open_claimed(MODEL, {"use_arena": use_arena})
    expected = [reference.run(None, feed) for feed in feeds]
    bad = {"x": normal(1, 7, 5, 5)}

    def serve(request):
        if request % 11 == 0:
            with pytest.raises(Exception, match="Conv"):
                run(session, bad)
        assert_close(run(session, feeds[request % 60]), expected[request % 60])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, range(600)))


def test_sessions_open_run_and_close_on_many_threads_at_once():
    feed = image(9, 9)
    expected = open_cpu_session(MODEL).run(None, feed)
    with ThreadPoolExecutor(6) as pool:
        for results in pool.map(lambda _: run(open_claimed(MODEL), feed), range(30)):
            assert_close(results, expected)


def test_no_python_runs_during_a_run():
    session, feed, files = open_claimed(MODEL), image(9, 9), set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        session.run(None, feed)
    finally:
        sys.setprofile(None)
    assert not [file for file in files if "onnxruntime_ep_onednn" in file]


def threads_started():
    open_cpu_session(MODEL)  # whatever ONNX Runtime starts once is not ours
    before = len(list(Path("/proc/self/task").iterdir()))
    session = open_claimed(MODEL, threads=1)
    run(session, image(64, 64))
    return len(list(Path("/proc/self/task").iterdir())) - before


def test_it_starts_no_thread_of_its_own(alone):
    assert alone(threads_started) == 0


def status_of_a_forked_worker():
    session = open_claimed(MODEL)
    seen, unseen = image(64, 64), image(50, 70)
    expected = [open_cpu_session(MODEL).run(None, feed) for feed in (seen, unseen)]
    run(session, seen)

    def work():
        for opened in (session, open_claimed(MODEL)):
            assert_close(run(opened, seen) + run(opened, unseen), expected[0] + expected[1])

    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    worker.join(60)
    return worker.exitcode


def test_a_forked_worker_runs_its_parents_session_and_its_own(alone):
    assert alone(status_of_a_forked_worker) == 0


def growth_over_new_shapes():
    session, used = open_claimed(MODEL), []
    shapes = np.random.default_rng(0).permutation(np.argwhere(np.ones((50, 60))) + 1)
    for half in np.array_split(shapes, 2):
        for shape in half:
            run(session, image(*shape))
        used.append(resident_mb())
    return used[1] - used[0]


@measures_memory
def test_memory_levels_off_over_thousands_of_shapes(alone):
    assert alone(growth_over_new_shapes) < 20


def growth_over_sessions():
    feed, used = {"x": normal(4, 512)}, []
    model = build_model("y = MatMul(x, w)", feed, {"w": normal(512, 512)})
    for _ in range(2):
        for _ in range(50):
            run(open_claimed(model), feed)
        used.append(resident_mb())
    return used[1] - used[0]


@measures_memory
def test_closed_sessions_give_their_memory_back(alone):
    assert alone(growth_over_sessions) < 5


def memory_kept_after_a_huge_input(use_arena, ordinary_runs):
    session = open_claimed(HUNGRY, {"use_arena": use_arena})
    run(session, rows(8))
    before = resident_mb()
    run(session, rows(500_000))
    for _ in range(ordinary_runs):
        run(session, rows(8))
    return resident_mb() - before


@measures_memory
@pytest.mark.parametrize(("use_arena", "ordinary_runs"), [(1, 300), (0, 0)])
def test_memory_comes_back_after_one_huge_input(use_arena, ordinary_runs, alone):
    assert alone(memory_kept_after_a_huge_input, use_arena, ordinary_runs) < 30


def memory_kept_after_a_burst_and_a_huge_input():
    session = open_claimed(HUNGRY, threads=1)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: run(session, rows(20_000)), range(96)))
    before = resident_mb()
    run(session, rows(500_000))
    for _ in range(8):
        run(session, rows(8))
    return resident_mb() - before


@measures_memory
def test_a_huge_input_is_forgotten_within_eight_runs_after_a_burst(alone):
    assert alone(memory_kept_after_a_burst_and_a_huge_input) < 30


def result_after_planning_without_memory(spare_kb):
    def feed(columns):
        return {"a": np.ones((800, 256), np.float32), "b": np.ones((256, columns), np.float32)}

    session = open_claimed(build_model("p = MatMul(a, b)  y = ReduceMax(p)", feed(1)), threads=1)
    run(session, feed(500))
    narrower = feed(333)  # needs primitives of its own
    filling_the_heap = [bytearray(100_000) for _ in range(200)]
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + spare_kb * 1024, resource.RLIM_INFINITY))
    with contextlib.suppress(Exception):
        session.run(None, narrower)
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    del filling_the_heap
    return run(session, narrower)[0].item()


@measures_memory
@pytest.mark.parametrize("spare_kb", [0, 300, 900, 6500])
def test_lack_of_memory_while_making_a_primitive_is_no_crash(spare_kb, alone):
    assert alone(result_after_planning_without_memory, spare_kb) == 256


@pytest.mark.parametrize("count", [2**40, 2**56, 2**62, 2**63 - 1, -5])
def test_an_impossible_size_is_an_error_and_the_session_lives(count):
    session = open_claimed(HUNGRY)
    with pytest.raises(Exception, match="OneDnn_"):
        run(session, rows(count))
    assert_close(run(session, rows(4)), [np.float32([[0.25]])])


def result_after_running_out_of_memory():
    session = open_claimed(HUNGRY, threads=1)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**28, resource.RLIM_INFINITY))
    with pytest.raises(Exception, match=r"OneDnn_.*cannot allocate"):
        run(session, rows(3_000_000))
    return run(session, rows(4))[0].item()


@measures_memory
def test_lack_of_memory_is_an_error_and_the_session_lives(alone):
    assert alone(result_after_running_out_of_memory) == pytest.approx(0.25)


@pytest.mark.parametrize(
    "ending",
    [
        "",
        "ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))",
        "cycle = [session]; cycle.append(cycle); del session",
        "atexit.register(session.run, None, image(5, 5))",
    ],
)
def test_a_clean_exit_with_sessions_still_alive(ending, tmp_path):
    code = f"""
        import atexit, ctypes
        from tests.plugin.test_server import MODEL, image, open_claimed
        session = open_claimed(MODEL)
        session.run(None, image(9, 9))
        {ending}
    """
    assert run_script(code, tmp_path).stderr == ""


@pytest.mark.parametrize("link", ["Neg(x{})", "Transpose(x{})", "MatMul(x{}, w)"])
def test_a_deep_chain_hits_no_recursion_limit(link):
    body = " ".join(f"x{i + 1} = {link.format(i)}" for i in range(3000))
    weights = {"w": np.eye(4, dtype=np.float32)}
    assert_matches_numpy(lambda x0: x0, body, {"x0": normal(4, 4)}, weights, optimise=False)
