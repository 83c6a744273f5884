"""The parent of an MCP server. It ends all that the server has started when the server, or the supervisor, has gone.

It is run as a script, and imports nothing of the package so that it starts at once.
"""

import os
import runpy
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

_CHECK_SECONDS = 0.05
_TERM_SECONDS = 0.5
_REAP_SECONDS = 1.0


def main(supervisor: int, lifeline: int, command: list[str]) -> int:
    """Returns the server's exit code, in which 128 + N stands for signal N."""
    killing = runpy.run_path(os.path.join(os.path.dirname(os.path.dirname(__file__)), "pool", "killing.py"))
    killing["adopt_orphans"]()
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
    codes: dict[int, int] = {}
    poller = select.poll()
    poller.register(lifeline, select.POLLIN)
    try:
        # A fork of the supervisor can hold the lifeline open after its death, so the parent is checked too.
        while server.pid not in codes and not poller.poll(_CHECK_SECONDS * 1000) and os.getppid() == supervisor:
            _reap(codes, 0)
        if server.pid not in codes:
            os.killpg(0, signal.SIGTERM)  # `docker run` passes this on to its container, which a kill would leave.
            _reap(codes, _TERM_SECONDS)
    finally:
        killing["kill_session"](os.getpid())
    _reap(codes, _REAP_SECONDS)
    code = codes.get(server.pid, -signal.SIGKILL)
    return code if code >= 0 else 128 - code


def _reap(codes: dict[int, int], patience: float) -> None:
    """Notes the exit codes of the children that die, until none is left or the time is up."""
    deadline = time.monotonic() + patience
    with suppress(ChildProcessError):
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid:
                codes[pid] = os.waitstatus_to_exitcode(status)
            elif time.monotonic() >= deadline:
                return
            else:
                time.sleep(0.005)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
