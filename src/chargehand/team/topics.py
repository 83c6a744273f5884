"""Reads what workers subscribe to and whom they may ask, and lays both out for the core."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

from chargehand.contracts.errors import suggest
from chargehand.contracts.policies import PEER_TOOL, ROOT, Topic, WorkerPolicy, team_key, topic_key, within
from chargehand.team.settings import SettingError
from chargehand.team.toolbelt import own_tools
from chargehand.team.workers import Worker
from chargehand.tools import Tool, tool

if TYPE_CHECKING:
    from chargehand.team.definition import TeamDefinition


def only_subscribes(definition: "Worker | TeamDefinition") -> bool:
    """A capability is a subscriber's offer to take planned work too."""
    return isinstance(definition, Worker) and bool(definition.on) and not definition.capabilities


def check_links(team: "TeamDefinition") -> None:
    for worker in team.workers:
        if isinstance(worker, Worker):
            for key, index, cause in (*_bad_topics(team, worker), *_bad_peers(team, worker)):
                message = f'team "{team.name}": worker "{worker.name}" {cause}'
                raise SettingError(message, "workers", worker.name, key, index)
            if (worker.on or worker.peers) and not team.max_hops:
                message = f'team "{team.name}": `on` and `peers` each take a hop, so max_hops must be 1 or more.'
                raise SettingError(message, "max_hops")
    if all(map(only_subscribes, team.workers)):
        message = f'team "{team.name}": all its workers only subscribe. Add one that takes the goal.'
        raise SettingError(message, "workers")


def subscriptions(policies: Mapping[str, WorkerPolicy]) -> dict[str, tuple[str, ...]]:
    found: dict[str, dict[str, None]] = {}
    for subscriber, policy in policies.items():
        for entry in policy.on:
            for key in _heard(subscriber, *_parts(entry), policies):
                found.setdefault(key, {})[subscriber] = None
    return {key: tuple(subscribers) for key, subscribers in found.items()}


def peer_tool(peers: Mapping[str, str]) -> Tool:
    """`peers` has the description of each."""

    def ask_peer(peer: Any, request: str) -> str:
        raise NotImplementedError("The supervisor answers this tool from the peer's task.")

    ask_peer.__annotations__["peer"] = Literal[tuple(peers)]
    listed = "\n".join(f"- {name}: {about}".removesuffix(": ") for name, about in peers.items())
    description = f"Gives a peer one task, and waits for its result. Put all that it needs in the request.\n{listed}"
    return tool(ask_peer, name=PEER_TOOL, description=description, effect="read", trusted=True, thread=True)


def _parts(entry: str) -> tuple[str, str | None]:
    topic, colon, source = entry.partition(":")
    return topic.strip().lower(), source.strip() if colon else None


def _heard(subscriber: str, topic: str, source: str | None, keys: Mapping[str, object]) -> Iterator[str]:
    """Subscribers' own tasks are heard of only by name, or any two would keep setting each other off."""
    team = team_key(subscriber)
    if source is not None:
        yield from (topic_key(topic, within(team, source), background=each) for each in (False, True))
    elif topic.startswith("run."):
        yield topic_key(topic, ROOT)
    elif topic == "request.opened":  # Whoever tells people of requests must hear of them all.
        below = [key for key in keys if team in (ROOT, key) or key.startswith(f"{team}/")]
        yield from (topic_key(topic, key) for key in below)
        yield from (topic_key(topic, key, background=True) for key in below if key != subscriber)
    else:
        yield from (topic_key(topic, key) for key in keys if key != ROOT and team_key(key) == team)


def _paths(workers: Sequence["Worker | TeamDefinition"]) -> Iterator[str]:
    for each in workers:
        yield each.name
        yield from (within(each.name, path) for path in _paths(getattr(each, "workers", ())))


def _bad_topics(team: "TeamDefinition", worker: Worker) -> Iterator[tuple[str, int, str]]:
    for index, entry in enumerate(worker.on):
        topic, source = _parts(entry)
        if topic not in (topics := get_args(Topic)):
            yield "on", index, f'subscribes to an unknown event "{topic[:80]}". {suggest(topic[:80], topics)}'
        elif source is not None and topic.startswith("run."):
            yield "on", index, f'narrows {topic} to a worker, but it is the whole run\'s. Write "{topic}".'
        elif source is not None and source not in (paths := set(_paths(team.workers))):
            yield "on", index, f'subscribes to an unknown worker "{source[:80]}". {suggest(source[:80], paths)}'


def _bad_peers(team: "TeamDefinition", worker: Worker) -> Iterator[tuple[str, int, str]]:
    if not worker.peers:
        return
    others = {each.name for each in team.workers} - {worker.name}
    for index, name in enumerate(worker.peers):
        if name not in others:
            what = "itself as a peer" if name == worker.name else f'an unknown peer "{name}"'
            yield "peers", index, f"names {what}. {suggest(name, others)}"
    causes = {
        "a person asks whom they like": worker.person,
        "a `once` function can't be run again once the reply is in": worker.effect == "once",
        "all the tasks of a batch would have to wait": worker.batch is not None,
        "voters must answer on their own": team.vote and not only_subscribes(worker),
        f'it has a tool of its own named "{PEER_TOOL}"': any(
            each.name == PEER_TOOL for each in own_tools(worker.tools)
        ),
    }
    yield from (("peers", 0, f"can take no peers, since {cause}.") for cause, holds in causes.items() if holds)
