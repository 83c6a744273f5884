"""The team that answers a question from a folder of documents."""

from chargehand.agent.templates import prompt
from chargehand.spec.worker import Worker
from chargehand.team.supervisor import Supervisor
from chargehand.tools import files


def research() -> Supervisor:
    """Code searches for each simple question, so that a small model only has to read a few passages."""
    reader = Worker(
        "reader",
        "Answers one simple question from the documents.",
        instructions=prompt("research_reader"),
        tools=[files(".")],
        search_first=True,
        evidence="required",
    )
    return Supervisor(
        "research",
        "Answers a question from a folder of documents, and names the files that the answer rests on.",
        workers=[reader],
        planning=prompt("research_planning"),
        instructions=prompt("research_answer"),
        cite=True,
        max_replans=1,
    )
