"""Finds the skills in the folders that a worker's `skills` names, and reads their `SKILL.md` files."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from chargehand.agent.plans.parse import describe_value
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.spec.agent_file import read_markdown
from chargehand.spec.data_file import read_data
from chargehand.tools.skills.skill import SKILL_FILE, Skill
from chargehand.workspace.scope import describe_os_error, printable

MAX_FOLDERS = 20_000
_MAX_NAME, _MAX_DESCRIPTION, _MAX_RULES = 100, 1500, 1000
_SKIPPED = (".git", ".chargehand", ".venv", "node_modules", "__pycache__", "__MACOSX")
_ALLOWED = ("allowedtools", "allowedtool", "allowtools")
_DISALLOWED = ("disallowedtools", "deniedtools", "blockedtools", "forbiddentools")
_CLAUDE_TOOL = re.compile(r"\b(?:Read|Write|Edit|Bash|Grep|Glob|WebFetch|WebSearch)\b|\bmcp__")
_BLOCKING_HOOK = re.compile(r"PreToolUse|PermissionRequest|UserPromptSubmit|Stop\b", re.IGNORECASE)
_READ_ONLY_AGENTS = ("explore", "plan")
_KEYS = (
    *("name", "description", "license", "compatibility", "metadata", *_ALLOWED, *_DISALLOWED, "whentouse"),
    *("disablemodelinvocation", "userinvocable", "argumenthint", "arguments", "model", "effort", "context", "agent"),
    *("hooks", "paths", "shell", "version", "author", "tags", "category", "homepage", "dependencies", "tools"),
)
_RULE_NAME = re.compile(r"""[^\s,;()\[\]{}"'`#]++(?: ?(?=\())?|#[^\n]*+|\)|\(""")
_LOST_KEY = re.compile(r"^[^\S\n]*+((?:dis)?allowed[-_ ]?tools)[^\S\n]*+[:=\uff1a]", re.IGNORECASE | re.MULTILINE)


def read_skills(key: str, value: object) -> tuple[Skill, ...]:
    """Validates the `skills` keyword. Of two skills with one name, that of the earlier entry is taken."""
    skills: dict[str, Skill] = {}
    for entry in value if isinstance(value, list | tuple) else [value]:
        if isinstance(entry, Skill):
            found = [entry]
        elif isinstance(entry, str | os.PathLike) and str(entry).strip() and "\0" not in str(entry):
            found = _skills_in(Path(entry).expanduser().absolute())
        else:
            raise ConfigError(f"{key} must be a folder or a list of folders, not {describe_value(entry)}.")
        for skill in found:
            skills.setdefault(skill.name.casefold(), skill)
    return tuple(skills.values())


def _skills_in(path: Path) -> list[Skill]:
    if not os.path.exists(path):
        near = [each.name for each in path.parent.iterdir() if each.is_dir()] if os.path.isdir(path.parent) else []
        raise ConfigError(f"{path}: there is no such folder. {suggest(path.name, near) if near else ''}".rstrip())
    if not path.is_dir() and path.name.lower() != SKILL_FILE:
        raise ConfigError(f"{path}: this is a file. Name a folder that has a SKILL.md, and unpack an archive first.")
    skills: dict[str, Skill] = {}
    for file, plugin in _skill_files(path) if path.is_dir() else [(path, None)]:
        skill = _read_skill(file, plugin)
        first = skills.setdefault(skill.name.casefold(), skill)
        # A project may keep the same skill for several programs, as in .claude/skills and .agents/skills.
        if repr(first) != repr(skill):
            raise ConfigError(
                f'{file}: the skill in {first.folder} is also named "{skill.name}". Rename one, or list the folders '
                "that you want."
            )
    if not skills:
        raise ConfigError(f"{path}: there is no SKILL.md in it or in the folders below it. Each skill needs one.")
    return list(skills.values())


def _skill_files(root: Path) -> Iterator[tuple[Path, Path | None]]:
    """Each SKILL.md, and the plugin under `root` that it is part of.

    Installers link skills into place, so links are followed. What lies inside a skill is its own.
    """

    def refuse(error: OSError) -> None:
        raise ConfigError(f"{error.filename}: it can't be listed: {describe_os_error(error)}.")

    seen, plugins = set[str](), list[Path]()
    for parent, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        known = (real := os.path.realpath(parent)) in seen
        seen.add(real)
        if len(seen) > MAX_FOLDERS:
            raise ConfigError(f"{root}: it has over {MAX_FOLDERS:,} folders. Name the one that holds the skills.")
        own = sorted(each for each in names if each.lower() == SKILL_FILE)
        folders[:] = [] if known or own else sorted(each for each in folders if each not in _SKIPPED)
        if own and not known:
            if (plugin := next((each for each in plugins if Path(parent).is_relative_to(each)), None)) is None:
                yield Path(parent, own[0]), None
            elif Path(parent).is_relative_to(plugin / "skills"):  # Its other folders often have translations.
                yield Path(parent, own[0]), plugin.resolve() if Path(real).is_relative_to(plugin.resolve()) else None
        elif "skills" in folders and os.path.isfile(Path(parent, ".claude-plugin", "plugin.json")):
            plugins.insert(0, Path(parent))
            folders.sort(key=lambda name: name != "skills")  # Before any link to it.


def _read_skill(file: Path, plugin: Path | None) -> Skill:
    """The specification's limits on names are not enforced, since many skills in use break them."""
    if os.path.exists(file) and not file.is_file():
        raise ConfigError(f"{file}: it is not a regular file.")
    front, body = read_markdown(file, _KEYS)
    # A line that is not a key ends up in the value before it.
    texts = [body[:2000]] if front is None else [each for each in front.values() if isinstance(each, str)]
    if lost := _LOST_KEY.search("\n".join(texts)):
        # The skill would otherwise run with none of the limits that its author gave it.
        raise ConfigError(f"{file}: {lost[1]} must begin a line of the front matter, between two lines of ---.")
    front = front or {}
    metadata = front["metadata"] if isinstance(front.get("metadata"), Mapping) else {}
    front = {re.sub("[-_ ]", "", str(key).lower()): value for key, value in {**metadata, **front}.items()}
    paragraphs = (each for each in body.split("\n\n") if not each.startswith("#"))
    description = " ".join(filter(None, map(_text, (front.get("description"), front.get("whentouse")))))
    if not (description := description or _text(next(paragraphs, body))):
        raise ConfigError(f"{file}: it has no description and no instructions. Say what the skill is for.")
    allowed = [front[key] for key in _ALLOWED if front.get(key) is not None]
    # Some authors write `tools` as in a sub-agent file. Others list the programs that the skill works in.
    allowed += [front["tools"]] if not allowed and _CLAUDE_TOOL.search(_written(front.get("tools"))) else []
    agent = _text(front.get("agent")) if _text(front.get("context")).lower() == "fork" else ""
    disallowed = [*map(front.get, _DISALLOWED), "Write Edit" if agent.lower() in _READ_ONLY_AGENTS else ""]
    paths = f" Use it only for these files: {_text(_written(front['paths']))}" if front.get("paths") else ""
    warning, withheld = _unsupported(front.get("hooks"), agent)
    return Skill(
        name=(_text(front.get("name")) or printable(file.parent.name))[:_MAX_NAME],
        description=description[:_MAX_DESCRIPTION] + paths[:_MAX_DESCRIPTION],
        instructions=body,
        allowed_tools=_rules(file, allowed) if allowed else None,
        disallowed_tools=_rules(file, disallowed),
        on_request=_is_on_request(file, front),
        takes_arguments=bool(front.get("arguments") or front.get("argumenthint")),
        warning=warning,
        withheld=withheld,
        folder=file.parent.resolve(),
        plugin=plugin,
    )


def _is_on_request(file: Path, front: Mapping[str, object]) -> bool:
    """Claude has the setting in the front matter, and Codex in a file beside it."""
    if _text(front.get("disablemodelinvocation")).lower() in ("true", "yes", "on", "1"):
        return True
    settings = file.parent / "agents" / "openai.yaml"
    match read_data(settings) if settings.is_file() else None:
        case {"policy": {"allow_implicit_invocation": allowed}}:
            return _text(allowed).lower() in ("false", "no", "off", "0")
    return False


def _unsupported(hooks: object, agent: str) -> tuple[str, bool]:
    """The warning for settings that have no effect here, and whether its author counts on them to limit the skill."""
    if found := _BLOCKING_HOOK.search(_written(hooks)):
        limit, key = f"has a {found[0]} hook, and hooks are not run", "hooks"
    elif agent.lower() not in ("", "general-purpose", *_READ_ONLY_AGENTS):
        limit, key = f'is meant to run with the tools of the sub-agent "{agent[:_MAX_NAME]}"', "agent"
    else:
        return ("has hooks, which are not run." if hooks else ""), False
    return f"can't be used: it {limit}. To use it without that limit, remove `{key}` from its SKILL.md.", True


def _text(value: object) -> str:
    return printable(" ".join(str("" if value is None else value).split()))


def _rules(file: Path, value: object) -> tuple[str, ...]:
    """Splits a list of tools at spaces and commas, other than those in a pattern's brackets."""
    text, rules, at = _written(value), list[str](), 0
    while found := _RULE_NAME.search(text, at):
        name, at = found[0].strip(), found.end()
        if name in "()" or len(rules) > _MAX_RULES:
            raise ConfigError(f"{file}: its list of tools can't be read. Write it as in: Read Bash(git diff:*)")
        if name.startswith("#") or name == "-":
            continue
        if text.startswith("(", at):
            start, depth = at, 0
            for bracket in re.compile(r"[()]").finditer(text, at):
                depth += 1 if bracket[0] == "(" else -1
                if not depth:
                    at = bracket.end()
                    break
            else:
                raise ConfigError(f'{file}: in its list of tools, the bracket after "{name[:80]}" is never closed.')
            name += text[start:at]
        rules.append(_text(name).replace(": *)", ":*)"))
    return tuple(dict.fromkeys(rules))


def _written(value: object) -> str:
    """The value as one text. YAML takes `Bash(git: *)` for a mapping, and splits a pattern at its commas."""
    if isinstance(value, Mapping):
        pairs = ((key, each) for key, each in value.items() if each is not False)
        return "\n".join(str(key) if each in (True, None) else f"{key}:{_written(each)}" for key, each in pairs)
    return "\n".join(map(_written, value)) if isinstance(value, list) else "" if value is None else str(value)
