"""The program that `grep` starts, since only a process can be stopped in the middle of a regular expression.

It reads one JSON request, and prints a JSON line for each match. It needs only the standard library.
"""

import json
import re
import signal
import sys


def main() -> None:
    """Ends after `most` matches or `room` characters. A long line is cut to `context` on each side of its match."""
    pattern, paths, most, room, context, seconds = json.load(sys.stdin)
    # The default action of this signal ends the process, even if its parent has died.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.alarm(seconds)
    search = re.compile(pattern).search
    for index, path in enumerate(paths):
        if (text := _text(path)) is None:
            print(json.dumps([index, 0, 0, ""]), flush=True)
            continue
        lines = text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n").split("\n") if text else []
        for number, found in enumerate(map(search, lines), 1):
            if found:
                start = max(found.start() - context, 0)
                part = found.string[start : found.start() + context]
                print(json.dumps([index, number, found.start() - start, part]), flush=True)
                if (most := most - 1) == 0 or (room := room - len(path) - len(part)) < 0:
                    return


def _text(path: str) -> str | None:
    """The text of a file, "" if it is binary, or None if it can't be read."""
    try:
        with open(path, "rb") as file:
            if (head := file.read(8192)).startswith((b"\xff\xfe", b"\xfe\xff")):
                return (head + file.read()).decode("utf-16", "replace")
            data = b"" if b"\0" in head else head + file.read()
    except OSError:
        return None
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


if __name__ == "__main__":
    main()
