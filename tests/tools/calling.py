"""Calls a tool as a run would, and reads what a scripted worker was told."""

import json

from chargehand import ToolContext


def use(tool, /, *scope, small=False, folder=None, **arguments):
    """Each of `scope` is one packet's list, the outermost first."""
    context = ToolContext(scope=tuple(map(tuple, scope)), small=small, folder=folder and str(folder))
    return tool(**tool.bind(json.dumps(arguments), context))


def told(model):
    return [message.content for message in model.requests[-1].messages if message.role == "tool"]


def stored(tmp_path):
    return b"".join(path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file())
