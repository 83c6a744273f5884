"""The subcommands that try a team and store no run: `check` and `plan`."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from warnings import catch_warnings

from chargehand.agent.context import CompiledWorker
from chargehand.cli.driver import model_settings_of, options_of, view_of, with_download_prompt
from chargehand.cli.live.progress import RunProgress
from chargehand.cli.output import Streams
from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.contracts.plans import Plan
from chargehand.contracts.policies import MAKE_TOOL, ROOT, RUN_SKILL_TOOL, Policy
from chargehand.runtime.launch import Launcher
from chargehand.spec.agent_file import AgentFileWarning, warnings_of
from chargehand.spec.checks import wide_team_warnings
from chargehand.spec.model_resolver import PLACEHOLDER_MODEL, ModelResolver
from chargehand.spec.plan_file import dump_plan
from chargehand.spec.sources import find_adapter_function
from chargehand.team.loader import load_team
from chargehand.team.supervisor import Options
from chargehand.text.format import pluralize
from chargehand.text.terminal import one_line
from chargehand.tools.skills.skill import skill_warnings
from chargehand.tools.workspace import workspace_of
from chargehand.trace.result import untrusted_notices
from chargehand.trace.unmetered import cap_notices
from chargehand.workspace.overlap import overlap_warnings


def check(args: Namespace, streams: Streams) -> int:
    with catch_warnings(action="ignore", category=AgentFileWarning):  # They are printed with the other warnings.
        team = load_team(args.team)
    launcher = Launcher(team, **Options(model=args.model, files=args.files, otel=False) | model_settings_of(args))
    resolver, note = launcher.resolver(None), None
    try:
        compilation = launcher.compile(args.plan, resolver=resolver)
    except ConfigError as error:
        # Whatever is wrong apart from the lack of a model is raised again here.
        resolver = ModelResolver(args.model, resolver.default or PLACEHOLDER_MODEL, resolver.settings)
        compilation = launcher.compile(args.plan, resolver=resolver)
        note = f"note: {error}"
    else:
        launcher.budget(compilation.policy, team.budget)
    compiler, policy = compilation.compiler, compilation.policy
    streams.print(f"{team.name}{_models(ROOT, policy)}", *_members(compiler.members[ROOT], policy, "  "))
    if ROOT in compiler.plans:
        streams.print(f"plan: {pluralize(len(compiler.plans[ROOT]), 'task')}")
    unmapped = [text for each in compiler.definitions.values() for text in (*warnings_of(each), *skill_warnings(each))]
    overlaps = [warning for packets in compiler.plans.values() for warning in overlap_warnings(packets)]
    wide = wide_team_warnings(team.name, compiler.members, policy)
    unsandboxed = _sandbox_warnings(compiler.members.values())
    warnings = [f"warning: {warning}" for warning in (*unmapped, *wide, *overlaps, *unsandboxed)]
    streams.print_stderr(
        *(f"note: {notice}" for notice in (*untrusted_notices(policy), *cap_notices(policy, team.budget))),
        *warnings,
        *filter(None, [note, "No errors found." if warnings else "No problems found."]),
    )
    return 0


def plan(args: Namespace, streams: Streams) -> int:
    options, team, progress = options_of(args), load_team(args.team), RunProgress(kept=False)

    def draft() -> Plan:
        with view_of(streams, progress) as view:
            return team.draft(args.goal, **(options | Options(watch=view.watch, store=args.store)))

    try:
        drafted = with_download_prompt(streams, draft)
    except ChargehandError as error:
        if not progress.run:
            raise
        streams.print_stderr(f"error: No plan was made. {error}")
        return 1
    # Plan files are read as UTF-8 whatever the locale.
    streams.print_exactly(dump_plan(drafted), "utf-8")
    return 0


def _sandbox_warnings(workers: Iterable[CompiledWorker]) -> list[str]:
    """What these workers can't do as usual, if no sandbox can start on this machine."""
    losses = []
    for worker in workers:
        tools = {**worker.tools, **worker.spare_tools}
        if workspace_of(tools.values()):
            losses.append(f'worker "{worker.name}" needs approval for each command and check')
        if MAKE_TOOL in tools:
            losses.append(f'worker "{worker.name}" can\'t make or run tools')
        if RUN_SKILL_TOOL in tools:
            losses.append(f"worker \"{worker.name}\" can't run its skills' scripts")
    if not losses:
        return []
    from chargehand.workspace.sandbox import unavailable

    return [f"{loss}, because {cause}" for loss in losses] if (cause := unavailable()) else []


def _members(team: CompiledWorker, policy: Policy, indent: str) -> Iterator[str]:
    for member in {**team.members, **team.subscribers}.values():
        about = f": {one_line(member.description)}" if member.description else ""
        kind = adapted.keyword if (adapted := find_adapter_function(member.function)) else member.kind
        yield f"{indent}{member.name} ({kind}{_models(member.key, policy)}){about}"
        # No model is offered these, but a person is asked about their calls.
        acting = {name: tool for name, tool in member.spare_tools.items() if tool.internal and tool.effect != "read"}
        for name, tool in {**member.tools, **acting}.items():
            yield f"{indent}  tool {name} ({tool.effect}{', needs approval' if tool.approval else ''})"
        yield from (f"{indent}  skill {each.name}: {one_line(each.description)}" for each in member.skills)
        yield from _members(member, policy, f"{indent}  ")


def _models(key: str, policy: Policy) -> str:
    models = [name for name in policy.workers[key].models if name != PLACEHOLDER_MODEL] if key in policy.workers else []
    return f" on {', then '.join(models)}" if models else ""
