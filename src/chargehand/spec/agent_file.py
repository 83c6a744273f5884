"""Turns a Claude sub-agent file into the keywords of a model worker."""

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
from chargehand.spec.data_file import read_config
from chargehand.spec.document import DocumentBuilder, ParseError
from chargehand.spec.entries import ValueInFolder
from chargehand.tools import files

_READ_TOOLS = {"read": "read_file", "glob": "list_files", "ls": "list_files", "grep": "search_files"}
_ASK_TOOL = "askuserquestion"
_COUNTERPARTS = {
    **dict.fromkeys(("write", "edit", "multiedit"), "write_file"),
    "webfetch": "fetch",
    "websearch": "web_search",
}
"""Claude's tools whose counterparts need a folder, hosts or a server that only the user can choose."""
_UNSUPPORTED = {key.lower(): key for key in ("hooks", "skills", "mcpServers", "permissionMode", "memory", "isolation")}
_KEYS = (
    *("name", "description", "tools", "tool", "allowedtools", "disallowedtools", "model", "maxturns"),
    *("color", "background", "effort", *_UNSUPPORTED),
)
_TOOL = re.compile(r"""[^\s,;()\[\]"']++(?: ?\([^()]*+\))?""")
MOST_BYTES = 1_000_000
_OPENING = re.compile(r"\s*+-{3,}+[^\S\n]*+\n")
_CLOSING = re.compile(r"^(?:-{3,}+|\.\.\.)[^\S\n]*+$", re.MULTILINE)
_KEY = re.compile(r"""["']?([A-Za-z][\w-]*+)["']?[^\S\n]*+:(?!//)(.*)""")
_BLOCK_MARK = re.compile(r"\A[>|][-+]?\d?[^\S\n]*\n")


class AgentFileWarning(UserWarning):
    """Something in a sub-agent file has no counterpart here."""


@dataclass(frozen=True)
class AgentFile:
    """What a worker keeps of its agent file."""

    path: Path
    folder: Path
    """The folder that the worker's tools read."""
    warnings: tuple[str, ...]

    def __fspath__(self) -> str:
        return str(self.path)


def read_agent_file(given: object, overridden: Collection[str]) -> tuple[AgentFile, dict[str, Any]]:
    """Reads the file as a worker's keywords. Those that are `overridden` are left out, with their warnings."""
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
        keywords |= _tool_keywords(front, folder, warnings)
    if "model" not in overridden and "tiers" not in overridden:
        keywords |= _model_keyword(front.get("model"), warnings)
    if front.get("maxturns") is not None and "max_turns" not in overridden:
        keywords["max_turns"] = count(f"{path}: maxTurns", as_number(front["maxturns"]))
    skills = [path.parent.parent / "skills" / name for name in _tool_names(front.get("skills"))]
    if "skills" in overridden or (skills and all(map(os.path.isdir, skills))):
        keywords["skills"], front["skills"] = skills, None
    if ignored := [name for key, name in _UNSUPPORTED.items() if front.get(key) not in (None, "default", [], {})]:
        warnings["others"] = f"sets {', '.join(ignored)}, which can't be carried over and will have no effect."
    messages = tuple(_printable(f"{path.name} {text}") for key, text in warnings.items() if key not in overridden)
    # A copy of a worker is given every keyword, though it may have had them from this file.
    file = given if isinstance(given, AgentFile) else AgentFile(path, folder, messages)
    return file, {key: value for key, value in keywords.items() if key not in overridden}


def warnings_of(worker: Any) -> list[str]:
    """What a worker's agent file sets that has no effect here. A team, or a worker with no such file, has nothing."""
    file = getattr(worker, "agent_file", None)
    return [f'worker "{worker.name}": {each}' for each in file.warnings] if file else []


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text[:2000])


def _tool_keywords(front: Mapping[str, Any], root: Path, warnings: dict[str, str]) -> dict[str, Any]:
    """The `tools` and `ask` keywords. A pattern, as in `Read(src/**)`, grants nothing and denies the whole tool."""
    listed = next((front[key] for key in ("tools", "allowedtools", "tool") if front.get(key) is not None), "*")
    names = _tool_names(listed)
    if "*" in names:
        names = list(_READ_TOOLS)
    denied = {name.partition("(")[0].strip().lower() for name in _tool_names(front.get("disallowedtools"))}
    names = [name for name in names if not denied & {name.lower(), "*"}]
    wanted = {name.lower() for name in names}
    if lacking := [name for name in names if name.lower() not in (*_READ_TOOLS, _ASK_TOOL)]:
        ours = dict.fromkeys(_COUNTERPARTS[name.lower()] for name in lacking if name.lower() in _COUNTERPARTS)
        such = f", such as {', '.join(ours)}" if ours else ""
        warnings["tools"] = (
            f"names tools that it is not given: {', '.join(lacking)}. Set `tools` to choose its own{such}."
        )
    granted = {ours for name, ours in _READ_TOOLS.items() if name in wanted}
    granted -= {ours for name, ours in _READ_TOOLS.items() if name in denied}
    if "read" in denied:
        granted.discard("search_files")  # A search shows files' contents too.
    folder = files(root)
    folder = replace(folder, tools=tuple(each for each in folder.tools if each.name in granted))
    return {"tools": [folder] if granted else [], "ask": _ASK_TOOL in wanted}


def _tool_names(value: object) -> list[str]:
    if isinstance(value, Mapping):
        value = [name for name, wanted in value.items() if wanted is True]
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value or "")
    return [name for name in dict.fromkeys(_TOOL.findall(text)) if name != "-"]


def _model_keyword(value: object, warnings: dict[str, str]) -> dict[str, Any]:
    """The `model` keyword. A provider is never guessed for `sonnet`: it would get documents that nobody sent it."""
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

    People write front matter like YAML without always keeping to it. A description may run over lines that look like
    keys, so only a key that is `known` ends a description.
    """
    text = _text_of(path)
    if not (opening := _OPENING.match(text)):
        return None, text.strip()
    if not (closing := _CLOSING.search(text, opening.end())):
        raise ConfigError(f"{path}: its front matter has no end. Put a line of --- after it.")
    if (escape := text.find("\x1b", 0, closing.start())) >= 0:
        # A colour code that was copied from a terminal would hide a key such as `disallowedTools`.
        number = text.count("\n", 0, escape) + 1
        raise ConfigError(f"{path}:{number}: there is a control character, U+001B. Remove it.")
    fields: list[tuple[str, list[str]]] = []
    for line in textwrap.dedent(text[opening.end() : closing.start()]).split("\n"):
        found = _KEY.fullmatch(line)
        if found and (_normalise_key(found[1]) in known or not fields or fields[-1][0] != "description"):
            fields.append((_normalise_key(found[1]), [found[2].strip()]))
        elif fields:
            fields[-1][1].append(line)
    front: dict[str, Any] = {}
    for key, lines in fields:
        if key in front:
            raise ConfigError(f'{path}: its front matter has "{key}" twice. Keep one.')
        front |= _parse_key(key, "\n".join(lines))
    return front, text[closing.end() :].strip()


def _parse_key(key: str, written: str) -> dict[str, Any]:
    """Parses one key of the front matter, so that a value which is not YAML spoils no other."""
    from chargehand.spec.yaml import parse_yaml

    with suppress(ParseError):
        builder = DocumentBuilder()
        parse_yaml(f"{key}: {written}\n", builder)
        values = {_normalise_key(name): value for name, value in builder.document(Path()).data.items()}
        if key != "description" or isinstance(values[key], str | None):
            return values
    text = _BLOCK_MARK.sub("", written).strip()
    return {key: text[1:-1] if len(text) > 1 and text[0] == text[-1] in "\"'" else text}


def _normalise_key(key: str) -> str:
    return re.sub("[-_]", "", key.lower())


def _text_of(path: Path) -> str:
    try:
        return read_config(path, MOST_BYTES)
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
