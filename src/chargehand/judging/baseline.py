"""Builds the single agent that a team is measured against."""

from typing import Any

from chargehand.agent.schema import DIALECT, output_schema_of
from chargehand.contracts.policies import ROOT
from chargehand.judging.candidate import Candidate, side_effect_tools
from chargehand.models import Model
from chargehand.routing import rule
from chargehand.spec.team import only_subscribes
from chargehand.spec.tools import tools_of
from chargehand.spec.worker import Worker
from chargehand.team.runs import BASELINE_SUFFIX
from chargehand.team.supervisor import Supervisor
from chargehand.tools import Tool
from chargehand.tools.filesystem import Folder

_SEARCH = "Search the files for each fact that you need."


class NoBaseline(Exception):
    """The team has no fair or safe counterpart in one agent. The message says why."""


def single_agent_baseline(candidate: Candidate, model: Model | None, *, effects: bool) -> tuple[Supervisor, list[str]]:
    """A team of one worker that has all the team's tools and rules, and notes on what that worker lacks.

    Raises NoBaseline. `effects` allows tools that do more than read.
    """
    team, compiler = candidate.team, candidate.compiler
    definitions = {
        key: each
        for key, each in compiler.definitions.items()
        if key in candidate.policy.workers and not only_subscribes(each)
    }
    others = [key for key in definitions if candidate.policy.workers[key].kind not in ("model", "team")]
    workers = {key: each for key, each in definitions.items() if isinstance(each, Worker) and key not in others}
    if not workers:
        raise NoBaseline("the team has no model worker for one agent to stand in for.")
    if not effects and (names := [name for key in workers for name in side_effect_tools(compiler.members[key].tools)]):
        raise NoBaseline(
            f'"{names[0]}" does more than read, so it would all be done twice. --allow-effects allows that.'
        )
    tools, clashes = _tools(list(workers.values()), one_folder=candidate.compiled.folder is not None)
    inherited_settings = [compiler.inherited_settings[key] for key in workers]
    searches = [_SEARCH] if any(isinstance(each, Folder) for each in tools) else []
    instructions = [*searches, *(each.instructions for each in workers.values()), team.instructions]
    agent = Worker(
        "agent",
        team.description,
        instructions=" ".join(dict.fromkeys(filter(None, instructions))),
        rules=list(dict.fromkeys(text for each in inherited_settings for text in each.rules)),
        tools=tools,
        model=model or _model(candidate, workers),
        output=_output(candidate, list(workers.values())),
        evidence=min((each.evidence for each in workers.values()), key=("required", "optional", "off").index),
        guardrails={
            point: list({id(code): code for each in inherited_settings for code in each.guardrails[point]}.values())
            for point in ("arguments", "result")
        },
        on_untrusted="allow" if all(each.on_untrusted == "allow" for each in inherited_settings) else "ask",
        max_turns=max(each.max_turns for each in workers.values()),
    )
    alone = Supervisor(
        f"{team.name[:55]}{BASELINE_SUFFIX}",
        workers=[agent],
        supervise=False,
        routers=[rule(agent.name)],
        guardrails={point: compiler.inherited_settings[ROOT].guardrails[point] for point in ("goal", "answer")},
        cite=team.cite,
        cache=team.cache,
        budget=team.budget,
    )
    notes = [f"The baseline does without the workers that are not models: {', '.join(others)}."] if others else []
    if clashes:
        notes.append(f"Workers have different tools of one name, and the baseline has the first's: {clashes}.")
    return alone, notes


def _model(candidate: Candidate, workers: dict[str, Worker]) -> Model:
    """The team's main model, unless a worker's own model may be there to keep its documents from that provider."""
    model = candidate.main_model
    assert model is not None
    for key, worker in workers.items():
        own = candidate.compiled.models[candidate.policy.workers[key].models[0]]
        if worker.tools and own.profile.provider != model.profile.provider:
            cause = f'what "{key}" reads goes to {own.name}, and it would go to {model.name}.'
            raise NoBaseline(f"{cause} Name a model with --baseline-model.")
    return model


def _output(candidate: Candidate, workers: list[Worker]) -> Any:
    """The baseline's output type: the team's or, where no supervisor writes the answer, the last worker's."""
    if candidate.team.output is not None or candidate.policy.workers[ROOT].models:
        return candidate.team.output
    packets = candidate.compiler.plans.get(ROOT, [])
    needed = {id for each in packets for id in each.after}
    if len(last := [each for each in packets if each.id not in needed]) != 1:
        return workers[0].output if all(each.output == workers[0].output for each in workers) else None
    own = candidate.compiler.members[ROOT].takers(last[0])[0].output or output_schema_of(last[0].expected_output)
    return own and {"$schema": DIALECT, **own.schema}


def _tools(workers: list[Worker], *, one_folder: bool) -> tuple[list[Any], str]:
    """All the workers' tools, and the names under which different workers have different tools."""
    folders = [each.folder for each in workers if each.folder]
    if not one_folder and len({each.root.resolve() for each in folders}) > 1:
        raise NoBaseline("the workers read different folders, and one agent has only one. Name it with --files.")
    kept: list[Any] = folders[:1]
    named: dict[str, Tool] = {each.name: each for each in tools_of(kept)}
    clashes = set()
    for entry in (each for worker in workers for each in worker.tools if not isinstance(each, Folder)):
        tools = tools_of([entry])
        if not any(each.name in named for each in tools):
            kept.append(entry)
            named |= {each.name: each for each in tools}
        clashes |= {each.name for each in tools if each.name not in named or named[each.name].function != each.function}
    return kept, ", ".join(sorted(clashes))
