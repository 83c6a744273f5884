"""Finds an embedding model's files, in a folder or on the Hugging Face hub."""

import os
import platform
import re
import sys
from collections.abc import Container
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from chargehand.contracts.errors import ConfigError

GRAPHS = ("onnx/model.onnx", "model.onnx", "onnx/model_quantized.onnx", "model_quantized.onnx")
"""A quantized graph comes last, since its vector for a text varies with the rest of the batch."""
TOKENIZER = "tokenizer.json"
POOLING = "1_Pooling/config.json"

_EXTRA = ("onnxruntime", "tokenizers", "huggingface_hub", "numpy")
_REPO = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def source_of(model: object) -> Path | str:
    """Resolves a model to a folder or a repository's name, offline. A folder wins over a repository of that name."""
    if not all(map(find_spec, _EXTRA)):
        if sys.version_info >= (3, 15) or (sys.platform, platform.machine()) == ("darwin", "x86_64"):
            raise ConfigError(
                "The classifier needs the routing extra and onnxruntime, which that extra leaves out on Intel Macs and "
                "from Python 3.15. Install both, use another router, or run on another platform."
            )
        raise ConfigError('The classifier needs the routing extra. Install it with: pip install ".[routing]"')
    if isinstance(model, str | os.PathLike) and os.fspath(model) and os.path.isdir(os.path.expanduser(model)):
        folder = Path(os.path.abspath(os.path.expanduser(model)))
        graph_in(folder)
        return folder
    if isinstance(model, str) and _REPO.fullmatch(model):
        return model
    raise ConfigError(f'classifier: "{model!s:.200}" is neither a folder nor a Hugging Face repository (OWNER/NAME).')


def graph_in(folder: Path) -> Path:
    return folder / _graph([name for name in (*GRAPHS, TOKENIZER) if os.path.isfile(folder / name)], str(folder))


def fetch(repo: str) -> Path:
    """The repository's folder in the hub's own cache. Once it is there, the network is not used."""
    import httpx2
    from huggingface_hub import HfApi, constants, errors, hf_hub_download, try_to_load_from_cache
    from tqdm import tqdm

    class Silent(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(**{**options, "disable": True})

    try:
        held = {
            name: path for name in (TOKENIZER, *GRAPHS) if isinstance(path := try_to_load_from_cache(repo, name), str)
        }
        if TOKENIZER in held and len(held) > 1:
            return Path(held[TOKENIZER]).parent
        names = {entry.rfilename for entry in HfApi().model_info(repo, timeout=30).siblings or ()}
        graph = _graph(names, repo)
        # The graph is downloaded last, so its presence shows that the download is complete.
        wanted = [name for name in (TOKENIZER, POOLING, f"{graph}_data", graph) if name in names]
        paths = [hf_hub_download(repo, name, tqdm_class=Silent) for name in wanted]
        return Path(paths[0]).parent
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = "there is no such folder or repository. Check the name, and set HF_TOKEN if it is private or gated."
    except errors.HfHubHTTPError as error:
        cause = f"{constants.ENDPOINT} answered {error.response.status_code}. Check the name and HF_TOKEN."
    except (httpx2.TransportError, OSError) as error:
        cause = f"{error!s:.200}. Check the network, the disk and HF_HUB_OFFLINE, or name a folder as its model."
    raise ConfigError(f"The classifier's model {repo} can't be downloaded: {cause}")


def _graph(names: Container[str], where: str) -> str:
    graph = next((name for name in GRAPHS if name in names), None)
    if graph is None or TOKENIZER not in names:
        raise ConfigError(f"classifier: {where} must hold {TOKENIZER}, and {GRAPHS[0]} or {GRAPHS[1]}.")
    return graph
