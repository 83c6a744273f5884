"""Reads tensors from safetensors files a few rows at a time, so that memory use stays small."""

import json
import math
from pathlib import Path

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from chargehand.contracts.errors import ConfigError

_STORAGE: dict[str, np.dtype[np.generic]] = {"F32": np.dtype("<f4"), "F16": np.dtype("<f2"), "BF16": np.dtype("<u2")}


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
