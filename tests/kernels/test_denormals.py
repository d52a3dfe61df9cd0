import numpy as np
import pytest

from tests.support import assert_matches_cpu, build_model, normal, open_claimed, run, run_script

TINY = np.float32(1e-39)


@pytest.mark.parametrize(
    ("op", "x", "w"), [("MatMul", (9, 40), (40, 17)), ("Conv", (1, 16, 14, 14), (16, 16, 3, 3))]
)
def test_denormal_weights_among_ordinary_ones(op, x, w):
    weights = np.where(normal(*w) > 0, normal(*w), TINY)
    assert_matches_cpu(f"y = {op}(x, w)", {"x": normal(*x)}, {"w": weights})


def test_a_run_leaves_the_callers_floating_point_mode_alone():
    feed = {"x": normal(40, 40)}
    run(open_claimed(build_model("m = MatMul(x, x)  y = Exp(m)", feed)), feed)
    assert (TINY * np.float32(2)).view(np.uint32) == 2 * TINY.view(np.uint32)


@pytest.mark.parametrize("flush", ["0", "1"])
def test_set_denormal_as_zero_holds_on_every_thread(flush, tmp_path):
    # ONNX Runtime applies the setting to the thread that opens the process's first session.
    code = f"""
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        from tests.support import build_model, open_claimed, run
        feed = {{"x": np.full(500_000, 1000, np.uint32).view(np.float32)}}
        with ThreadPoolExecutor(1) as caller:
            caller.submit(int).result()
            config = {{"session.set_denormal_as_zero": "{flush}"}}
            session = open_claimed(build_model("y = Add(x, x)", feed), config=config, threads=3)
            (y,) = caller.submit(run, session, feed).result()
        print(*np.unique(y.view(np.uint32)))
    """
    assert run_script(code, tmp_path).stdout.split() == ["0" if flush == "1" else "2000"]
