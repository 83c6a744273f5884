"""Tells a planner of its workers: of each in full or, in a wide team, of the few that suit the goal."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from itertools import zip_longest

from chargehand.contracts.errors import ChargehandError
from chargehand.routing.cases import kind_of
from chargehand.routing.classifying import Classifier
from chargehand.routing.likeness import Likeness
from chargehand.routing.texts import about, parts_of
from chargehand.steps.crew import Member
from chargehand.steps.relevance import Texts, terms_of
from chargehand.steps.wording import prompt, section


def choices(team: Member) -> list[str]:
    """All that a plan may name, whether or not it was described."""
    return [*team.members, *dict.fromkeys(name for each in team.members.values() for name in each.capabilities)]


async def roster(team: Member, goal: str, describe: Callable[[Member], str], wide: int, few: int) -> str:
    """A team of more than `wide` has only `few` described.

    They depend on nothing but the team and its goal, so a review, a retry and a resumed run see the same ones.
    """
    workers = list(team.members.values())
    shown = workers if len(workers) <= wide else _one_of_each_kind(await by_relevance(team, goal))[:few]
    names = {each.name for each in shown}
    able = {name: ", ".join(each.name for each in team.able(name)) for name in choices(team)[len(workers) :]}
    unsaid = ", ".join(each.name for each in workers if each.name not in names and not each.capabilities)
    parts = (
        section("Workers", "\n".join(describe(each) for each in workers if each.name in names)),
        prompt("other_workers", names=unsaid) if unsaid else "",
        prompt("capabilities", groups="\n".join(f"- {name}: {who}" for name, who in able.items())) if able else "",
    )
    return "\n\n".join(filter(None, parts))


async def by_relevance(team: Member, goal: str) -> list[Member]:
    """The best for the whole goal and for each of its parts take turns, so that no part goes without."""
    workers, texts = list(team.members.values()), [goal, *parts_of(goal)]
    rankings = await _by_meaning(team, texts) or _by_words(workers, texts)
    turns = (name for turn in zip_longest(*rankings) for name in turn if name)
    return [team.members[name] for name in dict.fromkeys((*turns, *team.members))]


async def _by_meaning(team: Member, texts: list[str]) -> list[list[str]] | None:
    classifier = next((each for each in team.routers if isinstance(each, Classifier)), None)
    if classifier is not None:
        likeness = Likeness(classifier.source, {name: about(each) for name, each in team.members.items()})
        # A model that can't be had is reported where it fails to route, and must not stop the planner too.
        with suppress(ChargehandError):
            return [sorted(scores, key=lambda name: -scores[name]) for scores in await likeness.of(texts)]
    return None


def _by_words(workers: Sequence[Member], texts: list[str]) -> list[list[str]]:
    index = Texts([" ".join((*each.capabilities, *about(each))) for each in workers])
    return [[workers[at].name for at in index.best(terms_of(text), len(workers))] for text in texts]


def _one_of_each_kind(workers: list[Member]) -> list[Member]:
    firsts: dict[Hashable, Member] = {}
    for worker in workers:
        firsts.setdefault(kind_of(worker), worker)
    return list(firsts.values())
