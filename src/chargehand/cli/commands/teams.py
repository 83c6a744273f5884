"""The subcommands for writing a team, which keep no run: `check` and `plan`."""

from argparse import Namespace
from collections.abc import Iterator
from warnings import catch_warnings

from chargehand.cli.driving import offering_download, options_of, view_of
from chargehand.cli.live.board import Board
from chargehand.cli.streams import Streams
from chargehand.cli.text import one_line
from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.contracts.plans import Plan
from chargehand.contracts.policies import ROOT, Policy
from chargehand.steps.crew import Member
from chargehand.team.adapting import adapted_in
from chargehand.team.agent_file import AgentFileWarning, warnings_of
from chargehand.team.caps import run_budget
from chargehand.team.casting import Casting
from chargehand.team.finding import load_team
from chargehand.team.layout import Layout
from chargehand.team.plan_file import dump_plan
from chargehand.team.supervisor import Options
from chargehand.team.width import wide_teams
from chargehand.trace.figures import counted
from chargehand.trace.notices import untrusted_notices
from chargehand.trace.unmetered import cap_notices

STAND_IN = "ollama:unnamed"
"""Needs no key and no extra, and is never called. It lets `check` get past a team that names no model."""


def check(args: Namespace, streams: Streams) -> int:
    with catch_warnings(action="ignore", category=AgentFileWarning):  # They are told with the others, below.
        team = load_team(args.team)
    layout, casting, note = Layout(team, args.files, args.plan), Casting(args.model), None
    try:
        _, policy = layout.cast(casting, None)
    except ConfigError as error:
        # Whatever is wrong apart from the lack of a model is raised again here.
        _, policy = layout.cast(Casting(args.model, casting.default or STAND_IN), None)
        note = f"note: {error}"
    else:
        run_budget(policy, team.budget)
    streams.print(f"{team.name}{_models(ROOT, policy)}", *_members(layout.members[ROOT], policy, "  "))
    if ROOT in layout.plans:
        streams.print(f"plan: {counted(len(layout.plans[ROOT]), 'task')}")
    unmapped = [warning for each in layout.definitions.values() for warning in warnings_of(each)]
    warnings = [f"warning: {warning}" for warning in (*unmapped, *wide_teams(team.name, layout.members, policy))]
    streams.tell(
        *(f"note: {notice}" for notice in (*untrusted_notices(policy), *cap_notices(policy, team.budget))),
        *warnings,
        *filter(None, [note, "No errors found." if warnings else "No problems found."]),
    )
    return 0


def plan(args: Namespace, streams: Streams) -> int:
    options, team, board = options_of(args), load_team(args.team), Board(kept=False)

    def draft() -> Plan:
        with view_of(streams, board) as view:
            return team.draft(args.goal, **(options | Options(watch=view.watch, store=args.store)))

    try:
        drafted = offering_download(streams, draft)
    except ChargehandError as error:
        if not board.run:
            raise
        streams.tell(f"error: No plan was made. {error}")
        return 1
    # Plan files are read as UTF-8 whatever the locale.
    streams.print_exactly(dump_plan(drafted), "utf-8")
    return 0


def _members(team: Member, policy: Policy, indent: str) -> Iterator[str]:
    for member in {**team.members, **team.subscribers}.values():
        about = f": {one_line(member.description)}" if member.description else ""
        kind = adapted.keyword if (adapted := adapted_in(member.function)) else member.kind
        yield f"{indent}{member.name} ({kind}{_models(member.key, policy)}){about}"
        for name, tool in member.tools.items():
            yield f"{indent}  tool {name} ({tool.effect}{', needs approval' if tool.approval else ''})"
        yield from _members(member, policy, f"{indent}  ")


def _models(key: str, policy: Policy) -> str:
    models = [name for name in policy.workers[key].models if name != STAND_IN] if key in policy.workers else []
    return f" on {', then '.join(models)}" if models else ""
