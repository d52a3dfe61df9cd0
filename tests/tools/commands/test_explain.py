from html.parser import HTMLParser
from pathlib import Path

import numpy as np

from onnxruntime_ep_onednn.text import printable
from tests.support import normal
from tests.tools.support import HOSTILE_NAME, MODEL, rename_nodes, save_optimised, write_model


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements = []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def all(self, wanted, key):
        return [found[key] for tag, found in self.elements if tag == wanted and key in found]


def test_every_node_has_a_partition_or_a_reason(command, private):
    result = command("explain", MODEL, "--option", " Exclude_Ops = Abs", "--json").json
    declined = {node["name"] for node in result["nodes"] if node["reason"]}
    assert declined == {"secret_abs", "secret_det"}
    assert all(bool(node["partition"]) != bool(node["reason"]) for node in result["nodes"])
    assert {"kind": "conv", "op_types": ["Conv", "Relu"], "count": 1} in result["fusions"]


def test_reasons_are_grouped_by_count(command):
    write_model("m = MatMul(x, x)  a = Det(m)  b = Det(x)  c = Sin(m)", {"x": normal(3, 3)})
    arguments = "explain", MODEL, "--option", "exclude_ops=Sin"
    assert [group["count"] for group in command(*arguments, "--json").json["reasons"]] == [2, 1]
    out = command(*arguments).out
    assert "2 Det" in out and "oneDNN runs 1 of 4 nodes, in 1 partition." in out


def test_it_is_short_unless_all_is_asked_for(command):
    body = " ".join(f"m{at} = MatMul(x{at}, x{at})  x{at + 1} = Asin(m{at})" for at in range(40))
    write_model(body, {"x0": normal(3, 3)})
    arguments = "explain", MODEL, "--option", "exclude_ops=Asin"
    short = command(*arguments).out
    assert len(short.splitlines()) <= 24 and "and 34 more" in short
    whole = command(*arguments, "--all").out
    assert all(f"m{at} " in whole for at in range(40))
    assert len(command(*arguments, "--json").json["nodes"]) == 80


def test_an_op_goes_with_its_domain(command):
    write_model("y = com.microsoft.Inverse(x)", {"x": normal(3, 3)})
    out = command("explain", MODEL).out
    assert "com.microsoft.Inverse is not supported" in out and "1 com.microsoft.Inverse" in out


def test_a_model_saved_with_all_optimisations_says_so(command):
    write_model("y = Conv(x, w)", {"x": normal(1, 16, 8, 8)}, {"w": normal(32, 16, 3, 3)})
    save_optimised(MODEL, "saved.onnx")
    out = command("explain", "saved.onnx").out
    assert "NCHWc" in out and "use the original model" in out and "not supported" not in out


def test_q_and_dq_stay_in_the_background(command):
    body = "q = QuantizeLinear(x, s)  d = DequantizeLinear(q, s)  m = MatMul(d, x)  y = Relu(m)"
    write_model(body, {"x": normal(3, 3)}, {"s": np.float32(0.1)})
    assert "1 MatMul, 1 Relu, 1 " in command("explain", MODEL, "--html", "page.html").out
    page = Page("page.html")
    assert sorted(page.all("button", "class")) == ["chip", "chip", "chip minor", "chip minor"]
    assert "minor" in page.all("input", "id")


def test_the_page_shows_blocks_in_the_order_of_the_data(command):
    body = "a = MatMul(x, x)  d = Det(a)  n = Mul(a, d)  y = MatMul(n, x)"
    write_model(body, {"x": normal(3, 3)})
    command("explain", MODEL, "--html", "new/page.html")
    page = Page("new/page.html")
    assert page.all("details", "class") == ["onednn", "cpu", "onednn"]
    assert len(page.all("path", "d")) == 3
    assert len(page.all("button", "title")) == 4
    links = [found.get("href", found.get("src", "#")) for _, found in page.elements]
    assert all(link.startswith("#") for link in links)


def test_nodes_in_bodies_are_shown(command):
    body = """y = If(c) <then_branch = t () => (float[3, 3] a) { [inner] a = MatMul(x, x) },
                         else_branch = e () => (float[3, 3] b) { b = Neg(x) }>"""
    write_model(body, {"x": normal(3, 3), "c": np.array(True)})
    nodes = command("explain", MODEL, "--html", "page.html", "--json").json["nodes"]
    assert [bool(node["partition"]) for node in nodes if node["name"] == "inner"] == [True]
    assert len(Page("page.html").all("button", "title")) == len(nodes)


def test_a_name_stays_text(command, private):
    rename_nodes({"secret_conv": HOSTILE_NAME})
    out = command("explain", MODEL, "--all", "--html", "page.html").out
    assert printable(HOSTILE_NAME) in out and "\x1b" not in out
    page = Page("page.html")
    tags = [tag for tag, _ in page.elements]
    assert "img" not in tags and tags.count("script") == 1
    assert any(title.startswith(printable(HOSTILE_NAME)) for title in page.all("button", "title"))


def test_a_file_is_overwritten_only_when_asked(command, refusal, private):
    Path("page.html").write_text("mine")
    assert "--force" in refusal("explain", MODEL, "--html", "page.html")
    assert "not a folder" in refusal("explain", MODEL, "--html", "page.html/inside.html")
    assert Path("page.html").read_text() == "mine"
    command("explain", MODEL, "--html", "page.html", "--force")
    assert Page("page.html").all("button", "title")
