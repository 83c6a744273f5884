"""Reads the files of the `attach` option, and stores them with those of the run that is continued."""

import asyncio
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from chargehand.agent.context import CompiledTeam
from chargehand.contracts.attachments import MAX_IMAGES, MAX_IMAGES_BYTES, Contents, Image, StoredFile
from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.contracts.messages import Passage
from chargehand.contracts.policies import RUN_SKILL_TOOL, Policy
from chargehand.process.executor import FunctionExecutor
from chargehand.store import BlobStore
from chargehand.workspace.images import SUFFIXES
from chargehand.workspace.scope import describe_os_error

MAX_FILES = 20
MAX_FILE_BYTES = 50_000_000
MAX_TEXT_CHARS = 300_000
READ_SECONDS = 300.0
_USE_FILES = "Attach less, or put the files in a folder for the `files` tools, which read a page at a time."


async def read_attachments(given: object) -> dict[str, Contents]:
    """What each file holds, by the name that models know it by. Raises ConfigError for any that can't be read."""
    from chargehand.workspace.attachments import contents_of

    files = [given] if isinstance(given, str | os.PathLike | Image) else given
    if not isinstance(files, list | tuple) or not all(isinstance(each, str | os.PathLike | Image) for each in files):
        raise ConfigError(f"attach must be a list of paths or `Image`s, not {repr(given)[:80]}.")
    if len(files := list(dict.fromkeys(files))) > MAX_FILES:
        raise ConfigError(f"{len(files):,} files are attached, and the limit is {MAX_FILES}. {_USE_FILES}")
    found: dict[str, Contents] = {}
    # In the pool, since parsing a document can hang.
    executor = FunctionExecutor()
    try:
        await executor.start([contents_of])
        for each in files:
            file = each if isinstance(each, Image) else await asyncio.to_thread(_read, Path(os.path.expanduser(each)))
            name = _free_name(file.name or "image", found)
            is_image = isinstance(each, Image) or file.name.lower().endswith(SUFFIXES)
            try:
                async with asyncio.timeout(READ_SECONDS):
                    arguments = (Image(file.data, name, file.page), is_image)
                    contents = await executor.call(contents_of, arguments, {}, began=lambda: None)
            except (ChargehandError, TimeoutError) as error:
                contents = Contents(gap=f"reading it failed ({error or 'it took too long'})")
            if not (contents.passages or contents.images):
                shown = name if isinstance(each, Image) else each
                raise ConfigError(f'"{shown}" can\'t be attached: {contents.gap or "it is empty"}.')
            found[name] = replace(contents, original=file.data)
            if excess := _excess(list(found.values())):
                raise ConfigError(f'With "{name}", the attached files have {excess}. {_USE_FILES}')
    finally:
        await executor.close()
    return found


def stored_contents(files: Sequence[StoredFile], values: BlobStore) -> dict[str, Contents]:
    """What the files of a stored run hold."""
    return {
        file.name: Contents(
            values.typed(file.passages, tuple[Passage, ...]) if file.passages else (),
            tuple(replace(each, data=values.binary(each.ref)) for each in file.images),
            file.gap,
            values.file(file.original) if file.original else b"",
        )
        for file in files
    }


def store_attachments(
    own: dict[str, Contents], earlier: dict[str, Contents], values: BlobStore, policy: Policy
) -> tuple[StoredFile, ...]:
    """Stores a run's files, and the newest of the `earlier` run's that fit. A new file replaces one of its name."""
    kept, has_scripts = dict(own), any(RUN_SKILL_TOOL in each.tools for each in policy.workers.values())
    for name, contents in reversed(earlier.items()):
        if name not in kept and len(kept) < 2 * MAX_FILES:
            dropped = Contents(gap="it was left out, to make room for newer files")
            kept = {name: dropped if _excess([*kept.values(), contents]) else contents, **kept}
    return tuple(
        StoredFile(
            name,
            values.put(each.passages) if each.passages else None,
            tuple(map(values.put_image, each.images)),
            each.gap,
            name not in own,
            values.put_file(each.original) if has_scripts and each.original else None,
        )
        for name, each in kept.items()
    )


def check_vision(files: dict[str, Contents], compiled: CompiledTeam, policy: Policy) -> None:
    """Raises ConfigError if a file has only images, and the team has model workers but none that can see.

    It also does if there are more images than a worker's model takes in one request.
    """
    images = [name for name, each in files.items() if not each.passages]
    models = {worker.models[0] for worker in policy.workers.values() if worker.kind == "model" and worker.models}
    if images and models and not any(compiled.models[each].profile.vision for each in models):
        names = ", ".join(sorted(f'"{compiled.models[each].name}"' for each in models))
        raise ConfigError(
            f'"{images[0]}" is attached, but no worker has a model that can see images: {names}. '
            "Choose a model that can, or attach the text instead."
        )
    count = sum(len(each.images) for each in files.values())
    for model in (compiled.models[each] for each in sorted(models)):
        if model.profile.vision and count > (most := model.profile.max_images or count):
            raise ConfigError(
                f'{count} images and scanned pages are attached, but "{model.name}" takes only {most} in a request. '
                "Attach fewer, put them in a folder for `read_file`, or choose another model."
            )


def _read(path: Path) -> Image:
    if "\0" in str(path):
        raise ConfigError(f"{str(path)[:80]!r} can't be attached: it is not a path. Give bytes as an `Image`.")
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ConfigError(f'"{path}" can\'t be attached: it is not a file. Give a folder to the `files` tools.')
        if status.st_size > MAX_FILE_BYTES:
            limit = MAX_FILE_BYTES // 10**6
            raise ConfigError(f'"{path}" can\'t be attached: it is over the limit of {limit} MB. Make it smaller.')
        return Image(path)
    except OSError as error:
        raise ConfigError(f'"{path}" can\'t be attached: {describe_os_error(error)}. Check the path.') from None


def _free_name(name: str, taken: dict[str, Contents]) -> str:
    """The name on one line, numbered if a file in another folder has it too."""
    path = Path(" ".join(name.encode(errors="replace").decode().split()))
    names = (f"{path.stem} ({number}){path.suffix}" if number > 1 else str(path) for number in range(1, len(taken) + 2))
    return next(each for each in names if each not in taken)


def _excess(files: Sequence[Contents]) -> str:
    """The limit that the files are over together, or ""."""
    images = [image for each in files for image in each.images]
    if len(images) > MAX_IMAGES:
        return f"over {MAX_IMAGES} images and scanned pages"
    if sum(len(each.data) for each in images) > MAX_IMAGES_BYTES:
        return f"over {MAX_IMAGES_BYTES // 10**6} MB of images, even when resized"
    if sum(len(passage.text) for each in files for passage in each.passages) > MAX_TEXT_CHARS:
        return f"over {MAX_TEXT_CHARS:,} characters of text"
    return ""
