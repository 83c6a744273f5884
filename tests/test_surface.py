"""Holds the public surface: the names, keywords and flags that the manual shows. Anything else may change.

Lines may be added to the snapshot, with `python -m tests.test_surface`. A released line never changes or goes.
"""

import argparse
import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

from chargehand import Result, Task, ToolContext, Update, Verdict
from chargehand.cli.main import build_parser
from chargehand.contracts.errors import Failure
from chargehand.contracts.messages import Passage
from chargehand.contracts.results import Conflict, Coverage, Metrics, TaskResult, Waiting
from chargehand.judging import Evaluation
from chargehand.store import RunInfo
from chargehand.store.memory import Remembered
from chargehand.team.supervisor import Options
from tests.docs.pages import PAGES, code_words

SNAPSHOT = Path(__file__).with_name("surface.txt")
MANUAL = [name for name in PAGES if name.startswith(("README", "docs/start/", "docs/guides/", "docs/reference/"))]
SHOWN = code_words(*MANUAL)
MODULES = (
    "chargehand",
    "chargehand.tools",
    "chargehand.models",
    "chargehand.routing",
    "chargehand.testing",
    "chargehand.judging",
)
RECEIVED = (Evaluation, Result, Task, ToolContext, Update, Verdict)
"""Exported classes whose constructors users don't call, so that the order of their fields is not held."""
RETURNED = (Conflict, Coverage, Failure, Metrics, Passage, Remembered, RunInfo, TaskResult, Waiting)
"""Classes that are not exported, but whose fields users read."""
HOMONYMS = {"chargehand.Worker.folder", "chargehand.Verdict.action", "chargehand.Verdict.value"}
"""Internal members that share their name with something else in the manual."""


def parameters(name, function):
    """A positional parameter is held even if the manual doesn't name it, but then only by its position."""
    taken = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, each in enumerate(taken):
        plain = isinstance(each.default, str | int | float | tuple | None)
        default = "" if each.default is each.empty else f", default {each.default!r}" if plain else ", optional"
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{name}({'*' if each.kind is each.VAR_POSITIONAL else '**'})"
        elif each.name in SHOWN:
            where = "keyword" if each.kind is each.KEYWORD_ONLY else f"place {place}"
            yield f"{name}({each.name}): {where}{default}"
        elif each.kind is not each.KEYWORD_ONLY and (place == 0 or each.default is each.empty):
            yield f"{name}(_): place {place}{default}"


def fields(name, kind):
    declared = {*inspect.signature(kind).parameters, *dir(kind)}
    return (f"{name}.{field}" for field in declared & SHOWN if not field.startswith("_"))


def members(name, thing):
    yield name
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        yield from parameters(name, thing)
    if not inspect.isclass(thing) or issubclass(thing, Exception):
        return
    if thing in RECEIVED:
        yield from fields(name, thing)
    elif not getattr(thing, "_is_protocol", False):
        yield from parameters(name, thing)
    for attribute, member in inspect.getmembers(thing):
        code = inspect.isfunction(member) or inspect.ismethod(member) or isinstance(member, property)
        if code and attribute in SHOWN and not attribute.startswith("_"):
            yield from members(f"{name}.{attribute}", member)


def flags():
    [commands] = [each for each in build_parser(None)._actions if isinstance(each, argparse._SubParsersAction)]
    for command, parser in commands.choices.items():
        for action in parser._actions:
            shown = SHOWN.intersection(action.option_strings) if action.option_strings else [action.dest.upper()]
            yield from (f"chargehand {command} {flag}" for flag in shown)


def surface():
    lines = set(flags())
    for module in map(import_module, MODULES):
        for name in SHOWN.intersection(module.__all__):
            lines.update(members(f"{module.__name__}.{name}", getattr(module, name)))
    for kind in RETURNED:
        lines.update(fields(kind.__name__, kind))
    lines.update(f"run option {name}" for name in SHOWN.intersection(Options.__annotations__))
    for reference in re.findall(r"chargehand\.[\w.]+:\w+", "".join(PAGES[name] for name in MANUAL)):
        assert pkgutil.resolve_name(reference)
        lines.add(reference)
    return sorted(lines - HOMONYMS)


def test_the_public_surface_is_the_snapshot():
    assert surface() == SNAPSHOT.read_text().splitlines()


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in surface()))
