"""Files that go to a page or come from one. Each has a folder of its own, and is held to the task's scope."""

import mimetypes
import os
import re
from itertools import count
from pathlib import Path

from playwright.async_api import FilePayload

from chargehand.contracts.tools import Scope, ToolError
from chargehand.workspace.access import real_path
from chargehand.workspace.listing import overview

_LISTING_CHARS = 2000


def read_upload(folder: Path, path: str, scope: Scope, limit: int) -> FilePayload:
    """Raises ToolError for a file that is missing, too large or out of scope."""
    real = real_path(folder, path, scope)
    try:
        if not real.is_file():
            files = overview(folder, scope, _LISTING_CHARS)
            raise ToolError(f'There is no file "{path}" in the folder for uploads. {files}')
        if real.stat().st_size > limit:
            raise ToolError(f'"{path}" is over the limit of {limit:,} bytes.')
        kind = mimetypes.guess_type(real.name)[0] or "application/octet-stream"
        return {"name": real.name, "mimeType": kind, "buffer": real.read_bytes()}
    except OSError as error:
        raise ToolError(f'"{path}" can\'t be read: {error.strerror}.') from None


def save_download(source: Path | bytes, folder: Path, name: str, scope: Scope, limit: int) -> str:
    """Copies a download into the folder, replacing nothing, and returns its name there. Raises ToolError."""
    wanted = Path(re.sub(r"[\x00-\x1f\x7f-\x9f\\]", "_", Path(name).name).lstrip(".") or "download")
    try:
        if isinstance(source, Path) and source.stat().st_size > limit:
            raise ToolError(f"It is over the limit of {limit:,} bytes.")
        data = source.read_bytes() if isinstance(source, Path) else source
        folder.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            name = wanted.name if number == 1 else f"{wanted.stem}-{number}{wanted.suffix}"
            target = real_path(folder, name, scope)
            if not os.path.lexists(folder / name):
                with target.open("xb") as file:
                    file.write(data)
                break
            if target.is_file() and target.stat().st_size == len(data) and target.read_bytes() == data:
                break
    except OSError as error:
        raise ToolError(f"It can't be written: {error.strerror}.") from None
    return name
