"""Scores the classifier on labelled goals, and times the routers on a fan-out."""

import argparse
import asyncio
import tempfile
import time
from collections import Counter
from pathlib import Path

import yaml

from chargehand import Supervisor, Task, Worker
from chargehand.agent.context import CompiledWorker
from chargehand.agent.roles.planner import FEW, by_relevance
from chargehand.contracts.policies import RoutingStats
from chargehand.routing import affinity, classifier, rule, track_record
from chargehand.routing.base import RoutingContext, RoutingRequest, shortlist
from chargehand.spec.agent_file import read_markdown

CASES = yaml.safe_load(Path(__file__).with_name("routing_cases.yaml").read_text())
BOLD = 0.25
"""The similarity that does best on the tuning cases if a wrong route costs five times what a right one gains."""


def written(domain, with_examples):
    """A team's workers, and its goals with their labels."""
    workers = {
        name: CompiledWorker(
            key=name,
            kind="model",
            description=each["description"],
            examples=tuple(each["examples"]) if with_examples else (),
        )
        for name, each in domain["workers"].items()
    }
    return workers, labelled({name: each["goals"] for name, each in domain["workers"].items()}, domain)


def from_agent_files(folder):
    workers = {}
    for path in sorted(folder.rglob("*.md")):
        name = read_markdown(path, ["name"])[0]["name"]
        description = Worker(name, agent_file=path).description
        workers[name] = CompiledWorker(key=name, kind="model", description=description)
    return workers, labelled(CASES["agents"]["workers"], CASES["agents"])


def labelled(goals, domain):
    groups = {**goals, "outside": domain["outside"], "both": domain["both"]}
    return [(goal, label) for label, each in groups.items() for goal in each]


async def score(router, teams):
    counts = Counter()
    for workers, goals in teams:
        routing_ctx = RoutingContext("", workers, RoutingStats())
        for goal, label in goals:
            case = RoutingRequest(routing_ctx, Task(objective=goal), goal=True, paths=tuple, call=None)
            names = (await shortlist([router], case, list(workers))).names
            group = "plain" if label in workers else label
            counts.update({group: 1, f"{group} routed": bool(names), "right": names == [label], "routed": bool(names)})
    shares = (f"{group} {counts[f'{group} routed']}/{counts[group]}" for group in ("plain", "outside", "both"))
    return f"routed: {', '.join(shares)}; right {counts['right']}/{counts['routed']}"


async def tune():
    teams = [written(domain, examples) for domain in CASES["tuning"].values() for examples in (False, True)]
    for similarity in (0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5):
        for margin in (0.05, 0.1, 0.15, 0.2):
            print(similarity, margin, await score(classifier(similarity=similarity, margin=margin), teams))


async def measure(agents):
    for examples in (False, True):
        teams = [written(domain, examples) for domain in CASES["held_out"].values()]
        print("with examples" if examples else "descriptions alone", await score(classifier(), teams))
        print(f"  at similarity {BOLD}", await score(classifier(similarity=BOLD), teams))
    if agents:
        workers, goals = from_agent_files(agents)
        print(f"{len(workers)} agent files", await score(classifier(), [(workers, goals)]))
        print(f"  at similarity {BOLD}", await score(classifier(similarity=BOLD), [(workers, goals)]))
        plain = [(goal, label) for goal, label in goals if label in workers]
        for how, routers in (("words", ()), ("embeddings", (classifier(),))):
            team = CompiledWorker(key="", kind="team", members=workers, routers=routers)
            shown = [workers[label] in (await by_relevance(team, goal))[:FEW] for goal, label in plain]
            print(f"among the {FEW} described, by {how}: {sum(shown)}/{len(shown)}")


def speed(count):
    goals = [goal for each in CASES["tuning"]["shop"]["workers"].values() for goal in each["goals"]]

    async def items(task):
        return {"all": [{"id": n, "vip": n % 10 == 0, "text": f"{goals[n % len(goals)]} ({n})"} for n in range(count)]}

    async def nothing(task):
        return None

    workers = [
        Worker(name, each["description"], function=nothing, capabilities=[name.upper(), "ticket"])
        for name, each in CASES["tuning"]["shop"]["workers"].items()
    ]
    plan = [
        {"id": "list", "worker": "items", "objective": "List"},
        {"id": "each", "capability": "ticket", "objective": "Reply", "for_each": "list.all"},
    ]
    chains = {
        "no routers": [],
        "rule, record, affinity": [rule("billing", item={"vip": True}), track_record(), affinity("item.id")],
        "classifier": [classifier()],
    }
    for name, routers in chains.items():
        team = Supervisor("speed", workers=[Worker("items", function=items), *workers], routers=routers)
        with tempfile.TemporaryDirectory() as store:
            start = time.process_time()
            result = team.run("Reply", plan=plan, store=store)
            assert result.status == "succeeded", result.error
            print(f"{name}: {(time.process_time() - start) / count * 1000:.2f} ms of CPU an item")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=Path, help="a folder of sub-agent files, to score as one wide team")
    parser.add_argument("--tune", action="store_true", help="try thresholds on the tuning cases")
    parser.add_argument("--speed", type=int, metavar="ITEMS", help="time a fan-out of this many items")
    args = parser.parse_args()
    if args.speed:
        speed(args.speed)
    else:
        asyncio.run(tune() if args.tune else measure(args.agents))
