"""Has the `review` team read a run's patch, without applying it to the user's files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from chargehand.contracts.limits import Budget
from chargehand.contracts.results import Result
from chargehand.core.state import State
from chargehand.spec.model_resolver import recorded_model
from chargehand.store import Store
from chargehand.team.builtin.review import review
from chargehand.team.supervisor import Options
from chargehand.workspace.apply import Delivery
from chargehand.workspace.repository import Repository
from chargehand.workspace.scratch import ScratchFolder
from chargehand.workspace.snapshots import History, load_versions


def review_goal(coded: Result[Any]) -> str:
    """The goal of a patch's review. It names the patch's tree, so that a stored review says which patch it read."""
    assert coded.changes is not None
    return f"Review this change (tree {coded.changes.tree[:10]})."


async def review_patch(coded: Result[Any], id: str, options: Options, *, earlier: Sequence[str]) -> Result[Any]:
    """Runs the review in a scratch repository whose last commit is the base.

    `earlier` has the ids of the run's stored reviews. If `id` is among them, that review is resumed. A new one gets
    what they and the run have left of the budget.
    """
    assert coded.changes is not None
    with Store(options.get("store")) as store:
        state = (journal := store.open(coded.id)).load()
        assert state.workspace is not None
        assert state.merged is not None
        values, folder = journal.values.exact, ScratchFolder(store.cache)
        try:
            history = await History(Path(coded.changes.root), store.cache, values, state.workspace.base).open()
            source, base = history.repository, history.base
            after = await load_versions(source, values, values.typed(state.merged.delivery, Delivery).after)
            files = (await history.checkout(folder.path, tree := await source.changed(base.tree, after))).files
            repository = Repository(files / ".git", base.object_format, source.folder / "objects")
            await repository.git("config", "core.bare", "false")
            await repository.git("update-ref", "HEAD", await repository.commit(base.tree))
            await repository.git("read-tree", "--reset", tree, files=files)
            # The scratch repository is on this machine only.
            own = Options(files=files, engine="local", watch=None)
            if id in earlier:
                return await review().aresume(id, **(options | own))
            own["inputs"] = {"base": "HEAD", "base_name": f"the start of run {coded.id}"}
            own["user"], own["model"] = state.origin.user, options.get("model") or recorded_model(state.origin)
            spenders = [state, *(store.open(each).load() for each in earlier)]
            own["budget"] = _left(state.root.budget or Budget(), spenders)
            settings = cast(Options, state.origin.model_settings)
            return await review().arun(review_goal(coded), id=id, **(settings | options | own))
        finally:
            folder.remove()


def _left(budget: Budget, runs: Sequence[State]) -> Budget:
    """No cap can be 0, so one that is used up becomes too small for any call."""
    accounts = [each.root.account for each in runs if each.root.account]
    spent = {
        "tokens": sum(each.input_tokens + each.output_tokens for each in accounts),
        "usd": sum(each.usd for each in accounts),
        "calls": sum(each.calls for each in accounts),
        "seconds": sum(each.seconds for each in runs),
    }
    caps = {name: cap - used for name, used in spent.items() if (cap := getattr(budget, name)) is not None}
    return replace(budget, **caps) if all(each > 0 for each in caps.values()) else Budget(tokens=1)
