"""What a tool is told about its call, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, Protocol, cast

from msgspec import Struct
from typing_extensions import TypeVar

from chargehand.contracts.attachments import Image
from chargehand.contracts.errors import ChargehandError
from chargehand.contracts.messages import Passage
from chargehand.contracts.style import CODE, Style, style_for

Deps = TypeVar("Deps", default=Any)
"""The type of a run's `deps`."""

Effect = Literal["read", "idempotent", "once"]

Scope = tuple[tuple[str, ...], ...]
"""The patterns of each enclosing packet that has any. A path is in scope if it matches one of every group."""


class Redaction(Protocol):
    """Takes the secrets out of text, as the journal does."""

    @property
    def fingerprint(self) -> int:
        """A number below 2**31 that changes whenever the set of secrets does."""

    def __call__(self, text: str) -> str: ...

    def replace(self, text: str, mark: Callable[[str], str]) -> str:
        """Puts what `mark` makes of each secret in its place."""


@dataclass(frozen=True, kw_only=True)
class ToolContext(Generic[Deps]):
    """Passed to a tool's parameter of this type, which the model never sees. `ToolContext[T]` types its `deps`."""

    task_id: str = ""
    key: str = ""
    """The same for the same task, tool and arguments in every attempt: an idempotency key."""
    deps: Deps = field(default=cast(Any, None), repr=False)
    """The clients and credentials given to this run. They are never recorded."""
    scope: Scope = ()
    folder: str | None = None
    """The folder that this run names in place of that of the `files` tools."""
    cache: str | None = None
    """A folder for what can be rebuilt, such as a search index."""
    redact: Redaction | None = field(default=None, repr=False, compare=False)
    """Takes the secrets out of text on its way into `cache`."""
    small: bool = False
    """True if the model is small or slow, so that results should be short."""
    session: Any = field(default=None, repr=False, compare=False)
    """For a tool of an environment, what its `open` returned for this task."""
    for_code: bool = False
    """True if the result goes to a made tool's code, so that it should be whole."""

    @property
    def style(self) -> Style:
        """The prompts and limits that suit the model."""
        return CODE if self.for_code else style_for(small=self.small)


class UnreadableFile(Struct, frozen=True):
    path: str
    reason: str


class ShownPage(Struct, frozen=True, array_like=True):
    """A page of a file that a tool showed, out of `pages`. Page 0 stands for an excerpt."""

    path: str
    page: int = 0
    pages: int = 0


class LoadedSkill(Struct, frozen=True, omit_defaults=True):
    """A skill that a task has loaded, with its rules as they were then. With no `allowed`, it allows every tool."""

    name: str
    allowed: tuple[str, ...] | None = None
    disallowed: tuple[str, ...] = ()


class ToolOutput(Struct, frozen=True):
    """A result with its provenance. A tool that returns anything else has it turned into text."""

    text: str
    passages: tuple[Passage, ...] = ()
    unreadable: tuple[UnreadableFile, ...] = ()
    shown: tuple[ShownPage, ...] = ()
    images: tuple[Image, ...] = ()


class FollowUp(Struct, frozen=True):
    """Returned by a built-in tool whose work has led to a call of an internal tool, as a click leads to a request.

    The core decides about that call as about any other, and its result answers the model.
    """

    tool: str
    arguments: dict[str, Any]
    summary: str
    approval_reason: str = ""
    change: str = ""
    """What the call changes, if the task is not done without that."""


class OutcomeUnknown(Struct, frozen=True):
    """Returned by a built-in `once` tool that can't tell whether it has had its effect."""

    cause: str


class ToolError(ChargehandError):
    """Raised by a tool to refuse a call before doing anything. The model is told why, and may try other arguments."""


ERROR_PREFIX = "Error: "
"""Begins the result that a model is shown for a tool call that failed or was refused."""


def error_result(cause: object) -> str:
    return f"{ERROR_PREFIX}{cause}"


def error_cause(result: str) -> str:
    """The cause in an `error_result`."""
    return result.removeprefix(ERROR_PREFIX)


RequestHandler = Callable[[str, Any], Any]
"""Answers a running function's messages to the supervisor's process: a kind and a payload in, a reply out."""
