"""The made tools that await a person's approval, and the actions that approve or delete one."""

from typing import Any

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.plans import digest
from chargehand.store import Store
from chargehand.store.tool_library import LibraryStore, LibraryTool
from chargehand.team.tool_library import ToolLibrary

MOST_TOOLS = 10
"""The most tools that are shown at a time. The next ones appear as these are decided."""
_FIELDS = ("team", "user", "name", "version", "description", "code", "tests", "calls", "run", "at")


def pending_tools(store: Store) -> dict[str, Any]:
    """The code is never cut, since a person vouches for all of it."""
    if not store.exists:
        return {"tools": [], "tool_count": 0}
    library = LibraryStore(store.database)
    tools = [_card(library, tool) for tool in library.pending(MOST_TOOLS)]
    return {"tools": tools, "tool_count": library.count_pending()}


def decide_tool(store: Store, shown: str | None, *, approved: bool) -> dict[str, Any]:
    """Approves or deletes the version that a page showed with the digest `shown`."""
    pending = LibraryStore(store.database).pending(MOST_TOOLS) if store.exists else ()
    if (tool := next((each for each in pending if _digest(each) == shown), None)) is None:
        raise ConfigError("That tool no longer awaits approval as it was shown, so nothing was changed.")
    library = ToolLibrary(store.location)
    decide = library.approve if approved else library.delete
    decide(tool.name, team=tool.team, user=tool.user or "", version=tool.version)
    if approved:
        text = f'Runs of the team "{tool.team}" now get it. What it returns still counts as untrusted.'
        return {"state": "done", "done": f"Approved version {tool.version}.", "text": text}
    return {"state": "done", "done": f"Deleted version {tool.version}.", "text": "Its run's journal keeps the code."}


def _card(library: LibraryStore, tool: LibraryTool) -> dict[str, Any]:
    replaced = next((each.version for each in library.current(tool.team, tool.user or "", tool.name)), None)
    return {name: getattr(tool, name) for name in _FIELDS} | {"digest": _digest(tool), "replaces": replaced}


def _digest(tool: LibraryTool) -> str:
    """A deleted version's number is used again, so the number alone doesn't say what a person has read."""
    return digest(*(repr(getattr(tool, name)) for name in _FIELDS))
