"""The model that the tests of options, log, dumps and report share. Det stays on the CPU."""

from tests.support import assert_close, build_model, i64, normal, open_cpu_session, run

FEED = {"x": normal(1, 3, 4, 4), "v": normal(4)}
BAD_FEED = FEED | {"v": normal(3)}
MODEL = build_model(
    """[first] a = Conv(x, w)  [Gate] g = Sigmoid(a)  [odd] y = Det(g)  [lift] u = Reshape(y, s)
    [scale] m = Mul(g, u)  [second] c = Conv(m, w2)  [shift] z = Add(c, v)""",
    FEED,
    {"w": normal(16, 3, 1, 1), "w2": normal(16, 16, 1, 1), "s": i64(1, 16, 1, 1)},
    outputs=["y", "z"],
)


def assert_runs_right(session):
    assert session.get_providers()[0] == "OneDnnExecutionProvider"
    assert_close(run(session, FEED), open_cpu_session(MODEL).run(None, FEED))
