from onnxruntime_ep_onednn.tools.speed import timing
from tests.support import normal
from tests.tools.support import PRIVATE, write_model


def test_the_speedup_comes_with_its_spread(command, private):
    result = command("bench", *PRIVATE, "--turns", "2", "--threads", "1", "--json").json
    assert result["partitions"] > 0
    assert 0 < result["spread"][0] <= result["speedup"] <= result["spread"][1]


def test_it_says_when_it_timed_the_cpu_provider_twice(command):
    write_model("y = Det(x)", {"x": normal(3, 3)})
    assert "No node ran on oneDNN" in command("bench", *PRIVATE, "--turns", "1").out


def test_engines_take_turns():
    calls = []
    engines = {name: lambda name=name: calls.append(name) for name in "ab"}
    seconds = timing.time_in_turns(engines, turns=2, turn_seconds=0)
    assert "".join(calls) == "aaabbbaaabbb"
    assert [len(turns) for turns in seconds.values()] == [2, 2]


def test_a_drift_cancels_within_each_turn():
    assert timing.speedup([1, 10, 3], baseline=[2, 20, 6]) == timing.Spread(2, 2, 2)
