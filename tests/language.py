"""A small language model with random weights, as genai's builder and as Optimum export one."""

import json

import numpy as np
import onnx

from tests.decoding import tables
from tests.support import build_model, i64, normal

LAYERS, HEADS, KV_HEADS, SIZE, VOCABULARY = 2, 4, 2, 16, 257
WIDTH, END, END_TEXT = HEADS * SIZE, VOCABULARY - 1, "<|endoftext|>"
PASTS = [f"past_key_values.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
PRESENTS = [name.replace("past_key_values", "present") for name in PASTS]

# In a layer, # stands for its number.
BUILDER_START = """
    count = ReduceSum<keepdims=0>(attention_mask, one) less = Sub(count, one)
    last = Cast<to=6>(less)
    sizes = Shape(attention_mask) all = Gather(sizes, second) total = Cast<to=6>(all)"""
BUILDER_LAYER = """
    qkv# = MatMul(n#, qkv_weights#)
    a#, present#k, present#v =
        com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>
        (qkv#, "", "", past#k, past#v, last, total, cos, sin)"""
OPTIMUM_START = """
    before = Shape<start=2, end=3>(past0k) count = Shape<start=1>(input_ids)
    after = Add(before, count) first = Squeeze(before) end = Squeeze(after)
    keys = Range(zeroth, end, second) queries = Range(first, end, second)
    column = Unsqueeze(queries, one) causal = LessOrEqual(keys, column)
    real = Cast<to=9>(attention_mask) wide = Unsqueeze(real, middle) seen = And(causal, wide)"""
HEADS_OF = """
    {0}flat# = MatMul(n#, {0}_weights#) {0}split# = Reshape({0}flat#, heads)
    {0}# = Transpose<perm=[0,2,1,3]>({0}split#)"""
REPEAT = """
    present#{0} = Concat<axis=-2>(past#{0}, {0}#) {0}shape# = Shape(present#{0})
    {0}b# = Gather({0}shape#, zero) {0}h# = Gather({0}shape#, one)
    {0}rest# = Slice({0}shape#, two, four) {0}asked# = Concat<axis=0>({0}b#, {0}h#, two, {0}rest#)
    {0}keep# = Equal({0}asked#, minus) {0}five# = Where({0}keep#, one, {0}asked#)
    {0}one# = Unsqueeze(present#{0}, two) {0}many# = Expand({0}one#, {0}five#)
    {0}all# = Mul({0}h#, two) {0}four# = Concat<axis=0>({0}b#, {0}all#, {0}rest#)
    {0}each# = Reshape({0}many#, {0}four#)"""
ATTEND = """
    length# = Shape<start=2, end=3>(keach#) part# = Slice(seen, zero, length#, three)
    bias# = Where(part#, open, shut) t# = Transpose<perm=[0,1,3,2]>(keach#)
    s# = MatMul(q#, t#) scaled# = Mul(s#, scale) masked# = Add(scaled#, bias#)
    p# = Softmax(masked#) nan# = IsNaN(p#) safe# = Where(nan#, open, p#) o# = MatMul(safe#, veach#)
    back# = Transpose<perm=[0,2,1,3]>(o#) a# = Reshape(back#, merged)"""
OPTIMUM_LAYER = "".join([*map(HEADS_OF.format, "qkv"), *map(REPEAT.format, "kv"), ATTEND])
STYLES = {"builder": (BUILDER_START, BUILDER_LAYER), "optimum": (OPTIMUM_START, OPTIMUM_LAYER)}


def first_feed(tokens):
    ids = np.array(tokens, np.int64, ndmin=2)
    caches = {name: normal(len(ids), KV_HEADS, 0, SIZE) for name in PASTS}
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), **caches}


def next_feed(feed, results):
    """For the likeliest token after a run."""
    logits, *presents = results
    mask = np.pad(feed["attention_mask"], [(0, 0), (0, 1)], constant_values=1)
    return {
        "input_ids": logits[:, -1:].argmax(-1),
        "attention_mask": mask,
        **dict(zip(PASTS, presents, strict=True)),
    }


def _weights():
    weights = {
        "table": normal(VOCABULARY, WIDTH),
        "head": normal(WIDTH, VOCABULARY),
        "gain": np.ones(WIDTH, np.float32),
    }
    weights["head"][:, END] = 0  # so that a reply goes on
    weights |= {
        name: i64(n) for n, name in enumerate(["minus", "zero", "one", "two", "three", "four"], -1)
    }
    weights |= {
        "zeroth": np.int64(0),
        "second": np.int64(1),
        "middle": i64(1, 2),
        "heads": i64(0, 0, -1, SIZE),
        "merged": i64(0, 0, -1),
    }
    weights |= {
        "open": np.float32([0]),
        "shut": np.float32([-np.inf]),
        "scale": np.float32(SIZE**-0.5),
    }
    sizes = {"q": HEADS, "k": KV_HEADS, "v": KV_HEADS, "qkv": HEADS + 2 * KV_HEADS, "out": HEADS}
    for layer in range(LAYERS):
        weights |= {
            f"{name}_weights{layer}": normal(WIDTH, n * SIZE) / 4 for name, n in sizes.items()
        }
    return weights | tables(8192, SIZE // 2)


def language_model(style):
    start, attention = STYLES[style]
    body = f"h0 = Gather(table, input_ids) {start} "
    for layer in range(LAYERS):
        text = f"""n# = LayerNormalization(h#, gain) {attention}
            d# = MatMul(a#, out_weights#) h{layer + 1} = Add(h#, d#) """
        body += text.replace("#", str(layer))
    body += f"logits = MatMul(h{LAYERS}, head)"
    # ONNX's text has no dots in names.
    short = {
        name: f"{name.split('.')[0].split('_')[0]}{name.split('.')[1]}{name.split('.')[2][0]}"
        for name in PASTS + PRESENTS
    }
    feed = {short.get(name, name): array for name, array in first_feed([1]).items()}
    model = onnx.load_from_string(
        build_model(body, feed, _weights(), outputs=["logits", *map(short.get, PRESENTS)])
    )
    long = {brief: name for name, brief in short.items()}
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [long.get(name, name) for name in names]
    for value in (*model.graph.input, *model.graph.output):
        value.name = long.get(value.name, value.name)
    model.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info(
            "logits", onnx.TensorProto.FLOAT, [None, None, VOCABULARY]
        )
    )
    return model.SerializeToString()


def _byte_tokenizer():
    """With a token for each byte, spelt as GPT-2 does: those that do not print move past 255."""
    letters = [*range(33, 127), *range(161, 173), *range(174, 256 + 68)]
    vocabulary = {chr(letter): token for token, letter in enumerate(letters)} | {END_TEXT: END}
    return {
        "added_tokens": [{"id": END, "content": END_TEXT, "special": True}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "decoder": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def write_genai_folder(folder):
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(language_model("builder"))
    decoder = {
        "filename": "model.onnx",
        "head_size": SIZE,
        "hidden_size": WIDTH,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "num_hidden_layers": LAYERS,
        "session_options": {"provider_options": []},
    }
    model = {"type": "llama", "decoder": decoder, "context_length": 256, "vocab_size": VOCABULARY}
    model |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), END)
    settings = {"model": model, "search": {"max_length": 256, "past_present_share_buffer": True}}
    (folder / "genai_config.json").write_text(json.dumps(settings))
    (folder / "tokenizer.json").write_text(json.dumps(_byte_tokenizer()))
    details = {"tokenizer_class": "GPT2Tokenizer", "chat_template": "{{ messages[0]['content'] }}"}
    details |= dict.fromkeys(("bos_token", "eos_token", "unk_token"), END_TEXT)
    (folder / "tokenizer_config.json").write_text(json.dumps(details))
