import numpy as np
import pytest

from tests.support import assert_matches_cpu, build_model, instructions, normal, run_script

TINY = np.float32(1e-39)


@pytest.mark.parametrize(
    ("op", "x", "w"), [("MatMul", (9, 40), (40, 17)), ("Conv", (1, 16, 14, 14), (16, 16, 3, 3))]
)
def test_denormal_weights_among_ordinary_ones(op, x, w):
    weights = np.where(normal(*w) > 0, normal(*w), TINY)
    assert_matches_cpu(f"y = {op}(x, w)", {"x": normal(*x)}, {"w": weights})


# ONNX Runtime applies the setting to the thread that opens the process's first session, so each
# case has a fresh process, and runs on a thread that started earlier. That one does not flush.
PRELUDE = """
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        import pytest
        from tests.support import build_model, normal, open_claimed, run
        tiny = np.full((1000, 500), 1000, np.uint32).view(np.float32)
        caller = ThreadPoolExecutor(1)
        caller.submit(int).result()

        def open_flushing(flush, body, feed, weights, threads):
            config = {"session.set_denormal_as_zero": str(flush)}
            return open_claimed(build_model(body, feed, weights), config=config, threads=threads)
"""


@pytest.mark.parametrize("flush", [0, 1])
def test_set_denormal_as_zero_holds_on_every_thread(flush, tmp_path):
    code = f"""
        weights = {{"w": 2 * np.eye(500, 20, dtype=np.float32)}}
        for body in "y = Add(x, x)", "y = MatMul(x, w)":
            for threads in 1, 3:
                session = open_flushing({flush}, body, {{"x": tiny}}, weights, threads)
                (y,) = caller.submit(run, session, {{"x": tiny}}).result()
                print(*np.unique(y.view(np.uint32)))
    """
    assert run_script(PRELUDE + code, tmp_path).stdout.split() == ["0" if flush else "2000"] * 4


def test_a_run_that_flushes_gives_the_caller_its_mode_back(tmp_path):
    code = """
        feed = {"a": tiny, "b": tiny}
        session = open_flushing(1, "y = Add(a, b)", feed, {}, threads=1)

        def sums():
            yield run(session, feed)[0]
            yield tiny + tiny
            with pytest.raises(Exception, match="broadcast"):
                run(session, feed | {"b": normal(3, 3)})
            yield tiny + tiny

        print(*(y.view(np.uint32).max() for y in caller.submit(list, sums()).result()))
    """
    assert run_script(PRELUDE + code, tmp_path).stdout.split() == ["0", "2000", "2000"]


def test_transforming_winograds_weights_leaves_the_callers_mode_alone():
    feed, weights = {"x": normal(1, 16, 18, 18)}, {"w": normal(16, 16, 3, 3)}
    conv, *_ = instructions(build_model("y = Conv(x, w)", feed, weights), feed, threads=1)
    assert "winograd" in conv["kernel"]
    assert (TINY * np.float32(2)).view(np.uint32) == 2 * TINY.view(np.uint32)
