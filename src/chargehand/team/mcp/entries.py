"""The `mcp` entry of `tools` in a team file."""

from typing import TYPE_CHECKING, Any

from chargehand.steps.packets import as_number, describe, read_flag
from chargehand.team.toolbelt import source_of
from chargehand.tools.mcp.source import Source
from chargehand.tools.mcp.toolset import FOR_ALL, FOR_ONE, checked_settings, mcp

if TYPE_CHECKING:
    from chargehand.team.entries import Entry

_KEYS = ("file", "servers", "tools", "exclude", "settings", "trust_hints", "start_timeout", "restarts", *FOR_ALL)


def read_mcp(entry: "Entry") -> Source:
    if entry.value is None:
        entry.refuse("mcp needs its config file. Write {mcp: FILE}.")
    keys = entry.keys("mcp", _KEYS, ["file"]) if isinstance(entry.value, dict) else []
    file, options = entry["file"] if keys else entry, {}
    path = file.path()
    with entry.blamed():
        choice = mcp(path)
    # One keyword at a time, so that a bad one is reported on its own line.
    for key in (key for key in keys if key != "file"):
        options[key] = _option(key, entry[key])
        with entry[key].blamed():
            choice = mcp(path, **options)
    with file.blamed():
        return source_of(choice, entry.document.where(entry.place))


def _option(key: str, entry: "Entry") -> Any:
    if key == "settings":
        if not isinstance(entry.value, dict):
            entry.refuse(f"settings must map tools to their settings, not {describe(entry.value)}.")
        return {pattern: _settings(entry[pattern]) for pattern in entry.value}
    if key == "trust_hints":
        with entry.blamed():
            return read_flag(key, entry.value)
    return as_number(entry.value) if key == "restarts" else entry.converted() if key in FOR_ALL else entry.value


def _settings(entry: "Entry") -> dict[str, Any]:
    given = {}
    for key in entry.keys(f'the settings of "{entry.key}"', FOR_ONE):
        given[key] = entry[key].code() if key == "fallback" else entry[key].converted()
        with entry[key].blamed():
            checked_settings(entry.key, {key: given[key]})
    return given
