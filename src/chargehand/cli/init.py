"""The subcommands that give a new team its start: `init` and `schema`.

The subcommands for writing a team, which keep no run: `check` and `plan`.
"""

import json
import os
import shlex
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from warnings import catch_warnings

from chargehand.agent.context import CompiledWorker
from chargehand.cli import starters
from chargehand.cli.driver import options_of, view_of, with_download_prompt
from chargehand.cli.flags import STARTERS, WORDS
from chargehand.cli.live.progress import RunProgress
from chargehand.cli.output import Streams
from chargehand.contracts.errors import ChargehandError, ConfigError, suggest
from chargehand.contracts.plans import Plan
from chargehand.contracts.policies import ROOT, Policy
from chargehand.spec.agent_file import AgentFileWarning, warnings_of
from chargehand.spec.compile import TeamCompiler
from chargehand.spec.data_file import dump_plan
from chargehand.spec.inheritance import ModelResolver
from chargehand.spec.sources import find_adapter_function
from chargehand.spec.team import run_budget, wide_team_warnings
from chargehand.team.json_schema import SCHEMAS
from chargehand.team.loader import load_team
from chargehand.team.supervisor import Options
from chargehand.text.format import pluralize
from chargehand.text.terminal import one_line
from chargehand.trace.result import untrusted_notices
from chargehand.trace.unmetered import cap_notices

_KINDS = (".yaml", ".py", ".md", ".json")
STAND_IN = "ollama:unnamed"
"""Needs no key and no extra, and is never called. It lets `check` get past a team that names no model."""


def init(args: Namespace, streams: Streams) -> int:
    name, folder = _chosen(args.name, args.folder)
    contents = _contents(name)
    if taken := [str(folder / path) for path in contents if os.path.lexists(folder / path)]:
        raise ConfigError(f"Nothing was written, so as to keep {', '.join(taken)}. Name another folder.")
    try:
        for path, text in contents.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with (folder / path).open("x", encoding="utf-8") as file:
                file.write(text)
            streams.print(str(folder / path))
    except OSError as error:
        raise ConfigError(f"Can't write to {folder}: {error.strerror}.") from None
    plan = ["--plan", str(folder / "plan.yaml")] if "plan.yaml" in contents else []
    streams.print_stderr(
        f"Next: {shlex.join(['chargehand', 'run', str(folder / 'team.yaml'), *STARTERS[name], *plan])}"
    )
    return 0


def schema(args: Namespace, streams: Streams) -> int:
    streams.print_json(SCHEMAS[args.kind])
    return 0


def _chosen(name: str | None, folder: str | None) -> tuple[str, Path]:
    if name is None:
        return WORDS, Path()
    if name.lower() in STARTERS:
        return name.lower(), Path(folder or name)
    if folder is not None:
        raise ConfigError(f'There is no example "{name}". {suggest(name, STARTERS)}')
    return WORDS, Path(name)


def _contents(name: str) -> dict[str, str]:
    """Its files, and the schemas that an editor finds by their first lines."""
    home = Path(starters.__file__).with_name(name)
    paths = (path for path in sorted(home.rglob("*")) if path.suffix in _KINDS)
    contents = {str(path.relative_to(home)): path.read_text("utf-8") for path in paths}
    for kind, whole in SCHEMAS.items():
        if f"{kind}.yaml" in contents:
            contents[f"{kind}.yaml"] = f"# yaml-language-server: $schema={kind}.schema.json\n{contents[f'{kind}.yaml']}"
            contents[f"{kind}.schema.json"] = json.dumps(whole, indent=1) + "\n"
    return contents


def check(args: Namespace, streams: Streams) -> int:
    with catch_warnings(action="ignore", category=AgentFileWarning):  # They are told with the others, below.
        team = load_team(args.team)
    layout, resolver, note = TeamCompiler(team, args.files, args.plan), ModelResolver(args.model), None
    try:
        _, policy = layout.compile_team(resolver, None)
    except ConfigError as error:
        # Whatever is wrong apart from the lack of a model is raised again here.
        _, policy = layout.compile_team(ModelResolver(args.model, resolver.default or STAND_IN), None)
        note = f"note: {error}"
    else:
        run_budget(policy, team.budget)
    streams.print(f"{team.name}{_models(ROOT, policy)}", *_members(layout.members[ROOT], policy, "  "))
    if ROOT in layout.plans:
        streams.print(f"plan: {pluralize(len(layout.plans[ROOT]), 'task')}")
    unmapped = [warning for each in layout.definitions.values() for warning in warnings_of(each)]
    warnings = [
        f"warning: {warning}" for warning in (*unmapped, *wide_team_warnings(team.name, layout.members, policy))
    ]
    streams.print_stderr(
        *(f"note: {notice}" for notice in (*untrusted_notices(policy), *cap_notices(policy, team.budget))),
        *warnings,
        *filter(None, [note, "No errors found." if warnings else "No problems found."]),
    )
    return 0


def plan(args: Namespace, streams: Streams) -> int:
    options, team, board = options_of(args), load_team(args.team), RunProgress(kept=False)

    def draft() -> Plan:
        with view_of(streams, board) as view:
            return team.draft(args.goal, **(options | Options(watch=view.watch, store=args.store)))

    try:
        drafted = with_download_prompt(streams, draft)
    except ChargehandError as error:
        if not board.run:
            raise
        streams.print_stderr(f"error: No plan was made. {error}")
        return 1
    # Plan files are read as UTF-8 whatever the locale.
    streams.print_exactly(dump_plan(drafted), "utf-8")
    return 0


def _members(team: CompiledWorker, policy: Policy, indent: str) -> Iterator[str]:
    for member in {**team.members, **team.subscribers}.values():
        about = f": {one_line(member.description)}" if member.description else ""
        kind = adapted.keyword if (adapted := find_adapter_function(member.function)) else member.kind
        yield f"{indent}{member.name} ({kind}{_models(member.key, policy)}){about}"
        for name, tool in member.tools.items():
            yield f"{indent}  tool {name} ({tool.effect}{', needs approval' if tool.approval else ''})"
        yield from _members(member, policy, f"{indent}  ")


def _models(key: str, policy: Policy) -> str:
    models = [name for name in policy.workers[key].models if name != STAND_IN] if key in policy.workers else []
    return f" on {', then '.join(models)}" if models else ""
