"""What a team passes down to every worker and team inside it.

Chooses the model for each worker and supervisor.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from chargehand.agent.context import CompiledWorker
from chargehand.agent.schema import OutputSchema
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.policies import DEFAULT_POOL, GuardrailPoint, OnUntrusted
from chargehand.models import Model, resolve
from chargehand.spec.team import TeamDefinition
from chargehand.spec.worker import Worker

Chain = tuple[Callable[..., Any], ...]
_OWN_ONLY = ("goal", "answer")
"""A nested team's goal is a task of its parent's plan, and its answer is a worker's output."""
ModelSpec = str | Model | None
Tiers = Sequence[str | Model]
"""A model, then those that take its place after a failed check. Empty where none is named."""


@dataclass(frozen=True)
class InheritedSettings:
    depth: int = 0
    rules: tuple[str, ...] = ()
    guardrails: Mapping[GuardrailPoint, Chain] = field(default_factory=dict)
    verifier: str | Model | bool = False
    on_untrusted: OnUntrusted = "ask"
    vote: bool | str = False
    output: Any = None
    cache: bool = False
    pool: str = DEFAULT_POOL

    def passed_to(self, definition: Worker | TeamDefinition) -> "InheritedSettings":
        """Rules and guardrails add up, so that nothing inside a team can shed them. The outermost has the last word."""
        own: Mapping[str, Any] = definition.guardrails or {}
        guardrails = {
            point: (*own.get(point, ()), *(() if point in _OWN_ONLY else self.guardrails.get(point, ())))
            for point in get_args(GuardrailPoint)
        }
        return InheritedSettings(
            self.depth + 1,
            (*self.rules, *definition.rules),
            guardrails,
            self.verifier if definition.verifier is None else definition.verifier,
            definition.on_untrusted or self.on_untrusted,
            isinstance(definition, TeamDefinition) and definition.vote,
            definition.output,
            self.cache if definition.cache is None else definition.cache,
            definition.pool or self.pool,
        )

    def applied_to(self, member: CompiledWorker, above: "InheritedSettings") -> CompiledWorker:
        chains = dict(self.guardrails)
        points: tuple[GuardrailPoint, ...] = (
            ("arguments", "result", "output") if member.kind == "model" else ("output",)
        )
        if member.kind == "team":
            points = ("goal", "plan", "answer")
            chains["answer"] += above.guardrails.get("output", ())
        member = replace(member, cache=self.cache, pool=self.pool)
        output = _ballot(member, above) if above.vote else member.output
        guardrails = {point: chains[point] for point in points if chains[point]}
        return replace(member, rules=self.rules, guardrails=guardrails, voter=above.vote, output=output)


def _ballot(voter: CompiledWorker, team: InheritedSettings) -> OutputSchema | None:
    """A voter's output must have the field that is voted on, or all would agree on its absence."""
    shape = voter.output or (None if team.output is None else OutputSchema(team.output))
    if not isinstance(name := team.vote, str):
        return shape
    if shape is None:
        return OutputSchema({"type": "object", "properties": {name: {}}, "required": [name]})
    known = shape.schema.get("properties", {})
    if name not in known and (known or shape.schema.get("type", "object") != "object"):
        raise ConfigError(f'Worker "{voter.key}" has no field "{name}" to vote on. {suggest(name, known)}'.strip())
    return shape


class NoModel(ConfigError):
    """A model is needed, none is named, and the embedded one has not been downloaded."""

    def __init__(self) -> None:
        from chargehand.models.local import DOWNLOAD_GB

        super().__init__(
            "No model is named. Choose one with --model, `model` in the team, or CHARGEHAND_MODEL:\n"
            f"  local            runs on this machine with no key, after a {DOWNLOAD_GB:g} GB download\n"
            "  ollama:MODEL     an Ollama server\n"
            "  openai:MODEL     needs OPENAI_API_KEY, or OPENAI_BASE_URL for any compatible server\n"
            "  anthropic:MODEL  needs ANTHROPIC_API_KEY; docs/models.md lists the others"
        )


class ModelResolver:
    """The order is the worker's own model, the run's, the team's, then the default."""

    def __init__(self, override: ModelSpec, default: str | None = None) -> None:
        self.override = override
        self.default = default or os.environ.get("CHARGEHAND_MODEL", "").strip() or None
        self.models: dict[str, Model] = {}
        self._keys: dict[object, str] = {}

    def keys(self, first: ModelSpec, fallbacks: Sequence[str | Model]) -> tuple[str, ...]:
        return tuple(self._key(each) for each in (first or self._last_resort(), *fallbacks))

    def upper(self, tiers: Tiers) -> tuple[str, ...]:
        return tuple(map(self._key, tiers[1:]))

    def _last_resort(self) -> str:
        if self.default is None:
            from chargehand.models.local import is_ready

            if not is_ready():
                raise NoModel
            self.default = "local"
        return self.default

    def _key(self, named: str | Model) -> str:
        """Two model objects may share a name and differ in their limits, so a repeated name gets a number."""
        identity = named if isinstance(named, str) else id(named)
        if identity not in self._keys:
            model = resolve(named)
            twins = sum(each.name == model.name for each in self.models.values())
            self._keys[identity] = f"{model.name}#{twins + 1}" if twins else model.name
            self.models[self._keys[identity]] = model
        return self._keys[identity]
