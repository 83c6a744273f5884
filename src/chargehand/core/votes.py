"""Takes the majority of a team whose workers were all given the same task."""

from msgspec.structs import replace

from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import local
from chargehand.contracts.values import Bundle, digest
from chargehand.core.fans import name_failures
from chargehand.core.state import TaskState


def camps(voters: list[TaskState]) -> list[list[TaskState]]:
    """The voters that agree with each other, the largest group first."""
    by_gist: dict[str, list[TaskState]] = {}
    for voter in voters:
        if voter.status == "succeeded" and voter.outcome is not None:
            by_gist.setdefault(voter.outcome.gist or digest(voter.outcome.output), []).append(voter)
    return sorted(by_gist.values(), key=len, reverse=True)


def majority(voters: list[TaskState]) -> Outcome | Failure:
    """More than half of all the voters must agree, those that failed included."""
    groups = camps(voters)
    if groups and 2 * len(groups[0]) > len(voters):
        outcomes = [voter.outcome for voter in groups[0] if voter.outcome]
        evidence = tuple(each.evidence for each in outcomes if each.evidence)
        best = min(outcomes, key=lambda each: each.unchecked)
        return replace(best, evidence=Bundle(evidence) if evidence else None)
    split = " against ".join(", ".join(local(voter.id) for voter in group) for group in groups) or "no votes"
    failed = [voter for voter in voters if voter.status != "succeeded"]
    message = f"No answer has a majority of the {len(voters)} workers: {split}."
    return Failure("no_majority", f"{message} {name_failures(failed)}" if failed else message)
