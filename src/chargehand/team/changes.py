"""Tells how a team differs from the one that a run was started with."""

import inspect
from collections.abc import Callable
from typing import Any

import msgspec

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.policies import ROOT, Policy, TeamPolicy, WorkerPolicy
from chargehand.contracts.values import digest
from chargehand.core import State
from chargehand.steps.crew import Crew, Member

Outline = dict[str, dict[str, str]]


def outline(crew: Crew) -> Outline:
    """Digests of what the policy doesn't hold: prompts, output types and code."""
    return {key: _outline(member) for key, member in crew.members.items()}


def changes(state: State, policy: Policy, new: Outline) -> tuple[str, ...]:
    """Raises ConfigError where unfinished tasks would be left without their worker."""
    old, found = state.origin.outline, []
    for key in {**old, **new}:
        who = f'worker "{key}"' if key != ROOT else "the supervisor"
        if key not in old or key not in new:
            found.append(f"{who} was {'added' if key in new else 'removed'}.")
            continue
        before, after = _settings(state.policy.workers[key]), _settings(policy.workers[key])
        found += [
            f"{who}: {name} was {was}, and is {after[name]}." for name, was in before.items() if was != after[name]
        ]
        found += [
            f"{who}: its {name} changed."
            for name in {**old[key], **new[key]}
            if old[key].get(name) != new[key].get(name)
        ]
    for task in state.tasks.values():
        now = policy.workers.get(task.worker)
        if task.status != "succeeded" and not task.replaced_by and (not now or now.kind != state.worker(task).kind):
            what = "is no longer in the team" if now is None else f"is now a {now.kind}"
            raise ConfigError(
                f'Task "{task.id}" still needs worker "{task.worker}", which {what}. Put it back to go on.'
            )
    return tuple(found)


def _settings(policy: WorkerPolicy) -> dict[str, str]:
    settings = msgspec.structs.asdict(policy) | (msgspec.structs.asdict(policy.team) if policy.team else {})
    settings["tools"] = sorted(policy.tools)
    known = {
        name: msgspec.json.encode(value).decode() for name, value in settings.items() if name not in ("team", "plan")
    }
    return dict.fromkeys(TeamPolicy.__struct_fields__, "") | known


def _outline(member: Member) -> dict[str, str]:
    parts: dict[str, Any] = {
        "description": member.description,
        "instructions": member.instructions + member.planning,
        "output": member.output and member.output.schema,
        "evidence": member.evidence,
        "function": member.function and _code(member.function),
    }
    for name, tool in member.tools.items():
        parts[f'tool "{name}"'] = (tool.effect, tool.approval, tool.timeout, _code(tool.function))
    return {name: digest(part)[:12] for name, part in parts.items() if part}


def _code(function: Callable[..., Any]) -> str:
    """Bytecode, unlike source, is there in a notebook, and stays the same when a comment changes."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return type(function).__qualname__
    constants = [each for each in code.co_consts if isinstance(each, str | int | float)]
    return digest(code.co_code, code.co_names, constants)
