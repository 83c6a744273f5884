"""Encodes weights in llama.cpp's Q4_K format, which the `gguf` package can only decode.

Q4_K is the size of Q4_0, about as quick on a CPU, and closer to the original weights. A block holds 8 groups of 32
weights. A weight is `step * level - drop`, with a 4-bit level, and a group's step and drop are 6-bit multiples of two
half-precision units that the block shares.
"""

import numpy as np
from numpy.typing import NDArray

BLOCK = 256
Floats = NDArray[np.float32]


def encode(rows: Floats) -> NDArray[np.uint8]:
    groups = np.ascontiguousarray(rows.reshape(-1, 32).T)  # a column each, since numpy reduces short rows slowly
    step, drop = _fit(groups)
    step_unit, steps, step = _six_bits(step)
    drop_unit, drops, drop = _six_bits(drop)
    levels = _levels(groups, step, drop).astype(np.uint8).T.reshape(-1, 4, 2, 32)
    fields = [
        step_unit,
        drop_unit,
        steps[:, :4] | (steps[:, 4:] >> 4 << 6),
        drops[:, :4] | (drops[:, 4:] >> 4 << 6),
        (steps[:, 4:] & 15) | (drops[:, 4:] << 4),
        (levels[:, :, 0] | (levels[:, :, 1] << 4)).reshape(-1, 128),
    ]
    return np.concatenate(fields, axis=1).astype(np.uint8, copy=False).reshape(len(rows), -1)


def _fit(groups: Floats) -> tuple[Floats, Floats]:
    """Spreads the levels over each group's range, then moves them to the least-squares line."""
    drop = np.maximum(-groups.min(axis=0), 0)
    step = (groups.max(axis=0) + drop) / 15
    mean = groups.mean(axis=0)
    for _ in range(2):
        levels = _levels(groups, step, drop)
        middle = levels.mean(axis=0)
        levels -= middle
        spread = np.einsum("ij,ij->j", levels, levels)
        slope = _divide(np.einsum("ij,ij->j", levels, groups), spread)
        fitted_drop = slope * middle - mean
        usable = (spread > 0) & (fitted_drop >= 0)
        step, drop = np.where(usable, slope, step), np.where(usable, fitted_drop, drop)
    return step, drop


def _levels(groups: Floats, step: Floats, drop: Floats) -> Floats:
    levels = groups + drop
    levels *= _divide(np.ones_like(step), step)
    np.rint(levels, out=levels)
    np.clip(levels, 0, 15, out=levels)
    return levels


def _six_bits(values: Floats) -> tuple[NDArray[np.uint8], NDArray[np.uint8], Floats]:
    """The bytes of each block's unit, each value's multiple of it, and the values that those decode to."""
    blocks = values.reshape(-1, 8)
    stored = (blocks.max(axis=1, keepdims=True) / 63).astype("<f2")
    unit = stored.astype(np.float32)
    multiples = np.rint(_divide(blocks, unit)).clip(0, 63)
    return stored.view(np.uint8), multiples.astype(np.uint8), (multiples * unit).reshape(-1)


def _divide(top: Floats, bottom: Floats) -> Floats:
    quotient = np.zeros_like(top)
    np.divide(top, bottom, out=quotient, where=bottom > 0)
    return quotient
