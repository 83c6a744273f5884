"""The written plan: take the diff, fan the reviewers out over its pieces, then report."""

from collections.abc import Mapping
from typing import Any

from chargehand.steps.wording import prompt
from chargehand.team.builtin.review.findings import reply_schema
from chargehand.team.builtin.review.pieces import SHARES


def plan(
    settings: Mapping[str, Any], *, goal: str = "Review this change.", small_model: bool = False, reviewers: bool = True
) -> list[dict[str, Any]]:
    """Only code gets the `settings`: a reviewer that knew of `fail_on` could grade to pass it."""
    sources = {name: f"diff.{share}" for name, share in SHARES.items()} | {"general": "diff.small"} if reviewers else {}
    terms: dict[str, Any] = {"expected_output": reply_schema(small=small_model)}
    objectives = dict.fromkeys(sources, goal)
    if small_model:
        # It heeds most what it read last.
        objectives = {name: f"{goal} {prompt(f'review_{name}')}" for name in sources}
        terms["allowed_tools"] = []
    after, inputs = ["diff", *sources], dict(settings)
    return [
        _packet("diff", "Cut the diff into pieces", inputs=inputs),
        # Optional, so that the report is written whatever fails. `verdict` then fails the run.
        *(_packet(name, objectives[name], for_each=each, optional=True, **terms) for name, each in sources.items()),
        _packet("report", "Check and merge the findings", after=after, inputs=inputs),
        _packet("verdict", "Decide whether the change passes", after=after, inputs=inputs),
    ]


def _packet(worker: str, objective: str, **more: Any) -> dict[str, Any]:
    return {"id": worker, "worker": worker, "objective": objective, **more}
