"""Holds the public surface. Lines may be added to the snapshot; a released one never changes or goes."""

import argparse
import inspect
from importlib import import_module
from pathlib import Path

from chargehand.cli.main import build_parser
from chargehand.contracts.errors import Failure
from chargehand.contracts.messages import Passage
from chargehand.contracts.results import Conflict, Coverage, TaskResult, Waiting
from chargehand.store import RunInfo
from chargehand.store.memory import Remembered
from chargehand.team.supervisor import Options

SNAPSHOT = Path(__file__).with_name("surface.txt")
MODULES = (
    "chargehand",
    "chargehand.tools",
    "chargehand.models",
    "chargehand.routing",
    "chargehand.testing",
    "chargehand.judging",
)
HANDED_BACK = (Conflict, Coverage, Failure, Passage, Remembered, RunInfo, TaskResult, Waiting)


def parameters(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name != "self":
            where = "keyword" if each.kind is each.KEYWORD_ONLY else f"place {place}"
            plain = isinstance(each.default, str | int | float | tuple | None)
            default = "" if each.default is each.empty else f", default {each.default!r}" if plain else ", optional"
            yield f"{name}({each.name}): {where}{default}"


def members(name, thing):
    yield name
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        yield from parameters(name, thing)
    if not inspect.isclass(thing) or issubclass(thing, Exception):
        return
    if not getattr(thing, "_is_protocol", False):
        yield from parameters(name, thing)
    for attribute, member in inspect.getmembers(thing):
        code = inspect.isfunction(member) or inspect.ismethod(member) or isinstance(member, property)
        if code and not attribute.startswith("_"):
            yield from members(f"{name}.{attribute}", member)


def surface():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    for kind in HANDED_BACK:
        yield from (f"{kind.__name__}.{field}" for field in kind.__struct_fields__)
    yield from (f"run option {name}" for name in Options.__annotations__)
    [commands] = [each for each in build_parser(None)._actions if isinstance(each, argparse._SubParsersAction)]
    for command, parser in commands.choices.items():
        for action in parser._actions:
            yield from (f"chargehand {command} {flag}" for flag in action.option_strings or [action.dest.upper()])


def test_the_public_surface_is_the_snapshot():
    assert sorted(set(surface())) == SNAPSHOT.read_text().splitlines()


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(set(surface()))))
