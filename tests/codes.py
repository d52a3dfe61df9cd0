"""Quantised weights, and what they mean, in NumPy."""

import numpy as np
import onnx

from tests.support import integers, normal

BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
NARROW_TYPES = {
    (bits, signed): onnx.helper.tensor_dtype_to_np_dtype(
        getattr(onnx.TensorProto, f"{'' if signed else 'U'}INT{bits}")
    )
    for bits in (2, 4, 8)
    for signed in (False, True)
}


def random_codes(bits, *shape, signed=False):
    low = -(2 ** (bits - 1)) if signed else 0
    return integers(np.int32, *shape, low=low, high=low + 2**bits - 1)


def packed(codes, bits):
    """Along the last axis, the low bits first, with each row padded to whole bytes."""
    count = 8 // bits
    padded = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % count)])
    fields = padded.reshape(*codes.shape[:-1], -1, count) << bits * np.arange(count)
    return fields.sum(-1).astype(np.uint8)


def spread(values, block, size, axis=-1):
    return np.repeat(values, block, axis).take(range(size), axis)


def rounded(x, block):
    """Each block of each row, rounded to 127 steps of its largest magnitude."""
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % block)])
    blocks = padded.reshape(*x.shape[:-1], padded.shape[-1] // block, block)
    peak = np.abs(blocks).max(-1, keepdims=True)
    steps = np.rint(blocks * (np.float32(127) / np.where(peak, peak, np.float32(1))))
    return (steps * (peak / np.float32(127))).reshape(padded.shape)[..., : x.shape[-1]]


def times(x, weights):
    return (x.astype(float) @ weights.astype(float)).astype(np.float32)


def n_bit_weights(depth, columns, bits=4, block=32, zeros=None, scale_type=np.float32):
    """MatMulNBits's operands by name, and the matrix that they stand for."""
    blocks = -(-depth // block)
    codes = random_codes(bits, columns, blocks, block)
    scales = (normal(columns, blocks) / 2**bits).astype(scale_type).astype(np.float32)
    operands, points = {"w": packed(codes, bits), "s": scales}, np.array(2 ** (bits - 1))
    if zeros == "packed":
        points = random_codes(bits, columns, blocks)
        operands["z"] = packed(points, bits)
    elif zeros == "floats":
        points = operands["z"] = normal(columns, blocks) + 2 ** (bits - 1)
    matrix = (codes - points[..., None]).astype(np.float32) * scales[..., None]
    return operands, matrix.reshape(columns, -1)[:, :depth].T
