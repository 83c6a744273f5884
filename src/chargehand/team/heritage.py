"""What a team passes down to every worker and team inside it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, get_args

from chargehand.contracts.guardrails import Point
from chargehand.contracts.policies import OnUntrusted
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
        )

    def applied_to(self, member: Member, above: "Heritage") -> Member:
        chains = dict(self.guardrails)
        points: tuple[Point, ...] = ("arguments", "result", "output") if member.kind == "model" else ("output",)
        if member.kind == "team":
            points = ("goal", "plan", "answer")
            chains["answer"] += above.guardrails.get("output", ())
        output = member.output or (Shape(above.output) if above.vote and above.output is not None else None)
        guardrails = {point: chains[point] for point in points if chains[point]}
        return replace(member, rules=self.rules, guardrails=guardrails, voter=above.vote, output=output)
