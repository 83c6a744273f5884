"""The process that downloads and converts a model, apart from the run so that it can be stopped at once."""

import errno
import signal
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from chargehand.contracts.disk import sync
from chargehand.contracts.errors import ConfigError
from chargehand.models.local.checkpoint import Checkpoint
from chargehand.models.local.child import Parent
from chargehand.models.local.convert import convert
from chargehand.models.local.hub import download
from chargehand.models.local.source import Source


def prepare(source: Source, report: Callable[[str, int, int], None]) -> None:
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


def explain(error: OSError, source: Source) -> str:
    # numpy reports a short write with no errno.
    full = error.errno in (errno.ENOSPC, errno.EDQUOT) or "requested and" in str(error)
    cause = "The disk is too full to hold" if full else "A file can't be read or written for"
    return (
        f"{cause} {source.repo or source.folder}: {error}. "
        "CHARGEHAND_CACHE says where converted models go, and HF_HOME where downloads go."
    )


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # unwinds, so that half-written files are removed
    parent = Parent()
    source = Source(**parent.job["source"])
    try:
        prepare(source, lambda stage, done, total: parent.report(stage=stage, done=done, total=total))
    except ConfigError as error:
        parent.report(error=str(error))
    except OSError as error:
        parent.report(error=explain(error, source))
    except (KeyError, IndexError, TypeError, ValueError) as error:
        name = source.repo or source.folder
        parent.report(error=f"The configuration or tokenizer of {name} is damaged ({error!r}). Download it again.")


if __name__ == "__main__":
    main()
