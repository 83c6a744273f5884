"""Resumes a paused run for a page, by starting `chargehand resume` in a process that outlives the viewer.

The team and its directory come from the run's own record. A page sends only the run's id and, at most, a higher cap.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from tempfile import TemporaryFile
from threading import Thread
from typing import IO

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.events import Origin
from chargehand.models.providers import PROVIDERS
from chargehand.spec.imports import is_reference
from chargehand.spec.team import TEAMS
from chargehand.store import Store
from chargehand.store.redaction import Redactor
from chargehand.team.runs import has_derived_team

CAP_FLAGS = {"tokens": "--max-tokens", "usd": "--max-usd", "calls": "--max-calls", "seconds": "--max-time"}
# The shell exits at once, so the command is no descendant of the viewer, whose Ctrl-C kills those.
_DETACHED = '{ "$@" >/dev/null; echo $?; } &'
_RUN_EXIT_CODES = ("0", "1", "3")
"""The command's exit codes for a run that succeeded, failed or waits again."""
_LOG_TAIL_BYTES = 8000


def obstacle_to_resume(origin: Origin) -> str | None:
    """Why the viewer can't resume a run from its record, or None. It imports nothing, so a resume may still fail."""
    if has_derived_team(origin):
        return "It has no team of its own. Repeat the `compare` or `eval` that started it."
    if origin.engine:
        return None  # Only worker processes need the team.
    if origin.team is None:
        return "It was started from Python: call `team.resume` there, or put its team in place of module:name."
    if origin.has_deps:
        return "It was given `deps`, which are never recorded: call `team.resume` with them."
    if origin.model and origin.model.partition(":")[0] not in (*PROVIDERS, "local"):
        return "It was given a model object, which is never recorded: pass it to `team.resume`, or add --model."
    if origin.model and origin.model_keywords is None:
        return "Its model was given a secret, which is never recorded: pass the model to `team.resume`, or add --model."
    if not os.path.isdir(directory := origin.directory or "."):
        return f"The folder that it began in, {directory}, is not on this machine."
    source = origin.team.rpartition(":")[0] if is_reference(origin.team) else origin.team
    is_file = source.endswith(".py") if is_reference(origin.team) else origin.team not in TEAMS
    if is_file and not os.path.isfile(path := os.path.join(directory, os.path.expanduser(source))):
        return f"Its team's file, {path}, is not on this machine. If it has moved, name it with --team."
    return None


class ResumeProcess:
    """One `chargehand resume`. It has the viewer's environment, and so the viewer's keys for models."""

    def __init__(self, store: Store, id: str, seq: int, flags: Sequence[str]) -> None:
        self.seq = seq
        """The number of the run's last event when the process was started."""
        self.exited = False
        self.error: str | None = None
        """Why the process could not drive the run. It is set before `exited`."""
        # The store is named in the environment, since its URL may hold a password. The run keeps its own engine.
        environment = os.environ | {"CHARGEHAND_STORE": str(store.location), "CHARGEHAND_ENGINE": ""}
        command = [sys.executable, "-P", "-m", "chargehand", "resume", *flags, "--", id]
        try:
            log = TemporaryFile()  # noqa: SIM115  The thread closes it. With no name, it is gone once both have.
            shell = subprocess.Popen(
                ["/bin/sh", "-c", _DETACHED, "sh", *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise ConfigError(f"Can't start a process to resume the run: {error.strerror}.") from None
        Thread(target=self._wait, args=(shell, log), daemon=True).start()

    def _wait(self, shell: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
        with log:
            code = shell.communicate()[0].decode().strip()
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            text = Redactor()(log.read().decode(errors="replace")).strip()
        _, reported, error = f"\n{text}".rpartition("\nerror: ")
        if reported and code in ("1", "2"):
            self.error = error
        elif code not in _RUN_EXIT_CODES:
            self.error = f"The process {f'exited with code {code}' if code else 'was killed'}."
        self.exited = True
