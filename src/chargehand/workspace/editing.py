"""Reads, edits and writes the source files in a task's copy of a project. A file keeps its encoding and its mode."""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from chargehand.contracts.style import Style
from chargehand.contracts.tools import Scope, ToolError, ToolOutput
from chargehand.text.decode import decode_document, encoding_of
from chargehand.text.replacement import NotUnique, nearest_lines, replace_once, usual_line_end, with_lf
from chargehand.workspace.access import out_of_scope, relative_path
from chargehand.workspace.disk import Content, locked, opened, read, write_atomically
from chargehand.workspace.documents.document import MAX_TEXT, Document
from chargehand.workspace.edits import MARK, PLACEHOLDER, EditContext, Placeholders, with_secrets
from chargehand.workspace.exclusions import is_credential
from chargehand.workspace.reader import Place, show_page
from chargehand.workspace.scope import ScopeMatcher, describe_os_error, printable
from chargehand.workspace.toolchain import outer_folders

INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")
MAX_INSTRUCTION_CHARS = 20_000
_IMPORT = re.compile(r"(?<!\S)@([\w./-]{1,200}\.md)\b")
_MAX_IMPORTS = 20
_LABEL = re.compile(r"\[?(.{1,4096}):(\d{1,9})\]?")
_MARKS = ("utf-32-le", "utf-32-be", "utf-8", "utf-16-le", "utf-16-be")
_DECLARED = re.compile(rb"\A(?:.*\n)?(?:[ \t]*#|<\?xml).*?coding[:=][ \t]*[\"']?([-\w.]+)")
_DOCUMENTS = (b"%PDF-", b"{\\rtf")
_SHOWN_LINES, _SHOWN_CHARS = 30, 300
_NO_SECRETS = Placeholders()


class _Source(NamedTuple):
    text: str
    encoding: str = "utf-8"
    mark: bytes = b""
    """Its byte order mark."""


def read_source(
    directory: Path, scope: Scope, path: str, page: int, style: Style, secrets: Placeholders = _NO_SECRETS
) -> ToolOutput | None:
    """A page of a text file as it is, so that it can be edited, or None for another kind of file.

    `path` may end in `:line`, as in the results of `grep`, for the page that has this line.
    """
    place = None
    if (label := _LABEL.fullmatch(path)) and not os.path.lexists(directory / path):
        path, place = label[1], Place("", "", int(label[2]))
    try:
        name = resolve(directory, scope, path)
        content = _read(directory, name)
    except ToolError:
        return None
    if content is None or content.data.startswith(_DOCUMENTS) or (source := _decode(content.data)) is None:
        return None
    document = Document(with_lf(source.text).encode(errors="replace").decode())
    output = show_page(document, printable(name), place, page, lambda text: _hidden(text, secrets), style)
    matcher = ScopeMatcher(directory, scope)
    nearby = (f"{folder}/{each}" for folder in PurePosixPath(name).parents[:-1] for each in INSTRUCTION_FILES)
    rules = [each for each in nearby if each != name and os.path.isfile(directory / each) and matcher.covers(each)]
    if rules and page == 1 and not style.whole_results:
        return replace(output, text=f"{output.text}\nInstructions for this folder are in {printable(rules[0])}.")
    return output


def edit_file(directory: Path, scope: Scope, path: str, old: str, new: str, secrets: Placeholders = _NO_SECRETS) -> str:
    """Replaces the one match of `old`, and returns what the model is told. Raises ToolError, with nothing changed."""
    if (content := _read(directory, name := resolve(directory, scope, path))) is None:
        raise ToolError(f'There is no file "{path}". Use write_file to create one.')
    if (source := _decode(content.data)) is None:
        raise ToolError(f'"{path}" is not a text file, so it can\'t be edited.')
    if not old and source.text:
        raise ToolError(
            "`old` is empty. Give the text to replace. To insert, give a nearby line and repeat it in `new`."
        )
    # The model quotes the file as it was shown.
    text = _hidden(source.text, secrets) if MARK in old else source.text
    try:
        edit = replace_once(text, old, new)
    except NotUnique as error:
        raise ToolError(_mismatch(path, _hidden(source.text, secrets), old, error.lines)) from None
    if edit.text == text:
        raise ToolError(f'That would leave "{path}" as it is. To change only whitespace, copy `old` exactly.')
    _write(directory, name, source, _revealed(path, edit.text, source.text, secrets), content.mode)
    if edit.exact:
        return f"Edited {path} at line {edit.line}."
    lines = _excerpt(_hidden(edit.text, secrets), range(edit.line - 1, edit.last_line))
    return f"Edited {path}. `old` differed in whitespace, so `new` was fitted to the file. {lines}"


def write_file(directory: Path, scope: Scope, path: str, content: str, secrets: Placeholders = _NO_SECRETS) -> str:
    """Creates a file, or replaces its text. Returns what the model is told."""
    former = _read(directory, name := resolve(directory, scope, path))
    source = (_decode(former.data) if former else None) or _Source("")
    if "\r" not in content:
        content = content.replace("\n", usual_line_end(source.text))
    content = content.removeprefix("\ufeff") if source.mark else content
    _write(directory, name, source, _revealed(path, content, source.text, secrets), former.mode if former else None)
    return f"{'Replaced' if former else 'Created'} {path}."


def agent_instructions(root: Path) -> str:
    """The instructions of each folder from the top of the repository down to `root`."""
    return "\n\n".join(filter(None, map(_instructions_in, [*reversed(outer_folders(root)), root])))


def _instructions_in(directory: Path) -> str:
    """The folder's AGENTS.md or else its CLAUDE.md, with the Markdown files that it imports by `@path`, or ""."""
    for name in INSTRUCTION_FILES:
        queue, texts = [name], dict[str, str]()
        for asked in queue:
            with suppress(ToolError, ValueError):
                path = resolve(directory, (), asked)
                if path in texts or is_credential(path) or (content := _read(directory, path)) is None:
                    continue
                texts[path] = decode_document(content.data).strip()[: 2 * MAX_INSTRUCTION_CHARS]
                imports = (os.path.join(os.path.dirname(path), each) for each in _IMPORT.findall(texts[path]))
                queue += list(imports)[: _MAX_IMPORTS - len(queue)]
        if len(text := "\n\n".join(filter(None, texts.values()))) > MAX_INSTRUCTION_CHARS:
            return f"{text[:MAX_INSTRUCTION_CHARS].rsplit(None, 1)[0]}\n[The rest is in {name}.]"
        if text:
            return text
    return ""


def resolve(directory: Path, scope: Scope, asked: str) -> str:
    """The path with no link left in it. Names that start with a dot are allowed, as they are to a command."""
    base, matcher = Path(os.path.realpath(directory)), ScopeMatcher(directory, scope)
    if (path := relative_path(directory, asked, scope)) == "." or asked.endswith("/"):
        raise ToolError(f'"{asked}" is a folder. Give the path of a file.')
    if not matcher.covers(path):
        raise out_of_scope(asked, scope)
    real = Path(os.path.realpath(base / path))
    if not real.is_relative_to(base) or not matcher.covers(printable(name := real.relative_to(base).as_posix())):
        raise out_of_scope(asked, scope, "links to something outside this task's scope")
    if ".git" in name.lower().split("/"):
        raise ToolError(f'"{asked}" belongs to git, and is no part of the project.')
    if os.path.isdir(real):
        raise ToolError(f'"{asked}" is a folder. Give the path of a file.')
    return name


@contextmanager
def _folder_of(directory: Path, path: str, *, make: bool) -> Iterator[int]:
    try:
        with locked(directory.resolve()) as root, opened(root, path.split("/")[:-1], make=make) as (folder, _):
            yield folder
    except OSError as error:
        raise ToolError(f'"{printable(path)}" can\'t be used: {describe_os_error(error)}.') from None


def _read(directory: Path, path: str) -> Content | None:
    if not os.path.lexists(directory / path):
        return None
    with _folder_of(directory, path, make=False) as folder:
        if os.lstat(directory / path).st_size > MAX_TEXT:
            raise ToolError(f'"{printable(path)}" is over {MAX_TEXT // 10**6} MB. Change it with a shell command.')
        return read(folder, os.path.basename(path))


def _write(directory: Path, path: str, source: _Source, text: str, mode: int | None) -> None:
    try:
        data = source.mark + text.encode(source.encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        character = f"U+{ord(error.object[error.start]):04X}"
        raise ToolError(
            f'"{printable(path)}" is in {source.encoding}, which has no {character}. Write it as an escape.'
        ) from None
    if len(data) > MAX_TEXT:
        raise ToolError(f"The file would take {len(data):,} bytes, and the limit is {MAX_TEXT:,}.")
    with _folder_of(directory, path, make=True) as folder:
        write_atomically(folder, os.path.basename(path), Content(data, mode))


def _decode(data: bytes) -> _Source | None:
    """Text that encodes to the very same bytes, or None for binary data."""
    for encoding, mark in _encodings(data):
        with suppress(ValueError, LookupError):
            text = data[len(mark) :].decode(encoding)
            if "\0" not in text and mark + text.encode(encoding) == data:
                return _Source(text, encoding, mark)
    return None if b"\0" in data else _Source(data.decode(errors="surrogateescape"))


def _encodings(data: bytes) -> Iterator[tuple[str, bytes]]:
    """The encodings to try, the likeliest first, each with the file's byte order mark."""
    yield from ((each, mark) for each in _MARKS if data.startswith(mark := "\ufeff".encode(each)))
    if not data.isascii():
        yield "utf-8", b""
    if declared := _DECLARED.match(data[:500]):
        with suppress(LookupError):
            if not (name := codecs.lookup(declared[1].decode()).name).startswith("utf"):
                yield name, b""
    yield "utf-8", b""
    with suppress(ValueError):
        yield encoding_of(data), b""


def _hidden(text: str, secrets: Placeholders) -> str:
    return secrets.replace(text, lambda secret: MARK)


def _revealed(path: str, text: str, former: str, secrets: Placeholders) -> str:
    """The text with the file's own secrets in the place of the marks that the model was shown."""
    if (MARK in text or PLACEHOLDER.search(text)) and _hidden(former, secrets) != former:
        try:
            return with_secrets(EditContext(placeholders=secrets), path, text, former)
        except ToolError:
            raise ToolError(
                f'{MARK} stands for a secret that you were not shown, so nothing was written to "{path}". '
                "Use edit_file, and keep the secret out of both `old` and `new`."
            ) from None
    return text


def _mismatch(path: str, text: str, old: str, places: list[int]) -> str:
    if places:
        lines = ", ".join(map(str, dict.fromkeys(places)))
        return f'`old` matches more than once in "{path}", at line {lines}. Add nearby lines, so that it matches once.'
    if not (near := nearest_lines(text, old)):
        return f'`old` is not in "{path}", and nothing there is like it. Read the file, and copy the text from it.'
    return f'`old` is not in "{path}". Copy it exactly from the nearest text. {_excerpt(text, near)}'


def _excerpt(text: str, numbers: range) -> str:
    lines = with_lf(text).split("\n")[numbers.start : numbers.stop][:_SHOWN_LINES]
    shown = "\n".join(each if len(each) <= _SHOWN_CHARS else f"{each[:_SHOWN_CHARS]}..." for each in lines)
    return f"From line {numbers.start + 1}:\n{shown.encode(errors='replace').decode()}"
