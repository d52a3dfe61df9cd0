import numpy as np
import onnx
import onnx.parser
import pytest

from onnxruntime_ep_onednn.tools.cases.inputs import read_inputs
from onnxruntime_ep_onednn.tools.cases.made_up_inputs import make_inputs
from onnxruntime_ep_onednn.tools.cases.model_file import read_model
from onnxruntime_ep_onednn.tools.errors import ToolError
from tests.support import f32

TEXT_INPUTS = "int64[b, n] input_ids, int64[b, n] attention_mask, int64[b, n] token_type_ids"


@pytest.fixture
def model_of(tmp_path):
    def read(inputs, weights="", body=""):
        header = '<ir_version: 10, opset_import: ["": 21]>'
        model = onnx.parser.parse_model(f"{header} g ({inputs}) => () {weights} {{{body}}}")
        onnx.save(model, tmp_path / "model.onnx")
        return read_model(tmp_path / "model.onnx")

    return read


def shapes(feed):
    return [value.shape for value in feed.values()]


def test_token_ids_fit_their_table(model_of):
    body = "flat = Flatten(input_ids)  y = Gather(table, flat)"
    feed = make_inputs(model_of(TEXT_INPUTS, "<float[3] table = {1, 2, 3}>", body), {})
    assert set(feed["input_ids"].flat) == {0, 1, 2}
    assert feed["attention_mask"].all() and not feed["token_type_ids"].any()


def test_one_shape_sets_the_sizes_that_others_share(model_of):
    assert shapes(make_inputs(model_of(TEXT_INPUTS), {"attention_mask": (2, 7)})) == [(2, 7)] * 3


@pytest.mark.parametrize(
    ("declared", "chosen"),
    [
        ("float[n, c, h, w] x", (1, 3, 224, 224)),
        ("float[?, ?, ?, 3] x", (1, 224, 224, 3)),
        ("float[-1, 3, 32, 32] x", (1, 3, 32, 32)),
        ("float[batch, samples] input_values", (1, 16_000)),
        ("float[batch, 4, past_sequence_length, 8] key", (1, 4, 0, 8)),
        ("bool use_cache", ()),
    ],
)
def test_free_sizes_get_usual_values(model_of, declared, chosen):
    assert shapes(make_inputs(model_of(declared), {})) == [chosen]


def test_an_input_with_a_default_is_left_alone(model_of):
    assert list(make_inputs(model_of("float[2] x, float[1] w = {3}"), {})) == ["x"]


@pytest.mark.parametrize(
    ("declared", "cause"), [("float[] x", "--shape"), ("seq(float[2]) x", "not a tensor")]
)
def test_what_cannot_be_made_up_is_named(model_of, declared, cause):
    with pytest.raises(ToolError, match=cause):
        make_inputs(model_of(declared), {})


@pytest.mark.parametrize(
    ("names", "expected"), [(["", ""], [1, 2]), (["b", "a"], [2, 1]), (["p", "q"], [1, 2])]
)
def test_a_data_set_goes_by_name_or_else_by_position(model_of, tmp_path, names, expected):
    folder = tmp_path / "test_data_set_0"
    folder.mkdir()
    for position, name in enumerate(names):
        tensor = onnx.numpy_helper.from_array(f32(position + 1), name)
        onnx.save_tensor(tensor, folder / f"input_{position}.pb")
    for given in folder, tmp_path:
        feed = read_inputs(given, model_of("float[1] a, float[1] b"))
        np.testing.assert_array_equal([*feed["a"], *feed["b"]], expected)


def test_a_folder_of_something_else_is_named(model_of, tmp_path):
    with pytest.raises(ToolError, match=r"no input_0\.pb"):
        read_inputs(tmp_path, model_of("float[1] a"))
