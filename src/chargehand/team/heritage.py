"""What a team passes down to every worker and team inside it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.guardrails import Point
from chargehand.contracts.policies import DEFAULT_POOL, OnUntrusted
from chargehand.models import Model
from chargehand.steps.crew import Member
from chargehand.steps.shapes import Shape
from chargehand.team.definition import TeamDefinition
from chargehand.team.workers import Worker

Chain = tuple[Callable[..., Any], ...]

_OWN_ONLY = ("goal", "answer")
"""A nested team's goal is a task of its parent's plan, and its answer is a worker's output."""


@dataclass(frozen=True)
class Heritage:
    depth: int = 0
    rules: tuple[str, ...] = ()
    guardrails: Mapping[Point, Chain] = field(default_factory=dict)
    verifier: str | Model | bool = False
    on_untrusted: OnUntrusted = "ask"
    vote: bool | str = False
    output: Any = None
    cache: bool = False
    pool: str = DEFAULT_POOL

    def passed_to(self, definition: Worker | TeamDefinition) -> "Heritage":
        """Rules and guardrails add up, so that nothing inside a team can shed them. The outermost has the last word."""
        own: Mapping[str, Any] = definition.guardrails or {}
        guardrails = {
            point: (*own.get(point, ()), *(() if point in _OWN_ONLY else self.guardrails.get(point, ())))
            for point in get_args(Point)
        }
        return Heritage(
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

    def applied_to(self, member: Member, above: "Heritage") -> Member:
        chains = dict(self.guardrails)
        points: tuple[Point, ...] = ("arguments", "result", "output") if member.kind == "model" else ("output",)
        if member.kind == "team":
            points = ("goal", "plan", "answer")
            chains["answer"] += above.guardrails.get("output", ())
        member = replace(member, cache=self.cache, pool=self.pool)
        output = _ballot(member, above) if above.vote else member.output
        guardrails = {point: chains[point] for point in points if chains[point]}
        return replace(member, rules=self.rules, guardrails=guardrails, voter=above.vote, output=output)


def _ballot(voter: Member, team: Heritage) -> Shape | None:
    """A voter's output must have the field that is voted on, or all would agree on its absence."""
    shape = voter.output or (None if team.output is None else Shape(team.output))
    if not isinstance(name := team.vote, str):
        return shape
    if shape is None:
        return Shape({"type": "object", "properties": {name: {}}, "required": [name]})
    known = shape.schema.get("properties", {})
    if name not in known and (known or shape.schema.get("type", "object") != "object"):
        raise ConfigError(f'Worker "{voter.key}" has no field "{name}" to vote on. {suggest(name, known)}'.strip())
    return shape
