"""The `research` team, which answers a question from a folder of documents."""

from chargehand.agent.templates import styled_prompt
from chargehand.spec.worker import Worker
from chargehand.team.supervisor import Supervisor
from chargehand.tools import files


def research() -> Supervisor:
    """Code searches for each simple question, so that a small model only has to read a few passages."""
    reader = Worker(
        "reader",
        "Answers one simple question from the documents.",
        instructions=styled_prompt(__name__, "reader"),
        tools=[files(".")],
        search_first=True,
        evidence="required",
    )
    return Supervisor(
        "research",
        "Answers a question from a folder of documents, and names the files that the answer rests on.",
        workers=[reader],
        planning=styled_prompt(__name__, "planning"),
        instructions=styled_prompt(__name__, "answer"),
        cite=True,
        max_replans=1,
    )
