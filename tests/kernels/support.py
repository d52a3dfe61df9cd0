from tests.support import assert_runs_on, build_model, open_cpu_session, run


def assert_kernel_matches_cpu(kernel, body, feed, weights, fed=False, **settings):
    """With `fed`, the weights are inputs too."""
    if fed:
        feed, weights = feed | weights, {}
    cpu = open_cpu_session(build_model(body, feed, weights))
    assert_runs_on(kernel, lambda **given: run(cpu, given)[0], body, feed, weights, **settings)
