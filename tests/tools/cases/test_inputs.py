import numpy as np
import onnx
import onnx.parser
import pytest

from onnxruntime_ep_onednn.tools import arguments
from onnxruntime_ep_onednn.tools.cases.inputs import read_inputs
from onnxruntime_ep_onednn.tools.cases.model_file import read_model
from onnxruntime_ep_onednn.tools.cases.recipe import read_recipe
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


def make_inputs(model, *flags, inputs=None):
    return read_recipe(model, inputs, map(arguments.shape, flags)).feed()


def shapes(feed):
    return [value.shape for value in feed.values()]


def test_token_ids_fit_their_table(model_of):
    body = "flat = Flatten(input_ids)  y = Gather(table, flat)"
    feed = make_inputs(model_of(TEXT_INPUTS, "<float[3] table = {1, 2, 3}>", body))
    assert set(feed["input_ids"].flat) == {0, 1, 2}
    assert feed["attention_mask"].all() and not feed["token_type_ids"].any()


def test_one_shape_sets_the_sizes_that_others_share(model_of):
    assert shapes(make_inputs(model_of(TEXT_INPUTS), "attention_mask=2x7")) == [(2, 7)] * 3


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
    assert shapes(make_inputs(model_of(declared))) == [chosen]


def test_an_input_with_a_default_is_left_alone(model_of):
    assert list(make_inputs(model_of("float[2] x, float[1] w = {3}"))) == ["x"]


@pytest.mark.parametrize(
    ("declared", "cause"), [("float[] x", "--shape"), ("seq(float[2]) x", "not a tensor")]
)
def test_what_cannot_be_made_up_is_named(model_of, declared, cause):
    with pytest.raises(ToolError, match=cause):
        make_inputs(model_of(declared))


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


@pytest.mark.parametrize("flags", [["b=2", "n=7"], ["B=2", " N = 7"], ["INPUT_IDS=2x7"]])
def test_a_symbolic_size_sets_every_input_that_has_it(model_of, flags):
    assert shapes(make_inputs(model_of(TEXT_INPUTS), *flags)) == [(2, 7)] * 3


def test_an_inputs_name_wins_over_a_sizes(model_of):
    assert shapes(make_inputs(model_of("float[k] n, float[n] y"), "n=5")) == [(5,), (64,)]


def test_a_shape_needs_no_name_if_one_input_is_left(model_of, tmp_path):
    model = model_of("float[n] a, float[m] b")
    with pytest.raises(ToolError, match="'a', 'b': write NAME="):
        make_inputs(model, "5")
    np.savez(tmp_path / "in.npz", a=f32(1, 2))
    assert shapes(make_inputs(model, "5", inputs=tmp_path / "in.npz")) == [(2,), (5,)]


@pytest.mark.parametrize("whole", ["total_sequence_length", '"past_sequence_length + 1"'])
def test_a_decoders_mask_covers_its_cache_and_its_tokens(model_of, whole):
    model = model_of(
        f"int64[1, sequence_length] ids, int64[1, {whole}] mask, float[past_sequence_length] key"
    )
    assert shapes(make_inputs(model, "ids=1x3", "key=10")) == [(1, 3), (1, 13), (10,)]


def test_a_caches_head_size_follows_from_its_attention(model_of):
    body = "y = com.microsoft.GroupQueryAttention<num_heads=4>(q, , , key)"
    model = model_of("float[1, 2, past_length, kv_cache_dim] key", "<float[1, n, 96] y>", body)
    assert shapes(make_inputs(model)) == [(1, 2, 0, 24)]


def test_inputs_that_are_left_out_follow_those_that_are_given(model_of, tmp_path):
    np.save(tmp_path / "input_ids.npy", np.int32([[5, 6, 7]]))
    feed = make_inputs(model_of(TEXT_INPUTS), inputs=tmp_path / "input_ids.npy")
    assert shapes(feed) == [(1, 3)] * 3
    assert feed["input_ids"].tolist() == [[5, 6, 7]] and feed["input_ids"].dtype == np.int64


def test_an_array_with_no_name_goes_to_the_only_input_or_by_position(model_of, tmp_path):
    np.save(tmp_path / "é.npy", f32(1))
    np.savez(tmp_path / "in.npz", f32(1), f32(2))
    assert read_inputs(tmp_path / "é.npy", model_of("float[1] a")) == {"a": 1}
    two = model_of("float[1] a, float[1] b")
    assert read_inputs(tmp_path / "in.npz", two) == {"a": 1, "b": 2}
    with pytest.raises(ToolError, match="name the file after its input"):
        read_inputs(tmp_path / "é.npy", two)


@pytest.mark.parametrize(
    ("declared", "value", "wanted"),
    [
        ("float", np.float64([0.1]), np.float32([0.1])),
        ("float", np.array([0.5], ">f4"), np.float32([0.5])),
        ("float16", np.float64([np.inf]), np.float16([np.inf])),
        ("int32", np.int64([7]), np.int32([7])),
        ("int64", np.float64([1]), np.int64([1])),
        ("bool", np.int64([1]), np.array([True])),
        ("float16", np.float64([1e6]), None),
        ("int32", np.int64([2**40]), None),
        ("uint8", np.int8([-1]), None),
        ("int64", np.float64([0.5]), None),
        ("int64", np.float64([np.nan]), None),
    ],
)
def test_a_type_is_converted_unless_a_value_is_lost(model_of, tmp_path, declared, value, wanted):
    np.save(path := tmp_path / "in.npy", value)
    if wanted is None:
        with pytest.raises(ToolError, match="cannot hold"):
            read_inputs(path, model_of(f"{declared}[1] a"))
    else:
        got = read_inputs(path, model_of(f"{declared}[1] a"))["a"]
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(
    ("declared", "flags"),
    [
        ("float[n] a, float[n] b", ["a=1..99"]),
        ("float[n] a, float[n] b", ["n=1..99", "b=1..99"]),
        ("float[?] a, float[m] b", ["a=1..99", "b=1..99"]),
        ("float[n, n] a", ["1..99x1..99"]),
    ],
)
def test_sizes_that_belong_together_are_drawn_together(model_of, declared, flags):
    recipe, picks = (
        read_recipe(model_of(declared), None, map(arguments.shape, flags)),
        iter(range(1, 9)),
    )
    assert {size for shape in shapes(recipe.feed(lambda _: next(picks))) for size in shape} == {1}
