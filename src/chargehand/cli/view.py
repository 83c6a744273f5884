"""The subcommand `view`, which serves the store as a web page, and the report that `show --html` writes."""

import re
import threading
from argparse import Namespace
from pathlib import Path

from chargehand.cli.output import Streams
from chargehand.contracts.errors import ConfigError
from chargehand.store import Store
from chargehand.team.runs import StoredRun
from chargehand.text.terminal import escape_controls
from chargehand.trace.export import save


def view(args: Namespace, streams: Streams) -> int:
    # Imported here, so that a plain `show` doesn't load a web server.
    from chargehand.viewer.server import serve_viewer

    # The viewer's commands are pasted into another shell, which may be in another directory.
    folder = Store(args.store).folder
    stored = StoredRun(str(folder) if folder else args.store)
    with serve_viewer(stored.location, port=args.port, command=stored.command) as address:
        streams.print(address)  # First, for a script that reads both streams as one.
        streams.print_stderr(
            f"That link shows the runs in {stored.name}. Whoever has it can read and answer them.",
            "Ctrl-C stops the viewer, and no run.",
        )
        threading.Event().wait()
    return 0


def write_report(args: Namespace, streams: Streams) -> int:
    """Handles `show --html`. `args.html` is True if no file was named."""
    from chargehand.viewer.report import report_of

    page, left_out = report_of(StoredRun(args.store).location, args.id)
    if args.html == "-" or (args.html is True and not streams.out.terminal):
        # Text from the run is in the page as JSON, where an escape stands for the same character.
        streams.print_exactly(escape_controls(page), "utf-8")
    else:
        name = _report_file_name(args.id) if args.html is True else args.html
        try:
            if args.html is True:
                _require_replaceable(Path(name))
            save(Path(name), page.encode())
        except OSError as error:
            raise ConfigError(f"Can't write the report to {name}: {error.strerror}. Name another file.") from None
        streams.print_stderr(f"Wrote {name}.")
    streams.print_stderr(*left_out)
    return 0


def _report_file_name(id: str) -> str:
    """A file name in the current directory, whatever characters the run's id holds."""
    stem = re.sub(r"[^\w.-]+", "-", id).encode()[:200].decode(errors="ignore").strip(".-")
    return f"{stem or 'report'}.html"


def _require_replaceable(path: Path) -> None:
    from chargehand.viewer.report import DATA_TAG

    if path.exists() and not (path.is_file() and DATA_TAG.encode() in path.read_bytes()):
        raise ConfigError(f"{path} exists and is not a report, so it was left alone. Name a file, as in --html FILE.")
