"""Saves a report or some results, so that a failure or a crash leaves the earlier file whole."""

import os
import secrets
from contextlib import suppress
from pathlib import Path


def save(path: Path, data: bytes) -> None:
    """Raises OSError. A pipe or a device can only be written in place."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        draft.write_bytes(data)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()
