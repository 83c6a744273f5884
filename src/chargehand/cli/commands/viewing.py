"""`view`, which serves the store as a web page, and the report that `show --html` writes."""

import os
import threading
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from chargehand.cli.stored import Stored
from chargehand.cli.streams import Streams
from chargehand.contracts.errors import ConfigError
from chargehand.store import Store


def view(args: Namespace, streams: Streams) -> int:
    # Imported here, so that a plain `show` doesn't load a web server.
    from chargehand.web.server import serving

    # Its commands are pasted into another shell, which may be in another directory.
    folder = Store(args.store).folder
    stored = Stored(str(folder) if folder else args.store)
    with serving(stored.location, port=args.port, command=stored.command) as address:
        streams.tell(f"Showing the runs in {stored.name}. Whoever has this link can read and answer them:")
        streams.print(address)
        streams.tell("Ctrl-C stops the viewer, and no run.")
        threading.Event().wait()
    return 0


def write_report(args: Namespace, streams: Streams) -> int:
    from chargehand.web.report import report_of

    stored = Stored(args.store)
    page, left_out = report_of(stored.location, args.id)
    if args.html == "-":
        streams.print_exactly(page, "utf-8")
    else:
        _write(Path(args.html), page.encode())
        streams.tell(f"Wrote {args.html}.")
    streams.tell(*left_out)
    return 0


def _write(path: Path, page: bytes) -> None:
    """A write that fails leaves an earlier report whole. A pipe or a device can only be written in place."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".report-{os.getpid()}.html"
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(page)
            return
        draft.write_bytes(page)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise ConfigError(f"Can't write the report to {path}: {error.strerror}. Name another file.") from None
