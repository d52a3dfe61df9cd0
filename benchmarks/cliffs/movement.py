"""Draws ops that pick, resample or rearrange elements."""

import math

import numpy as np
from numpy.typing import DTypeLike

from benchmarks.cliffs.case import MOST_ELEMENTS, Case


def _any_type(case: Case) -> DTypeLike:
    return case.pick(*[np.float32] * 4, np.uint8, np.float16, np.int64)


def gather(case: Case) -> None:
    shape = case.shape(case.pick(1, 2, 2, 3))
    x, axis = case.tensor(shape, _any_type(case)), case.pick(*range(len(shape)))
    op = case.pick("Gather", "Gather", "GatherElements", "GatherND")
    if op == "GatherND":
        count = max(case.elements() // 4 // math.prod(shape[axis + 1 :]), 1)
        columns = [case.indices([count], size) for size in shape[: axis + 1]]
        case.node(op, x, case.fed(np.stack(columns, axis=-1)))
        return
    picked = list(shape)
    picked[axis] = max(case.elements() * shape[axis] // math.prod(shape), 1)
    indices = case.indices(picked if op == "GatherElements" else [picked[axis]], shape[axis])
    case.node(op, x, case.fed(indices.astype(case.pick(np.int64, np.int64, np.int32))), axis=axis)


def scatter(case: Case) -> None:
    shape = case.shape(case.pick(1, 2, 3))
    depth = case.pick(*range(len(shape))) + 1
    slices = math.prod(shape[:depth])
    places = np.unique(case.indices([case.size(1, slices)], slices))
    indices = np.stack(np.unravel_index(places, shape[:depth]), axis=-1)
    updates = case.fed(case.values([len(places), *shape[depth:]]))
    reduction = case.pick("none", "none", "add", "max")
    case.node("ScatterND", case.tensor(shape), case.fed(indices), updates, reduction=reduction)


def resize(case: Case) -> None:
    scale = case.pick(2, 2, 2, 4, 0.5, 1.5, 0.3)
    image = case.image(case.size(10_000, MOST_ELEMENTS // 4))
    rank = len(image) - 2
    scale = min(scale, 2) if rank == 3 else scale
    # The CPU provider cannot open a cubic one that shrinks a transposed image.
    mode = case.pick("nearest", "linear", *(["cubic"] if rank == 2 and scale > 1 else []))
    dtype = np.uint8 if mode == "nearest" and case.chance(0.2) else np.float32
    x, scales = case.tensor(image, dtype), case.constant([1, 1, *[scale] * rank], np.float32)
    coordinates = case.pick("half_pixel", "asymmetric", "align_corners")
    rounding = "floor" if coordinates == "asymmetric" else "round_prefer_floor"
    how = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    case.node("Resize", x, "", scales, **how)


def pad(case: Case) -> None:
    image = case.image()
    pads = [0, 0, *(case.pick(0, 1, 1, 2, 3) for _ in image[3:]), case.pick(1, 2, 3)] * 2
    mode = case.pick("constant", "constant", "reflect", "edge")
    dtype = case.pick(np.float32, np.float32, np.uint8, np.int64)
    case.node("Pad", case.tensor(image, dtype), case.constant(pads), mode=mode)


def transpose(case: Case) -> None:
    if case.chance(0.15):
        block = case.pick(2, 2, 4)
        batch, channels, height, width = case.shape(4, case.elements() // block**2)
        if case.chance(0.5):
            x = case.tensor([batch, channels * block**2, height, width])
            case.node("DepthToSpace", x, blocksize=block, mode=case.pick("DCR", "CRD"))
        else:
            x = case.tensor([batch, channels, height * block, width * block])
            case.node("SpaceToDepth", x, blocksize=block)
        return
    shape = case.shape(case.pick(2, 3, 3, 4, 5))
    order = axes = list(range(len(shape)))
    while order == axes:
        order = case.shuffled(axes)
    case.node("Transpose", case.tensor(shape, _any_type(case)), perm=order)


def copy(case: Case) -> None:
    shape, dtype = case.shape(case.pick(2, 3, 4), case.elements() // 2), _any_type(case)
    x, axis = case.tensor(shape, dtype), case.pick(*range(len(shape)))
    repeats = [case.pick(2, 3, 4) if other == axis else 1 for other in range(len(shape))]
    op = case.pick("Concat", "Concat", "Slice", "Tile", "Expand")
    if op == "Concat":
        case.node(op, x, *(case.tensor(shape, dtype) for _ in range(1, repeats[axis])), axis=axis)
    elif op == "Slice":
        size = shape[axis]
        start, end, step = case.pick((size // 2, size, 1), (0, size, 2), (-1, -size - 1, -1))
        case.node(op, x, *(case.constant([value]) for value in (start, end, axis, step)))
    elif op == "Tile":
        case.node(op, x, case.constant(repeats))
    else:
        x = case.node("Unsqueeze", x, case.constant([axis + 1]))
        case.node(op, x, case.constant([1, *repeats]))


def generate(case: Case) -> None:
    dtype = case.pick(np.float32, np.int32, np.int64)
    if case.chance(0.5):
        limits = (np.asarray(limit, dtype) for limit in (3, case.elements(), 1))
        case.node("Range", *map(case.fed, limits))
    else:
        case.node("ConstantOfShape", case.fed(np.asarray(case.any_shape())))


def triangle(case: Case) -> None:
    x = case.fed(case.values(case.shape(case.pick(2, 3, 4)), case.pick(np.float32, np.int64)))
    case.node("Trilu", x, upper=case.pick(0, 1))


KINDS = (gather, scatter, resize, pad, transpose, copy, generate, triangle)
