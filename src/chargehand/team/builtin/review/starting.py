"""Looks at the repository and the model before a review starts, and fits the plan to them."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from msgspec import structs

from chargehand.contracts.limits import ModelProfile
from chargehand.contracts.results import Result
from chargehand.store import Store
from chargehand.team.builtin.review.changes import read_change
from chargehand.team.builtin.review.pieces import cut
from chargehand.team.builtin.review.plan import plan as review_plan
from chargehand.team.builtin.review.settings import LONG_PIECE, SHORT_PIECE, Settings, read_settings
from chargehand.team.casting import Casting, Named
from chargehand.team.definition import PlanLike
from chargehand.team.supervisor import Options, Supervisor


class ReviewTeam(Supervisor):
    """A bad repository or base is a bad call, and an empty diff needs no model. A plan can say neither."""

    async def arun(
        self, goal: str, *, id: str | None = None, plan: PlanLike | None = None, **options: Unpack[Options]
    ) -> Result[Any]:
        inputs = options.get("inputs") or {}
        if plan is None and isinstance(goal, str) and isinstance(inputs, Mapping):
            # Named, the folder is recorded, so the reviewers' tools find it again on resume.
            options["files"] = folder = Path(options.get("files") or ".").expanduser().absolute()
            plan = await asyncio.to_thread(self._fitted_plan, goal, folder, inputs, options)
            options["inputs"] = {name: each for name, each in inputs.items() if name not in Settings.__struct_fields__}
        return await super().arun(goal, id=id, plan=plan, **options)

    def _fitted_plan(self, goal: str, folder: Path, inputs: Mapping[str, Any], options: Options) -> PlanLike:
        runs = Store(options.get("store")).folder
        settings = read_settings({"store": str(runs) if runs else None, **inputs})
        change = read_change(folder, settings)
        if not change.files:
            return review_plan(structs.asdict(settings), reviewers=False)
        profile = _profile(options.get("model") or self.model)
        if inputs.get("piece_size") is None:
            # A character is at most about a token, and half of the context is left for the prompt and the reply.
            size = min(SHORT_PIECE if profile.small else LONG_PIECE, max(profile.context_tokens // 2, SHORT_PIECE))
            settings = structs.replace(settings, piece_size=size)
        cut(change, settings.piece_size)  # Refuses a change that is too large.
        return review_plan(structs.asdict(settings), goal=goal, small_model=profile.small)


def _profile(named: Named) -> ModelProfile:
    casting = Casting(None)
    [key] = casting.keys(named, ())
    return casting.models[key].profile
