"""Encodes weights in llama.cpp's Q4_K format, which the `gguf` package can only decode.

It is the size of Q4_0, about as quick on a CPU, and closer to the original weights. A block holds 8 groups
of 32 weights. A weight is `step * level - drop`, with a 4-bit level, and a group's step and drop are 6-bit multiples
of two half-precision units that the block shares.

Reads tensors from safetensors files a few rows at a time, so that memory stays small.
"""

import json
import math
from pathlib import Path

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chargehand.contracts.errors import ConfigError

BLOCK = 256
Floats = NDArray[np.float32]
_STORAGE: dict[str, np.dtype[np.generic]] = {"F32": np.dtype("<f4"), "F16": np.dtype("<f2"), "BF16": np.dtype("<u2")}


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


class Tensor(Struct, frozen=True):
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def rows(self, start: int, count: int) -> NDArray[np.float32]:
        storage, width = _STORAGE[self.dtype], math.prod(self.shape[1:])
        count = min(count, self.shape[0] - start)
        data = np.fromfile(self.file, storage, count * width, offset=self.offset + start * width * storage.itemsize)
        if self.dtype == "BF16":  # the upper half of a float32
            data = (data.astype(np.uint32) << 16).view(np.float32)
        return data.astype(np.float32, copy=False).reshape(count, *self.shape[1:])


def read_tensors(folder: Path) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for file in weight_files([file.name for file in folder.iterdir()]):
        try:
            tensors |= _read_header(folder / file)
        except ConfigError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ConfigError(
                f"{(folder / file).resolve()} is damaged or cut short. Delete it and download it again."
            ) from error
    return tensors


def weight_files(names: list[str]) -> list[str]:
    """Some repositories hold a second copy of the weights under another name, which is left out."""
    files = sorted(name for name in names if name.endswith(".safetensors") and "/" not in name)
    return [name for name in files if name.startswith("model")] or files


def _read_header(file: Path) -> dict[str, Tensor]:
    size = file.stat().st_size
    with file.open("rb") as stream:
        start = 8 + int.from_bytes(stream.read(8), "little")
        if start > size:
            raise ValueError("the header runs past the end of the file")
        header = json.loads(stream.read(start - 8))
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        if entry["dtype"] not in _STORAGE:
            raise ConfigError(f"{file} holds {entry['dtype']} weights. Use the unquantised model, or a GGUF of it.")
        first, end = entry["data_offsets"]
        if start + end > size or end - first != math.prod(entry["shape"]) * _STORAGE[entry["dtype"]].itemsize:
            raise ValueError(f"{name} does not fit in the file")
        tensors[name] = Tensor(file, start + first, entry["dtype"], tuple(entry["shape"]))
    return tensors
