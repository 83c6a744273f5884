"""What an edit must keep: the secrets that its model was not shown, and what others have written since it read."""

import hmac
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256

from chargehand.contracts.changes import MIRROR
from chargehand.contracts.plans import digest
from chargehand.contracts.tools import ToolContext, ToolError
from chargehand.text.decode import decode_document, encoding_of

MARK = "[redacted]"
PLACEHOLDER = re.compile(r"\[redacted:\w{1,40}\]", re.IGNORECASE)
"""Matches a secret's placeholder, and also a miscopied one, which must not be written as it stands."""

_LONGEST_WORD = 200
"""A tool may cut its result within a longer word, and neither half of a secret would be redacted."""
_LETTERS = str.maketrans("0123456789abcdef", "bcdfghjkmnpqrtvw")

Replace = Callable[[str, Callable[[str], str]], str]
"""Takes a text, and puts in each secret's place what a function makes of that secret."""


def _no_secrets(text: str, mark: Callable[[str], str]) -> str:
    return text


@dataclass(frozen=True, repr=False)
class Placeholders:
    """Gives each secret a placeholder of its own, which tells nothing about it to one who lacks the key."""

    replace: Replace = _no_secrets
    key: bytes = b""

    def of(self, secret: str) -> str:
        tag = hmac.digest(self.key, secret.encode(errors="replace"), "sha256").hex()[:12]
        return f"[redacted:{tag.translate(_LETTERS)}]"

    def hide(self, text: str) -> str:
        return self.replace(text, self.of)

    def version(self, data: bytes | None) -> str:
        """A digest of a file's content. It is recorded, so it leaves out secrets, which could be guessed from it."""
        if data is None:
            return ""
        text = self.replace(data.decode(errors="surrogateescape"), lambda secret: MARK)
        return sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]


@dataclass(frozen=True, kw_only=True)
class EditContext(ToolContext):
    """What the built-in tools of a worker that has `write_file` are told of its task."""

    placeholders: Placeholders = field(default_factory=Placeholders)
    versions: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By `file_key`, the versions of the pages of each file as the task last saw them."""
    written: Mapping[str, str] = field(default_factory=dict)
    """By `file_key`, the version of each file as the task last wrote it, in any attempt."""
    began: float = 0.0
    """When the task began, in seconds since the epoch, or 0 if there is no task."""
    withheld: bool = False
    """The model may have been shown a mark in place of a secret."""


def file_key(real: object) -> str:
    """The same for a file of the user's and for that file in a task's copy."""
    return digest(str(real).rpartition(MIRROR)[2])


def redaction_of(context: ToolContext) -> Callable[[str], str]:
    """The redaction for a tool that cuts text into pages. It gives placeholders where `write_file` can use them."""
    return context.placeholders.hide if isinstance(context, EditContext) else context.redact or str


def edited(context: EditContext, real: object, path: str, content: str, former: bytes | None, changed: float) -> bytes:
    """The bytes to write in place of `former`, which dates from `changed`. Raises ToolError if any would be lost."""
    if former != content.encode(errors="replace") and (what := _unseen(context, file_key(real), former, changed)):
        raise ToolError(
            f'"{path}" has {what}, so nothing was written. Read it, and write it with your change made to what it '
            "holds now."
        )
    if MARK in content or PLACEHOLDER.search(content):
        content = with_secrets(context, path, content, _text(former or b""))
    if former and file_key(real) in context.versions:
        # The code page was a guess. Writing in the same one keeps the bytes of untouched text, even if it was wrong.
        with suppress(ValueError):
            if not (encoding := encoding_of(former)).startswith(("ascii", "utf")):
                return content.encode(encoding)
    return content.encode(errors="replace")


def _unseen(context: EditContext, key: str, former: bytes | None, changed: float) -> str:
    """What has happened to the file that the task does not know of, if anything."""
    if seen := context.versions.get(key):
        if seen == {context.placeholders.version(former)}:
            return ""
        return f"{'changed' if former is not None else 'been deleted'} since you read it"
    if former is None or not context.began or changed < context.began:
        return ""
    return "" if context.written.get(key) == context.placeholders.version(former) else "changed since your task began"


def _text(data: bytes) -> str:
    try:
        return decode_document(data)
    except ValueError:
        return ""


def with_secrets(context: EditContext, path: str, content: str, former: str) -> str:
    """Replaces placeholders with secrets: only this same file's, and only where they would be redacted again."""
    placeholders, secrets, used = context.placeholders, dict[str, str](), Counter[str]()

    def remember(secret: str) -> str:
        secrets[mark := placeholders.of(secret)] = secret
        return mark

    def put_back(found: re.Match[str]) -> str:
        if found[0] in secrets:
            used[secrets[found[0]]] += 1
        elif found[0] not in literal:
            raise ToolError(
                f'{found[0]} stands for a secret that is not in "{path}", so nothing was written. '
                "Copy a placeholder exactly, and only within the file that you read it in."
            )
        return secrets.get(found[0], found[0])

    def count(secret: str) -> str:
        used[secret] -= 1
        return MARK

    literal, shown = set(PLACEHOLDER.findall(former)), placeholders.replace(former, remember)
    content = _with_placeholders(content, shown)
    if content.count(MARK) > former.count(MARK) and (secrets or context.withheld):
        raise ToolError(
            f'{MARK} stands for a secret that you were not shown, so nothing was written to "{path}". To keep one of '
            "the file's secrets, read the file and copy its placeholder. If you mean the word, write [REDACTED]."
        )
    buried = _in_long_words(content) - _in_long_words(shown) - literal
    content = PLACEHOLDER.sub(put_back, content)
    placeholders.replace(content, count)
    if buried or any(times > 0 for times in used.values()):
        raise ToolError(
            f'A secret in "{path}" would be run together with other text or parted from its own, so nothing was '
            "written. Keep each placeholder as it stands in the file."
        )
    return content


def _in_long_words(text: str) -> set[str]:
    return {each for word in text.split() if len(word) > _LONGEST_WORD for each in PLACEHOLDER.findall(word)}


def _with_placeholders(content: str, shown: str) -> str:
    """Gives a line with a bare mark its placeholders back, if exactly one of the file's lines reads the same."""
    known: dict[str, set[str]] = defaultdict(set)
    for line in shown.split("\n") if MARK in content else ():
        known[PLACEHOLDER.sub(MARK, line).strip()].add(line.strip())
    lines = []
    for line in content.split("\n"):
        same = known.get(line.strip(), ()) if MARK in line else ()
        lines.append(line.replace(line.strip(), next(iter(same))) if len(same) == 1 else line)
    return "\n".join(lines)
