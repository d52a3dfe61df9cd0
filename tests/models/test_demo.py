import re

import onnx

from models import demo, demo_networks
from onnxruntime_ep_onednn.tools.speed import timing


def test_both_models_run_wholly_on_the_provider(capfd, monkeypatch):
    monkeypatch.setattr(timing, "TURNS", 1)
    assert demo.main([]) == 0
    out = capfd.readouterr().out
    assert len(re.findall(r"oneDNN runs (\d+) of \1 nodes, in 1 partition", out)) == 2
    assert out.count("The providers agree") == out.count("Speed-up") == 2


def test_a_model_of_the_users_own(capfd, monkeypatch, tmp_path):
    monkeypatch.setattr(timing, "TURNS", 1)
    model = demo_networks.transformer(layers=1, width=16)
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, tmp_path / "mon modèle.onnx")
    assert demo.main([str(tmp_path / "mon modèle.onnx")]) == 0
    assert capfd.readouterr().out.count("Speed-up") == 1


def test_a_missing_model_is_one_line(capfd):
    assert demo.main(["absent.onnx"]) == 2
    (line,) = capfd.readouterr().err.splitlines()
    assert "absent.onnx" in line
