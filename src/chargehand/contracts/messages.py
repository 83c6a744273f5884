"""What is said to a model and what it says back, in no provider's format."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from chargehand.contracts.errors import ChargehandError

Schema = dict[str, Any]


class ToolSpec(Struct, frozen=True):
    """A tool as it is offered to a model."""

    name: str
    description: str
    parameters: Schema


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    """JSON as the model wrote it, which may be malformed."""


class Passage(Struct, frozen=True, omit_defaults=True):
    """A stretch of a document that a tool showed to a worker, and where it starts."""

    source: str
    text: str
    line: int | None = None
    page: int | None = None
    unit: str = ""
    """What `page` counts if not pages: "slide", or "cell" in a notebook."""
    sheet: str = ""
    """The sheet of a workbook. `line` is then the row, and `text` has cells between bars."""
    column: int = 0
    """In a sheet, how many cells of the row come before `text`."""
    part: str = ""
    """The attachment of a mail, or the chapter of a book, in which the line or page is counted."""
    ocr: bool = False
    """The text was recognized in a picture, so it may hold mistakes."""
    image: str = ""
    """The hash of the image that this rests on. `text` is then what a model saw there, and no quote was checked."""
    ordinal: int = 0
    """Tells apart, from 1, the quotes of an answer that share a line, a page or a tool. 0 where there is no need."""

    @property
    def label(self) -> str:
        """How the passage is headed in a tool's result, and so how a model refers to it."""
        return f"{self.place} #{self.ordinal}" if self.ordinal else self.place

    @property
    def place(self) -> str:
        """Where a person would look for the passage."""
        label = f"{self.source} > {self.part}" if self.part else self.source
        if self.sheet and self.line:
            blank = self.text[: len(self.text) - len(self.text.lstrip("| "))].count("|")
            label += f" {self.sheet}!{column_name(self.column + blank)}{self.line}"
        elif self.page is not None:
            label += f" {self.unit} {self.page}" if self.unit else f" p.{self.page}"
        elif self.line is not None:
            label += f":{self.line}"
        if self.image:
            return f"{label} (image: not checked by quote)"
        return f"{label} (OCR)" if self.ocr else label

    def excerpt(self, start: int, end: int) -> "Passage":
        """A slice of the text, at the line or cell where the slice starts."""
        line, column = self.line and self.line + self.text.count("\n", 0, start), 0
        if self.sheet:
            row = self.text.rfind("\n", 0, start) + 1
            column = (0 if row else self.column) + self.text.count("|", row, start) - self.text.count("\\|", row, start)
        return replace(self, text=self.text[start:end], line=line, column=column)


def column_name(index: int) -> str:
    """The letters of a sheet's column, counted from 0."""
    return (column_name(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def image_name(source: str, page: int | None) -> str:
    """What a model is told that an image is called."""
    return source if page is None else f"{source} p.{page}"


class Attachment(Struct, frozen=True, omit_defaults=True):
    """An image in a message: a PNG or JPEG that every provider takes, stored once under the hash `ref`."""

    source: str
    ref: str
    media_type: str
    width: int
    height: int
    page: int | None = None
    transcribed: bool = False
    """True if the message also has the image's text, so that a model that can't see can do without it."""
    data: bytes = b""
    """The image's bytes. They are filled in for a `ModelRequest`, and never stored in a message."""

    @property
    def name(self) -> str:
        return image_name(self.source, self.page)


class FileVersion(Struct, frozen=True, array_like=True):
    """What a file held when a tool read one of its `pages`, or wrote it. The digest of a missing file is empty."""

    path: str
    digest: str
    page: int = 1
    pages: int = 1
    secrets: str = ""
    """The reference of a sealed list of the file's secrets, for a process that resumes without knowing them."""


class Message(Struct, frozen=True, omit_defaults=True):
    """One message of a transcript."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    tool_name: str = ""
    passages: tuple[Passage, ...] = ()
    """Where `content` came from. For checking evidence, and never sent to the model."""
    native: Any = None
    """JSON that the adapter must send back unchanged, such as thinking blocks and their signatures."""
    untrusted: bool = False
    """True for a tool's result that is shown to the model as data, and not as instructions."""
    page_size: int = 0
    """For a tool's long result, how many characters the model is shown at a time."""
    shared: int = 0
    """This many characters at the start are the same in other requests of the run, so a provider may cache them."""
    versions: tuple[FileVersion, ...] = ()
    """The versions of the files that a tool read or wrote for this result. For `write_file`, and never sent."""
    attachments: tuple[Attachment, ...] = ()
    """The images of a user's message or a tool's result. Only a model whose profile has `vision` is sent any."""
    earlier: bool = False
    """True for a message of a conversation's earlier turns. Those come between the system prompt and the task."""
    is_json: bool = False
    """True for a result that a made tool is to get as data and not as text. Set only for a worker that makes tools."""
    unread: str = ""
    """For a result that goes to a made tool's code, the notice of what could not be read. Its model is told."""


class ModelRequest(Struct, frozen=True):
    """One call to a model."""

    messages: tuple[Message, ...]
    max_output_tokens: int
    tools: tuple[ToolSpec, ...] = ()
    output_schema: Schema | None = None
    """The shape of a reply that calls no tool. The prompt states it and the caller validates it, so an adapter
    enforces it only where that is safe. Its root may be an `anyOf` of objects."""
    stop: tuple[str, ...] = ()
    """The reply may end just before any of these texts. That only saves time, so an adapter is free to ignore them."""


class Usage(Struct, frozen=True):
    """Input includes cached tokens and output includes thinking. An unknown price is None, never 0."""

    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class ModelReply(Struct, frozen=True):
    message: Message
    finish: Literal["stop", "length", "refusal"] = "stop"
    usage: Usage | None = None
    """None where the server reports nothing. The call then counts as what was reserved for it."""
    warning: str = ""


ModelErrorKind = Literal[
    "rate_limit",  # slow down
    "quota",  # out of money or credit
    "auth",
    "context",  # the prompt is too long for the model, or for the per-minute limit
    "bad_request",  # will fail again as it stands: an unknown model, an unsupported setting
    "bad_reply",  # the server rejected what the model wrote, such as a malformed tool call
    "refusal",
    "adjusted",  # the server refused an optional part of the request, which the next call leaves out
    "unavailable",  # 5xx, no connection, a stream that broke, or anything else worth trying again
    "timeout",  # a silent stream
]


class ModelError(ChargehandError):
    """A failed model call, classified. `billed` says that the provider may have charged for it."""

    def __init__(
        self, kind: ModelErrorKind, message: str, *, retry_after: float | None = None, billed: bool = False
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.billed = billed
