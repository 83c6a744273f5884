"""The written plan: take the diff, fan the reviewers out over its pieces, then report."""

from collections.abc import Mapping
from typing import Any

from chargehand.team.builtin.review.pieces import SHARES


def plan(
    settings: Mapping[str, Any], *, goal: str = "", tools: bool = True, reviewers: bool = True
) -> list[dict[str, Any]]:
    """Only code gets the `settings`: a reviewer that knew of `fail_on` could grade to pass it."""
    reviews = [
        {
            "id": name,
            "worker": name,
            "objective": goal or "Review this change.",
            "for_each": f"diff.{share}",
            # So that the report is written whatever fails. `verdict` then fails the run.
            "optional": True,
            **({} if tools else {"allowed_tools": []}),
        }
        for name, share in SHARES.items()
        if reviewers
    ]
    after = ["diff", *(each["id"] for each in reviews)]
    code = {
        "report": "Check and merge the findings",
        "verdict": "Decide whether the change passes",
    }
    return [
        {"id": "diff", "worker": "diff", "objective": "Cut the diff into pieces", "inputs": dict(settings)},
        *reviews,
        *(
            {"id": name, "worker": name, "objective": objective, "after": after, "inputs": dict(settings)}
            for name, objective in code.items()
        ),
    ]
