"""Tells how a team differs from the one that a run was started with."""

import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, get_args, get_origin

import msgspec

from chargehand.agent.context import CompiledTeam, CompiledWorker
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.plans import digest
from chargehand.contracts.policies import ROOT, Policy, TeamPolicy, WorkerPolicy, qualify
from chargehand.core import State
from chargehand.spec.keywords import declared_keywords, default_of
from chargehand.spec.sources import find_adapter_function
from chargehand.spec.team import TeamDefinition
from chargehand.spec.worker import Worker

Fingerprint = dict[str, dict[str, str]]
"""For each worker's key, a digest of each of its parts."""

_UNCOMPARED = ("team", "plan", "adapter", "final_errors", "guarded", "typed", "output_schema")
"""Fields of the policy. A team's fields are compared one by one, and the rest follow from other keywords."""
_DEFAULTS = {
    name: keyword.inherit(None, default_of(definition, name)) if keyword.inherit else default_of(definition, name)
    for definition in (TeamDefinition, Worker)
    for name, keyword in declared_keywords(definition).items()
    if keyword.fingerprint
}
"""The keywords that are declared with `fingerprint=True`, and the value of each where nothing sets it."""
_COMPILED_FORMS: dict[str, Callable[[CompiledWorker], object]] = {
    "instructions": lambda member: member.instructions + member.planning,
    "output": lambda member: member.output and member.output.schema,
    "evidence": lambda member: member.evidence,
    "guardrails": lambda member: [(point, list(map(_code, chain))) for point, chain in member.guardrails.items()],
    "function": lambda member: (
        member.function and not find_adapter_function(member.function) and _code(member.function)
    ),
}
"""Keywords that are digested as compiled, not as written. Runs store the digests, so these forms must not change."""


def team_fingerprint(compiled: CompiledTeam) -> Fingerprint:
    """Digests of what the policy doesn't hold: prompts, output types and code."""
    return {key: _member_digests(member) for key, member in compiled.members.items()}


def changes(state: State, policy: Policy, new: Fingerprint) -> tuple[str, ...]:
    """How the team differs from a run's. Raises ConfigError if an unfinished task would be left without its worker."""
    for task, key in _unfinished(state):
        now = policy.workers.get(key)
        if now is None or now.kind != state.policy.workers[key].kind:
            what = "is no longer in the team" if now is None else f"is now a {now.kind}"
            raise ConfigError(f'Task "{task}" still needs worker "{key}", which {what}. Put it back to go on.')
    return (*differences(state.policy, state.origin.outline, policy, new), *_model_changes(state.policy, policy))


def differences(recorded: Policy, old: Fingerprint, policy: Policy, new: Fingerprint) -> tuple[str, ...]:
    """A sentence for each difference between a recorded team and the present one."""
    found = [] if recorded.allowances == policy.allowances else ["its allowances changed."]
    for key in {**old, **new}:
        who = f'worker "{key}"' if key != ROOT else "the supervisor"
        if key not in old or key not in new:
            found.append(f"{who} was {'added' if key in new else 'removed'}.")
            continue
        before, after = _policy_fields(recorded.workers[key]), _policy_fields(policy.workers[key])
        found += [
            f"{who}: {name} was {was}, and is {after[name]}." for name, was in before.items() if was != after[name]
        ]
        found += [
            f"{who}: its {name} changed."
            for name in {**old[key], **new[key]}
            if old[key].get(name) != new[key].get(name)
        ]
    return tuple(found)


def _model_changes(recorded: Policy, policy: Policy) -> Iterator[str]:
    """A sentence for each changed setting of a model that both teams have."""
    for model, before in (recorded.model_settings or {}).items():
        after = (policy.model_settings or {}).get(model, before)
        for name in {**before, **after}:
            if (was := before.get(name, "not set")) != (now := after.get(name, "not set")):
                yield f'model "{model}": {name} was {was}, and is {now}.'


def _unfinished(state: State) -> Iterator[tuple[str, str]]:
    """Each task that may yet run, with its worker. Those of a plan that awaits approval count too."""
    for task in state.tasks.values():
        if task.status == "succeeded" or task.end.replaced_by:
            continue
        yield task.id, task.worker
        plan = None
        if task.supervisor is not None and task.supervisor.deciding is not None:
            outcome = state.tasks[task.supervisor.deciding].outcome
            plan = outcome.proposal if outcome else None
        elif task.id == ROOT and task.supervisor is not None and not task.supervisor.planned:
            plan = state.rules(task).plan
        yield from ((qualify(task.id, spec.id), spec.worker) for spec in (plan.specs if plan else ()))


def _policy_fields(policy: WorkerPolicy) -> dict[str, str]:
    settings = msgspec.structs.asdict(policy) | (msgspec.structs.asdict(policy.team) if policy.team else {})
    settings["tools"] = sorted(policy.tools)
    known = {name: msgspec.json.encode(value).decode() for name, value in settings.items() if name not in _UNCOMPARED}
    return dict.fromkeys(TeamPolicy.__struct_fields__, "") | known


def _member_digests(member: CompiledWorker) -> dict[str, str]:
    """A keyword at its default is left out, so that a new keyword is no change to the runs that are already stored."""
    parts: dict[str, object] = {}
    for name, default in _DEFAULTS.items():
        if name in _COMPILED_FORMS:
            if form := _COMPILED_FORMS[name](member):
                parts[name] = form
        elif (value := member.keywords.get(name, default)) != default:
            parts[name] = _code(value) if callable(value) else value
    if adapted := find_adapter_function(member.function):
        parts["URL" if adapted.keyword == "a2a" else adapted.keyword] = _portable(list(adapted.adapter.identity()))
    for name, tool in member.tools.items():
        parts[f'tool "{name}"'] = (tool.effect, tool.approval, tool.timeout, _code(tool.function))
    return {name: digest(part)[:12] for name, part in parts.items()}


def _portable(value: object) -> object:
    """The value without what differs between processes: addresses, modules' names and the order of sets."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return list(map(_portable, value))
    if arguments := get_args(value):
        return _portable([get_origin(value), *arguments])
    if isinstance(value, type):
        return value.__qualname__, list(getattr(value, "model_fields", None) or getattr(value, "__annotations__", ()))
    return _code(value) if callable(value) else type(value).__qualname__


def _code(function: Callable[..., Any]) -> str:
    """A digest of a function's bytecode, which unlike source exists in a notebook and ignores comments."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return type(function).__qualname__
    return _digest_constant(code)


def _digest_constant(value: object) -> str:
    if isinstance(value, CodeType):
        return digest(value.co_code, value.co_names, _digest_constant(value.co_consts))
    if isinstance(value, tuple | frozenset):
        parts = map(_digest_constant, value)
        # A set's order differs from one process to the next.
        return digest(*(sorted(parts) if isinstance(value, frozenset) else parts))
    return repr(value)
