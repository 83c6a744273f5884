"""The `review` team: reviewers read a git diff, and code checks, merges and reports what they find."""

from chargehand.agent.templates import package_prompt
from chargehand.spec.worker import Worker, worker
from chargehand.team.builtin.review import jobs
from chargehand.team.builtin.review.printing import printout
from chargehand.team.builtin.review.team import ReviewTeam, plan
from chargehand.team.supervisor import Supervisor
from chargehand.tools import files

__all__ = ["printout", "review"]

_REVIEWERS = {
    "general": "Reviews a small change for security, deployment risk and test coverage.",
    "security": "Finds exploitable flaws in a change.",
    "deployment": "Finds what could go wrong when a change is deployed.",
    "tests": "Finds changed behaviour that no test covers.",
}


def review() -> Supervisor:
    reviewers = [
        Worker(
            name,
            description,
            instructions=package_prompt(__name__, "worker", focus=package_prompt(__name__, name)),
            tools=[files(".")],
        )
        for name, description in _REVIEWERS.items()
    ]
    # The jobs' input is bounded and git has its own deadline, so they need no killable process.
    code = [worker(job, effect="read", thread=True) for job in (jobs.diff, jobs.report, jobs.verdict)]
    return ReviewTeam(
        "review",
        "Reviews a git diff for security, deployment risk and test coverage.",
        workers=[*code, *reviewers],
        plan=plan({}),
        supervise=False,
    )
