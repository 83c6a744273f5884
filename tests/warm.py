"""The `chargehand` command without the half second of imports, for tests that only run it to its end.

subprocess.run([*warm.command(), "list"], capture_output=True)

It runs in a fork of a process that has imported the library, and gets the caller's folder, environment and streams.
A test of signals, terminals, process ids, limits or what is imported must use `COLD`.
"""

import atexit
import itertools
import os
import signal
import subprocess
import sys
import tempfile
from functools import cache

from tests import warm_process

COLD = (sys.executable, "-P", "-m", "chargehand")
_IGNORED = ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
_ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in _IGNORED}
# Two processes take turns, so that a run and its resume have different hash seeds, as they do for a user.
_turns = itertools.cycle(range(2))


def command():
    """`COLD` if the test has changed a variable that Python reads as it starts."""
    return stand_in_for("chargehand") if _read_at_start(os.environ) == _read_at_start(_ENVIRONMENT) else COLD


def stand_in_for(program):
    """The command to run in place of `chargehand` or `python`."""
    return sys.executable, "-IS", warm_process.__file__, _address(next(_turns)), program


def _read_at_start(environment):
    names = (name for name in environment if name.startswith(("PYTHON", "LANG", "LC_", "TZ")))
    return {name: environment[name] for name in names if name not in _IGNORED}


@cache
def _address(turn):
    # Not in pytest's folder, whose paths are long for a socket.
    folder = tempfile.TemporaryDirectory(dir=_ENVIRONMENT.get("TMPDIR", "/tmp"))
    address = f"{folder.name}/socket"
    listener = subprocess.Popen(
        [sys.executable, "-P", warm_process.__file__, address],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=folder.name,
        env=_ENVIRONMENT,
        start_new_session=True,
    )
    said = listener.stdout.readline()
    assert said == b"ready\n", (said + listener.communicate()[0]).decode()

    @atexit.register
    def stop():
        with folder, listener:
            os.killpg(listener.pid, signal.SIGKILL)

    return address
