"""The parent of an MCP server. It ends all that the server has started when the server, or the supervisor, has gone.

It is run as a script, and imports nothing of the package so that it starts at once.
"""

import os
import runpy
import signal
import subprocess
import sys

_TERM_SECONDS = 0.5
_REAP_SECONDS = 1.0


def main(supervisor: int, lifeline: int, command: list[str]) -> int:
    """Returns the server's exit code, in which 128 + N stands for signal N."""
    signals = runpy.run_path(os.path.join(os.path.dirname(__file__), "signals.py"))
    signals["adopt_orphans"]()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        print(f"{command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    # Only the server may hold the pipes, or neither side would see the other close them.
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    try:
        codes = signals["wait_for_exit"](supervisor, lifeline, server.pid)
        if server.pid not in codes:
            os.killpg(0, signal.SIGTERM)  # `docker run` passes this on to its container, which a kill would leave.
            codes |= signals["reap"](_TERM_SECONDS)
    finally:
        signals["kill_session"](os.getpid())
    codes |= signals["reap"](_REAP_SECONDS)
    code: int = codes.get(server.pid, -signal.SIGKILL)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
