"""Whatever a user can type or read back is named where they would look for it."""

import argparse
import inspect
import re
import tomllib
from importlib import import_module
from typing import get_args

import pytest

from chargehand import Memory, Packet, Result, Runs, Supervisor, Task, ToolContext, Update, Worker, routing, tools
from chargehand.cli.main import build_parser
from chargehand.contracts.errors import FailureKind
from chargehand.contracts.results import Conflict, Coverage, Metrics, TaskResult, Waiting
from chargehand.judging import evaluate
from chargehand.models import ModelProfile, resolve
from chargehand.team.supervisor import Options
from chargehand.testing import Faults
from tests.docs.pages import PAGES, ROOT, code_words

HOMES = {
    "reference/api.md": (Supervisor, Worker, Task, tools.Tool, ToolContext, Options, Result, TaskResult, Update, Runs),
    "guides/plans.md": (Packet,),
    "guides/human-in-the-loop.md": (Waiting,),
    "guides/evidence.md": (Coverage, Conflict),
    "guides/observability.md": (Metrics,),
    "guides/context-and-memory.md": (Memory,),
    "guides/models.md": (resolve, ModelProfile),
    "guides/tools.md": (tools.fetch, tools.git, tools.python, tools.web_search, tools.write_file),
    "guides/code.md": (tools.workspace,),
    "guides/toolsmith.md": (tools.toolsmith,),
    "guides/browser.md": (tools.browser,),
    "guides/mcp.md": (tools.mcp,),
    "guides/routing.md": (routing.affinity, routing.classifier, routing.rule, routing.track_record),
    "guides/retries-and-timeouts.md": (Faults,),
    "guides/evaluation.md": (evaluate,),
}
CLI = "docs/reference/cli.md"
[COMMANDS] = [each.choices for each in build_parser(None)._actions if isinstance(each, argparse._SubParsersAction)]


def keywords_of(thing):
    if thing is Options:
        return set(Options.__annotations__)
    parameters = inspect.signature(thing).parameters.values()
    names = {each.name for each in parameters if each.kind is not each.VAR_KEYWORD}
    if thing in (Task, Result, Runs, Memory):
        names |= {name for name in dir(thing) if not name.startswith("_")}
    return names


@pytest.mark.parametrize("page", HOMES)
def test_a_page_has_every_keyword_and_member(page):
    words = code_words(f"docs/{page}")
    assert not {f"{thing.__name__}.{name}" for thing in HOMES[page] for name in keywords_of(thing) - words}


def test_every_flag_is_on_the_commands_page_or_one_that_its_row_links_to():
    missing = []
    for name, parser in COMMANDS.items():
        rows = re.findall(rf"^\| `{name}\b.*", PAGES[CLI], re.MULTILINE)
        assert rows, f"{CLI} has no row for {name}"
        words = code_words(CLI, *(f"docs/{page}" for page in re.findall(r"\(\.\./([\w/-]+\.md)", "".join(rows))))
        flags = {flag for action in parser._actions for flag in action.option_strings if flag.startswith("--")}
        missing += [f"{name} {flag}" for flag in sorted(flags - words)]
    assert not missing


def test_every_public_name_is_in_the_manual():
    modules = ("", ".tools", ".models", ".routing", ".testing", ".judging")
    names = {name for module in modules for name in import_module(f"chargehand{module}").__all__}
    assert not names - code_words(*PAGES)


def test_every_kind_of_failure_is_in_the_reference():
    section = PAGES["docs/reference/semantics.md"].split("\n## Failure kinds")[1].split("\n## ")[0]
    only_on_spans = {"refused", "send_back", "block"}
    assert not set(get_args(FailureKind)) - only_on_spans - set(re.findall(r"`(\w+)`", section))


def test_every_variable_is_on_the_commands_page():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("src/**/*.py"))
    internal = {"CHARGEHAND_POOL_WORKER", "CHARGEHAND_MIRROR"}
    assert not set(re.findall(r'"(CHARGEHAND_[A-Z_]+)"', source)) - internal - code_words(CLI)


def test_the_extras_that_are_named_are_those_that_exist():
    extras = set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"])
    assert set(re.findall(r"^\| `(\w+)` \|", PAGES["docs/start/tutorial.md"], re.MULTILINE)) == extras
    named = re.findall(r'(?:"\.\[|--extra )([\w,]+)', "".join(PAGES.values()))
    assert {each for names in named for each in names.split(",")} <= extras
