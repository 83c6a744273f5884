"""The ways in which a call of user code fails."""

import os
import signal
from traceback import TracebackException

from chargehand.contracts.errors import ChargehandError

IN_PROCESS_HINT = "Pass thread=True or make it async, so that it runs in the supervisor's process."

_OWN_FOLDER = os.path.dirname(__file__) + os.sep


class UserCodeError(ChargehandError):
    """User code raised an exception. It is kept as text, since it may not survive leaving its process."""

    def __init__(self, type_name: str, message: str, traceback: str = "") -> None:
        super().__init__(type_name, message, traceback)
        self.type_name = type_name
        self.message = message
        self.traceback = traceback

    def __str__(self) -> str:
        return f"{self.type_name}: {self.message}" if self.message else self.type_name

    @classmethod
    def of(cls, error: BaseException, preface: str = "") -> "UserCodeError":
        """Converts an exception, leaving this package's own frames out of its traceback."""
        report = TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_OWN_FOLDER)]
        return cls(type(error).__name__, preface + str(report), "".join(report.format()))


class ProcessCrashed(ChargehandError):
    """A call's process died, so what the call had done by then is unknown."""


def wrap_user_error(error: BaseException) -> ChargehandError:
    """The error that the caller sees for an exception in user code."""
    return error if isinstance(error, ChargehandError) else UserCodeError.of(error)


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    try:
        name = signal.Signals(-code).name
    except ValueError:
        name = f"signal {-code}"
    return f"was killed by {name}" + (", perhaps for lack of memory" if -code == signal.SIGKILL else "")
