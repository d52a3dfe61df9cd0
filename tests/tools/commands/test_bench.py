from onnxruntime_ep_onednn.tools.speed import timing
from tests.support import normal
from tests.tools.support import MODEL, PRIVATE, write_model


def test_the_speedup_comes_with_its_spread(command, private):
    result = command("bench", *PRIVATE, "--turns", "2", "--threads", "1", "--json").json
    assert result["partitions"] > 0
    assert 0 < result["spread"][0] <= result["speedup"] <= result["spread"][1]


def test_it_says_when_it_timed_the_cpu_provider_twice(command):
    write_model("y = Det(x)", {"x": normal(3, 3)})
    assert "No node ran on oneDNN" in command("bench", *PRIVATE, "--turns", "1").out


def test_a_range_times_many_shapes(command):
    write_model("y = MatMul(x, w)", {"x": normal(1, 8)}, {"w": normal(8, 8)})
    result = command("bench", MODEL, "--shape", "1..500x8", "--turns", "2", "--json").json
    assert result["shapes"] > 4 and result["inputs"]["x"]["shape"] == [500, 8]


def test_a_size_in_the_range_that_the_model_refuses_is_named(refusal):
    write_model("y = MatMul(x, w)", {"x": normal(1, 8)}, {"w": normal(8, 8)})
    assert "on x float32[1, 7]" in refusal("bench", MODEL, "--shape", "1x7..8", "--turns", "9")


def test_engines_take_turns():
    calls = []
    engines = {name: lambda name=name: calls.append(name) for name in "ab"}
    seconds = timing.time_in_turns(engines, turns=2, turn_seconds=0)
    assert "".join(calls) == "aaabbbaaabbb"
    assert [len(turns) for turns in seconds.values()] == [2, 2]


def test_a_drift_cancels_within_each_turn():
    assert timing.speedup([1, 10, 3], baseline=[2, 20, 6]) == timing.Spread(2, 2, 2)
