"""Hands what is logged in a pool process to the supervisor's handlers, so that each log has one writer."""

import logging
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple
from weakref import ref


class LoggerState(NamedTuple):
    level: int
    propagate: bool
    disabled: bool
    lowest: int | None
    """The lowest level that one of its handlers takes, if it has any."""


class LogSettings(NamedTuple):
    loggers: dict[str, LoggerState]
    disabled_up_to: int


forward: Callable[[bytes], bool] = lambda _: False  # noqa: E731
"""In a pool process, sends a record to the supervisor, and says whether it could."""


def current() -> LogSettings:
    """The levels and switches of this process's loggers, for `adopt`."""
    manager, found = logging.root.manager, {}
    for name, logger in (("", logging.root), *manager.loggerDict.copy().items()):
        if isinstance(logger, logging.Logger):
            lowest = min(
                (each.level for each in logger.handlers if type(each) is not logging.NullHandler), default=None
            )
            found[name] = LoggerState(logger.level, logger.propagate, logger.disabled, lowest)
    return LogSettings(found, manager.disable)


def adopt(settings: LogSettings) -> None:
    """Configures a pool process's loggers.

    Handlers that imports made are copies of the supervisor's, and are replaced.
    """
    for name, state in settings.loggers.items():
        if name not in logging.root.manager.loggerDict and state == (logging.NOTSET, True, False, None):
            continue
        logger = logging.getLogger(name)
        logger.level, logger.propagate, logger.disabled = state.level, state.propagate, state.disabled
        logger.handlers = [each for each in logger.handlers if type(each) is logging.NullHandler]
        if state.lowest is not None:
            logger.addHandler(_Forwarder(name, state.lowest))
    logging.disable(settings.disabled_up_to)  # It also clears what the loggers remember of their levels.


class OwnHandlers:
    """The handlers that calls have made in a pool process. Those that imports made are copies of the supervisor's."""

    def __init__(self) -> None:
        self._made: list[ref[logging.Handler]] = []

    @contextmanager
    def collect(self) -> Iterator[None]:
        every: list[ref[logging.Handler]] = vars(logging)["_handlerList"]
        before = {id(each): each for each in every.copy()}
        yield
        self._made = [each for each in self._made if each()] + [each for each in every.copy() if id(each) not in before]

    def flush(self) -> None:
        """Flushes the newest handler first, since it may write to an older one."""
        for handler in (each() for each in reversed(self._made)):
            if handler is not None and getattr(handler, "flushOnClose", True):
                with suppress(ValueError):  # Its stream has been closed.
                    handler.flush()

    def close(self) -> None:
        logging.shutdown(self._made)


def deliver(message: bytes | bytearray | memoryview) -> None:
    """In the supervisor's process, passes a record from a pool process to its logger's handlers."""
    name, fields = pickle.loads(message)
    record = logging.makeLogRecord(fields)
    for handler in logging.getLogger(name).handlers:
        try:
            if record.levelno >= handler.level:
                handler.handle(record)
        except Exception:
            handler.handleError(record)


class _Forwarder(logging.Handler):
    def __init__(self, logger: str, level: int) -> None:
        super().__init__(level)
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = vars(record) | {"msg": record.getMessage(), "args": None, "exc_info": None}
            if record.exc_info and not record.exc_text:
                fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
            message = pickle.dumps((self._logger, {name: _portable(each) for name, each in fields.items()}))
            if not forward(message) and logging.lastResort:
                logging.lastResort.emit(record)
        except Exception:
            self.handleError(record)


def _portable(value: object) -> object:
    """Reduces a value to built-in types, since a field from `extra` may be of a class that the
    supervisor can't load.
    """
    if type(value) in (list, tuple):
        return type(value)(map(_portable, value))  # type: ignore[call-arg, call-overload]
    if isinstance(value, dict):
        return {_portable(key): _portable(each) for key, each in value.items()}
    return value if value is None or type(value) in (str, int, float, bool, bytes) else str(value)
