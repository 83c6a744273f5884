"""What a model's name refers to, and where its runnable file is kept."""

import hashlib
import os
import re
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from msgspec import Struct

from chargehand.contracts.disk import cache_folder
from chargehand.contracts.errors import ConfigError, suggest

DEFAULT_REPO = "HuggingFaceTB/SmolLM3-3B"
DOWNLOAD_GB = 6.2

_EXTRA = ("xllamacpp", "gguf", "huggingface_hub", "numpy", "filelock")
_REPO = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?<!\.gguf)(?::(.+))?", re.ASCII)
_PART = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
# Raise this when the converter's output changes, so that files from an older one are not used.
_FORMAT = 1


class ModelSource(Struct, frozen=True):
    """A GGUF file, and the hub repository or the folder to make it from if it isn't there."""

    target: str
    repo: str = ""
    file: str = ""
    folder: str = ""

    @property
    def ready(self) -> bool:
        return os.path.isfile(self.target)

    @property
    def runnable(self) -> str:
        """Follows one link only: the parts of a split model are found by name, beside the first."""
        return os.readlink(self.target) if self.repo and os.path.islink(self.target) else self.target


def has_extra() -> bool:
    return all(find_spec(module) for module in _EXTRA)


def is_ready() -> bool:
    """Whether the default model can run with no download."""
    return has_extra() and _from_hub(DEFAULT_REPO).ready


def locate(name: str | None) -> ModelSource:
    """Reads a model's name, with no network. What exists on disk wins over a repository of the same name."""
    if not name:
        return _from_hub(DEFAULT_REPO)
    path = Path(os.path.abspath(os.path.expanduser(name)))
    try:
        if os.path.isdir(path):
            return _from_folder(path)
        if os.path.isfile(path):
            return _from_file(path)
    except OSError as error:
        raise ConfigError(f"The model at {path} can't be read: {error.strerror}.") from error
    if match := _REPO.fullmatch(name):
        return _from_hub(match[1], match[2] or "")
    raise ConfigError(
        f'The local model "{name}" does not exist. Name a .gguf file, a folder, '
        f"or a Hugging Face repository such as {DEFAULT_REPO}."
    )


def choose_gguf(files: Iterable[str], wanted: str, where: str) -> list[str]:
    """The parts of the one GGUF model among `files` whose name is or contains `wanted`."""
    models: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.endswith(".gguf") and "mmproj" not in file.lower():
            models.setdefault(_PART.sub(".gguf", file), []).append(file)
    if not models:
        raise ConfigError(f"{where} holds no GGUF file, and no safetensors weights with a config.json.")
    wanted = _PART.sub(".gguf", wanted)
    matches = [wanted] if wanted in models else [name for name in models if wanted.lower() in name.lower()]
    if not matches:
        raise ConfigError(f'{where} has no GGUF file named like "{wanted}". {suggest(wanted, models)}')
    if len(matches) > 1:
        example = f"{where}{'/' if os.path.isabs(where) else ':'}{matches[0]}"
        raise ConfigError(f"{where} holds several models: {', '.join(matches)}. Name one, as in local:{example}")
    return models[matches[0]]


def _from_hub(repo: str, file: str = "") -> ModelSource:
    return ModelSource(_cached(repo.partition("/")[2], f"{repo}:{file}"), repo=repo, file=file)


def _from_file(path: Path) -> ModelSource:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ConfigError(f"{path} is not a GGUF file, or is damaged. For safetensors weights, name their folder.")
    return ModelSource(str(path))


def _from_folder(folder: Path) -> ModelSource:
    files = sorted(file for file in folder.iterdir() if file.suffix in (".safetensors", ".json", ".jinja"))
    if folder / "config.json" in files and any(file.suffix == ".safetensors" for file in files):
        stamps = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return ModelSource(_cached(folder.name, repr(stamps)), folder=str(folder))
    return _from_file(folder / choose_gguf(os.listdir(folder), "", str(folder))[0])


def _cached(label: str, identity: str) -> str:
    digest = hashlib.sha256(f"{_FORMAT}:{identity}".encode()).hexdigest()[:10]
    return os.path.join(cache_folder(), "models", f"{label[:80]}-{digest}.gguf")
