"""Integers of 2, 4 or 8 bits that are packed in bytes, the low bits first."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .graph import Array


class Codes(NamedTuple):
    data: Array  # of uint8, with the elements in row-major order and no gap between rows
    bits: int
    signed: bool
    shape: tuple[int, ...]

    def unpacked(self) -> Array:
        """As int8 or uint8."""
        type = np.int8 if self.signed else np.uint8
        if self.bits == 8:
            return self.data.view(type).reshape(self.shape)
        spare = 8 - self.bits
        fields = [(self.data << spare - at).view(type) >> spare for at in range(0, 8, self.bits)]
        return np.stack(fields, -1).reshape(-1)[: math.prod(self.shape)].reshape(self.shape)

    def rows(self) -> Array:
        """With each row in bytes of its own."""
        if self.shape[-1] * self.bits % 8:
            return pack_rows(self.unpacked(), self.bits)
        return self.data.reshape(*self.shape[:-1], self.shape[-1] * self.bits // 8)


def pack_rows(codes: Array, bits: int) -> Array:
    """Packs along the last axis, of int8 or uint8. The result keeps their order in memory."""
    count, unsigned = 8 // bits, codes.view(np.uint8)
    if count == 1:
        return unsigned
    packed: Array = unsigned[..., ::count] & 2**bits - 1
    for index in range(1, count):
        field = unsigned[..., index::count] & 2**bits - 1
        packed[..., : field.shape[-1]] |= field << index * bits
    return packed
