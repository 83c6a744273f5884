"""Turns a Claude sub-agent file into the keywords of a model worker.

Reads a Markdown file's front matter, which people write like YAML without always keeping to it.
"""

import os
import re
import textwrap
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from chargehand.agent.plans.parse import as_number, describe_value
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import count
from chargehand.models import resolve
from chargehand.spec.data_file import read_utf8
from chargehand.spec.document import DocumentBuilder, ParseError
from chargehand.spec.entries import ValueInFolder
from chargehand.tools import files

_READING = {"read": "read_file", "glob": "list_files", "ls": "list_files", "grep": "search_files"}
_ASKING = "askuserquestion"
_COUNTERPARTS = {
    **dict.fromkeys(("write", "edit", "multiedit"), "write_file"),
    "webfetch": "fetch",
    "websearch": "web_search",
}
"""These need a folder, hosts or a server that only the user can choose."""
_UNSUPPORTED = {key.lower(): key for key in ("hooks", "skills", "mcpServers", "permissionMode", "memory", "isolation")}
_KEYS = (
    *("name", "description", "tools", "tool", "allowedtools", "disallowedtools", "model", "maxturns"),
    *("color", "background", "effort", *_UNSUPPORTED),
)
_TOOL = re.compile(r"""[^\s,;()\[\]"']++(?: ?\([^()]*+\))?""")
MOST_BYTES = 1_000_000
_OPENING = re.compile(r"\s*+(?:<!--.*?-->\s*+)?+-{3,}+[^\S\n]*+\n", re.DOTALL)
_CLOSING = re.compile(r"^(?:-{3,}+|\.\.\.)[^\S\n]*+$", re.MULTILINE)
_KEY = re.compile(r"""["']?([A-Za-z][\w-]*+)["']?[^\S\n]*+:(?!//)(.*)""")
_COLOUR = re.compile(r"\x1b\[[0-9;]*+m")
"""Left in text that was copied from a terminal, it would hide the key after it."""
_BLOCK_MARK = re.compile(r"\A[>|][-+]?\d?[^\S\n]*\n")


class AgentFileWarning(UserWarning):
    """Something in a sub-agent file has no counterpart here."""


@dataclass(frozen=True)
class AgentFile:
    """What a worker keeps of its file."""

    path: Path
    folder: Path
    """The one that its tools read."""
    warnings: tuple[str, ...]

    def __fspath__(self) -> str:
        return str(self.path)


def read_agent_file(given: object, overridden: Collection[str]) -> tuple[AgentFile, dict[str, Any]]:
    """The keywords leave out those that are `overridden`, and so do the warnings."""
    placed = given if isinstance(given, ValueInFolder) else ValueInFolder(given, getattr(given, "folder", None))
    if not isinstance(placed.value, str | os.PathLike) or not str(placed.value).strip():
        raise ConfigError(f"agent_file must be a path, not {describe_value(placed.value)}.")
    path, folder = Path(placed.value).expanduser().absolute(), placed.folder or Path.cwd()
    front, body = read_markdown(path, _KEYS)
    warnings: dict[str, str] = {}
    if front is None:
        front, warnings["description"] = {"tools": []}, "has no front matter, so it gives no description and no tools."
    description = " ".join(str(front.get("description") or "").replace("\\n", " ").split())
    if not (body or description):
        raise ConfigError(f"{path}: it has no description and no prompt. Write the prompt after the front matter.")
    keywords: dict[str, Any] = {"description": description, "instructions": body}
    if "tools" not in overridden:
        keywords |= _tools(front, folder, warnings)
    if "model" not in overridden and "tiers" not in overridden:
        keywords |= _model(front.get("model"), warnings)
    if front.get("maxturns") is not None and "max_turns" not in overridden:
        keywords["max_turns"] = count(f"{path}: maxTurns", as_number(front["maxturns"]))
    if ignored := [name for key, name in _UNSUPPORTED.items() if front.get(key) not in (None, "default", [], {})]:
        warnings["others"] = f"sets {', '.join(ignored)}, which can't be carried over and will have no effect."
    told = tuple(_printable(f"{path.name} {text}") for key, text in warnings.items() if key not in overridden)
    # A copy of a worker is given every keyword, though it may have had them from this file.
    kept = given if isinstance(given, AgentFile) else AgentFile(path, folder, told)
    return kept, {key: value for key, value in keywords.items() if key not in overridden}


def warnings_of(worker: Any) -> list[str]:
    kept = getattr(worker, "agent_file", None)
    return [f'worker "{worker.name}": {each}' for each in kept.warnings] if kept else []


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text[:2000])


def _tools(front: Mapping[str, Any], root: Path, warnings: dict[str, str]) -> dict[str, Any]:
    """A tool with a pattern, as in `Read(src/**)`, is not granted, and one that is denied so is denied whole."""
    listed = next((front[key] for key in ("tools", "allowedtools", "tool") if front.get(key) is not None), "*")
    names = _names(listed)
    if "*" in names or [name.lower() for name in names] in (["all"], ["all", "tools"], ["inherit"]):
        names = list(_READING)
    denied = {name.partition("(")[0].strip().lower() for name in _names(front.get("disallowedtools"))}
    names = [name for name in names if not denied & {name.lower(), "*"}]
    wanted = {name.lower() for name in names}
    if lacking := [name for name in names if name.lower() not in (*_READING, _ASKING)]:
        ours = dict.fromkeys(_COUNTERPARTS[name.lower()] for name in lacking if name.lower() in _COUNTERPARTS)
        such = f", such as {', '.join(ours)}" if ours else ""
        warnings["tools"] = (
            f"names tools that it is not given: {', '.join(lacking)}. Set `tools` to choose its own{such}."
        )
    granted = {ours for name, ours in _READING.items() if name in wanted}
    granted -= {ours for name, ours in _READING.items() if name in denied}
    if "read" in denied:
        granted.discard("search_files")  # It shows what files hold, too.
    folder = files(root)
    folder = replace(folder, tools=tuple(each for each in folder.tools if each.name in granted))
    return {"tools": [folder] if granted else [], "ask": _ASKING in wanted}


def _names(value: object) -> list[str]:
    if isinstance(value, Mapping):
        value = [name for name, wanted in value.items() if wanted is True]
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value or "")
    return [name for name in dict.fromkeys(_TOOL.findall(text)) if name != "-"]


def _model(value: object, warnings: dict[str, str]) -> dict[str, Any]:
    """A name such as `sonnet` is not guessed at, since that would send documents to a provider that nobody chose."""
    name = str(value or "inherit").strip()
    if ":" in name:
        with suppress(ConfigError):
            resolve(name)
            return {"model": name}
    if name.lower() != "inherit":
        example = f"anthropic:{name[:80] if name.startswith('claude-') else 'MODEL'}"
        warnings["model"] = (
            f'names the model "{name[:80]}" with no provider, so the team\'s is used. Set `model`, as in {example}.'
        )
    return {}


def read_markdown(path: Path, known: Collection[str]) -> tuple[dict[str, Any] | None, str]:
    """The front matter, if there is any, and the body. Keys come in lower case, with no - or _.

    A description may run over lines that look like keys, so only one that is `known` ends it.
    """
    text = _text_of(path)
    if not (opening := _OPENING.match(text)):
        return None, text.strip()
    if not (closing := _CLOSING.search(text, opening.end())):
        raise ConfigError(f"{path}: its front matter has no end. Put a line of --- after it.")
    fields: list[tuple[str, list[str]]] = []
    for line in textwrap.dedent(text[opening.end() : closing.start()]).split("\n"):
        found = _KEY.fullmatch(line)
        if found and (_folded(found[1]) in known or not fields or fields[-1][0] != "description"):
            fields.append((_folded(found[1]), [found[2].strip()]))
        elif fields:
            fields[-1][1].append(line)
    front: dict[str, Any] = {}
    for key, lines in fields:
        if key in front:
            raise ConfigError(f'{path}: its front matter has "{key}" twice. Keep one.')
        front |= _values(key, "\n".join(lines))
    return front, text[closing.end() :].strip()


def _values(key: str, written: str) -> dict[str, Any]:
    """Each key is read on its own, so that one which is not YAML spoils no other."""
    from chargehand.spec.yaml import parse_yaml

    with suppress(ParseError):
        builder = DocumentBuilder()
        parse_yaml(f"{key}: {written}\n", builder)
        values = {_folded(name): value for name, value in builder.document(Path()).data.items()}
        if key != "description" or isinstance(values[key], str | None):
            return values
    text = _BLOCK_MARK.sub("", written).strip()
    return {key: text[1:-1] if len(text) > 1 and text[0] == text[-1] in "\"'" else text}


def _folded(key: str) -> str:
    return re.sub("[-_]", "", key.lower())


def _text_of(path: Path) -> str:
    try:
        return _COLOUR.sub("", read_utf8(path, MOST_BYTES))
    except ParseError as error:
        raise ConfigError(f"{path}:{error.line}: {error}") from None
    except FileNotFoundError:
        near = (
            [name for name in os.listdir(path.parent) if name.lower().endswith(".md")] if path.parent.is_dir() else []
        )
        raise ConfigError(
            f"{path}: there is no such file. {suggest(path.name, near) if near else ''}".rstrip()
        ) from None
    except IsADirectoryError:
        raise ConfigError(f"{path}: this is a folder. Name one Markdown file in it.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path}: it can't be read: {getattr(error, 'strerror', error)}.") from None
