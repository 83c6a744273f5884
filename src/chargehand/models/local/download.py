"""The process that downloads a model from the Hugging Face hub and converts it.

It runs apart from the run so that it can be stopped at once, and fetches only the files that the model needs.
"""

import errno
import io
import shutil
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import httpx2
from filelock import FileLock, Timeout
from huggingface_hub import HfApi, constants, errors, hf_hub_download, try_to_load_from_cache
from tqdm import tqdm

from chargehand.contracts.disk import sync
from chargehand.contracts.errors import ConfigError
from chargehand.models.local.convert import FILES, Checkpoint, convert
from chargehand.models.local.source import ModelSource, choose_gguf
from chargehand.models.local.tensors import weight_files
from chargehand.process.child import ParentConnection

Progress = Callable[[int, int], None]


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwinds, so that half-written files are removed
    parent = ParentConnection()
    source = ModelSource(**parent.job["source"])
    try:
        prepare(source, lambda stage, done, total: parent.report(stage=stage, done=done, total=total))
    except ConfigError as error:
        parent.report(error=str(error))
    except OSError as error:
        parent.report(error=explain_download_error(error, source))
    except (KeyError, IndexError, TypeError, ValueError) as error:
        name = source.repo or source.folder
        parent.report(error=f"The configuration or tokenizer of {name} is damaged ({error!r}). Download it again.")


def prepare(source: ModelSource, report: Callable[[str, int, int], None]) -> None:
    """Makes `source.target`, which appears whole or not at all. `report` is told a stage and its bytes."""
    target = Path(source.target)
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
    except Timeout:
        report("Waiting for another process to prepare", 0, 0)
        lock.acquire()
    draft = target.with_suffix(".partial")
    try:
        if source.ready:
            return
        draft.unlink(missing_ok=True)
        found = (
            download(source.repo, source.file, partial(report, "Downloading")) if source.repo else Path(source.folder)
        )
        if found.is_dir():
            convert(Checkpoint(found, source.repo or source.folder), draft, partial(report, "Converting"))
            with draft.open("rb") as written:
                sync(written.fileno())
        else:
            draft.symlink_to(found.absolute())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
        lock.release()


def download(repo: str, file: str, progress: Progress) -> Path:
    """A GGUF file or a folder of safetensors, in the hub's own cache."""
    try:
        return _download(repo, file, progress)
    except errors.GatedRepoError as error:
        raise ConfigError(f"{repo} is gated. Accept its terms on Hugging Face, then set HF_TOKEN.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise ConfigError(
            f'There is no file, folder or Hugging Face repository "{repo}". '
            "Check the name, and set HF_TOKEN if it is private."
        ) from error
    except errors.HfHubHTTPError as error:
        raise ConfigError(
            f"{constants.ENDPOINT} answered {error.response.status_code} for {repo}. "
            "Check the name and HF_TOKEN, or try again later."
        ) from error
    except (httpx2.TransportError, errors.LocalEntryNotFoundError, ConnectionError) as error:
        if not file and (folder := _cached_folder(repo)):
            return folder
        raise ConfigError(
            f"{repo} must be downloaded, but {constants.ENDPOINT} can't be reached ({error}). "
            "Check the network and HF_HUB_OFFLINE, or name a model on disk with local:PATH."
        ) from error


def explain_download_error(error: OSError, source: ModelSource) -> str:
    # numpy reports a short write with no errno.
    full = error.errno in (errno.ENOSPC, errno.EDQUOT) or "requested and" in str(error)
    cause = "The disk is too full to hold" if full else "A file can't be read or written for"
    return (
        f"{cause} {source.repo or source.folder}: {error}. "
        "CHARGEHAND_CACHE says where converted models go, and HF_HOME where downloads go."
    )


def _download(repo: str, file: str, progress: Progress) -> Path:
    info = HfApi().model_info(repo, files_metadata=True, timeout=30)
    sizes = {entry.rfilename: entry.size or 0 for entry in info.siblings or ()}
    weights = weight_files(list(sizes))
    if file or not weights or "config.json" not in sizes:
        return _fetch(repo, {name: sizes[name] for name in choose_gguf(sizes, file, repo)}, progress)
    folder = _fetch(repo, {name: sizes[name] for name in FILES if name in sizes}, lambda done, total: None).parent
    try:
        Checkpoint(folder, repo)  # refuses before the gigabytes
    except ConfigError:
        if not any(name.endswith(".gguf") for name in sizes):
            raise
        return _fetch(repo, {name: sizes[name] for name in choose_gguf(sizes, "", repo)}, progress)
    return _fetch(repo, {name: sizes[name] for name in weights}, progress).parent


def _fetch(repo: str, sizes: dict[str, int], progress: Progress) -> Path:
    """Downloads the files, and returns the first."""
    total = sum(size for name, size in sizes.items() if not isinstance(try_to_load_from_cache(repo, name), str))
    cache = Path(constants.HF_HUB_CACHE)
    cache.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(cache).free < total:
        raise OSError(errno.ENOSPC, f"{total / 1e9:.1f} GB are needed", str(cache))
    done = 0

    class ByteCounter(tqdm):  # type: ignore[misc]
        def __init__(self, **options: Any) -> None:
            super().__init__(**{**options, "file": io.StringIO(), "disable": False})

        def update(self, n: float | None = 1) -> None:
            nonlocal done
            done += int(n or 0)
            progress(done, max(done, total))

        # With these two, a Xet download uses one bar. Otherwise it makes a second, and each byte counts twice.
        def update_transfer(self, n: float | None = 1) -> None: ...

        def set_transfer_postfix_str(self, text: str, refresh: bool = False) -> None: ...

    paths = [hf_hub_download(repo, name, tqdm_class=ByteCounter) for name in sizes]
    return Path(paths[0])


def _cached_folder(repo: str) -> Path | None:
    """The repository's folder, if an earlier download left weights in it."""
    config = try_to_load_from_cache(repo, "config.json")
    if isinstance(config, str) and any(Path(config).parent.glob("*.safetensors")):
        return Path(config).parent
    return None


if __name__ == "__main__":
    main()
