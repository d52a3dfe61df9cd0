"""T5's decoder on one token, with its caches as inputs and outputs."""

import torch
import transformers as tf
from torch import Tensor, nn

REPO = "google-t5/t5-small"
LAYERS, HEADS, HEAD_SIZE = 6, 8, 64
WIDTH = HEADS * HEAD_SIZE


def split_heads(x: Tensor) -> Tensor:
    return x.view(x.shape[0], -1, HEADS, HEAD_SIZE).transpose(1, 2)


def weigh(scores: Tensor, values: Tensor) -> Tensor:
    y = scores.softmax(-1) @ values
    return y.transpose(1, 2).reshape(y.shape[0], -1, WIDTH)


class DecoderStep(nn.Module):
    """Each layer takes four cached tensors and returns two."""

    def __init__(self) -> None:
        super().__init__()
        self.t5 = tf.AutoModelForSeq2SeqLM.from_pretrained(REPO)

    def forward(self, token: Tensor, bias: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        x, present = self.t5.shared(token), []
        for index, block in enumerate(self.t5.decoder.block):
            own, cross, feed_forward = block.layer
            keys, values, source_keys, source_values = past[4 * index : 4 * index + 4]
            y, attention = own.layer_norm(x), own.SelfAttention
            keys = torch.cat([keys, split_heads(attention.k(y))], 2)
            values = torch.cat([values, split_heads(attention.v(y))], 2)
            scores = split_heads(attention.q(y)) @ keys.transpose(2, 3) + bias
            x = x + attention.o(weigh(scores, values))
            y, attention = cross.layer_norm(x), cross.EncDecAttention
            scores = split_heads(attention.q(y)) @ source_keys.transpose(2, 3)
            x = feed_forward(x + attention.o(weigh(scores, source_values)))
            present += [keys, values]
        return self.t5.lm_head(self.t5.decoder.final_layer_norm(x) * WIDTH**-0.5), *present
