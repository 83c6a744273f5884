"""Works out which events each subscriber gets, from the `on` of every worker."""

from collections.abc import Collection, Iterator, Mapping

from chargehand.contracts.policies import ROOT, WorkerPolicy, qualify, team_key, topic_key


def subscriptions(policies: Mapping[str, WorkerPolicy]) -> dict[str, tuple[str, ...]]:
    """The keys of the subscribers to each topic key."""
    found: dict[str, dict[str, None]] = {}
    for subscriber, policy in policies.items():
        for entry in policy.on:
            for key in _topic_keys(subscriber, *parse_subscription(entry), policies):
                found.setdefault(key, {})[subscriber] = None
    return {key: tuple(subscribers) for key, subscribers in found.items()}


def parse_subscription(entry: str) -> tuple[str, str | None]:
    """The topic and the worker of `TOPIC:WORKER`. The worker is None for a bare `TOPIC`."""
    topic, colon, source = entry.partition(":")
    return topic.strip().lower(), source.strip() if colon else None


def _topic_keys(subscriber: str, topic: str, source: str | None, keys: Collection[str]) -> Iterator[str]:
    """A subscriber's own tasks count only where `on` names it. Otherwise two subscribers would trigger each other."""
    team = team_key(subscriber)
    if source is not None:
        yield from (topic_key(topic, qualify(team, source), background=each) for each in (False, True))
    elif topic.startswith("run."):
        yield topic_key(topic, ROOT)
    elif topic == "request.opened":  # A subscriber that notifies people must get every request.
        below = [key for key in keys if team in (ROOT, key) or key.startswith(f"{team}/")]
        yield from (topic_key(topic, key) for key in below)
        yield from (topic_key(topic, key, background=True) for key in below if key != subscriber)
    else:
        yield from (topic_key(topic, key) for key in keys if key != ROOT and team_key(key) == team)
