"""Measures what a team saves by keeping the tools that it makes, and what a made tool's calls cost.

    python benchmarks/toolsmith.py --model M [--work DIR]
    python benchmarks/toolsmith.py --calls

With --model, the `toolsmith` starter adds up one range of invoices and then another, with one store. It exits 1 unless
both sums are right, and the second run used the first run's tool and wrote none. With --work the runs are kept, so the
same command goes on after a stop.

With --calls, a scripted model makes the same calls itself, one to a turn, and then through a made tool.
"""

import argparse
import asyncio
import re
import resource
import runpy
import tempfile
import time
from pathlib import Path
from typing import Any

from chargehand import Runs, Supervisor, Worker, load_team, tool
from chargehand.cli import starters
from chargehand.contracts import events as e
from chargehand.store import Store
from chargehand.testing import ScriptedModel, call
from chargehand.tools import toolsmith

STARTER = Path(starters.__file__).with_name("toolsmith")
RANGES = {"first": (1, 100), "second": (201, 300)}


def run(id: str, model: str, store: Path) -> dict[str, Any]:
    first, last = RANGES[id]
    team = load_team(STARTER / "team.yaml")
    if any(each.id == id for each in Runs(store).list()):
        result = team.resume(id, store=store)
    else:
        result = team.run(f"What do invoices {first} to {last} add up to, in cents?", id=id, model=model, store=store)
    with Store(store) as opened:
        events = [record.event for record in opened.open(id).records()]
    started = [each for each in events if isinstance(each, e.CallStarted) and not each.continues]
    used = [
        each.used for each in events if isinstance(each, e.ToolReturned) and each.used and each.ending == "returned"
    ]
    cents = runpy.run_path(str(STARTER / "books.py"))["invoice_cents"]
    return {
        "status": result.status,
        "right": str(total(cents, first, last)) in re.findall(r"\d+", str(result.output).replace(",", "")),
        "tokens": result.usage.tokens,
        "model calls": sum(each.kind == "model" for each in started),
        "invoices read": sum(each.name == "invoice_cents" for each in started),
        "calls to make_tool": sum(each.name == "make_tool" for each in started),
        "tools made": sum(isinstance(each, e.ToolDefined) for each in events),
        "uses of library tools": sum(each.version > 0 for each in used),
    }


def total(cents: Any, first: int, last: int) -> int:
    return sum(asyncio.run(cents(number)) for number in range(first, last + 1))


def reuse(model: str, store: Path) -> bool:
    first, second = (run(id, model, store) for id in RANGES)
    print(f"{model:<24}{'first':>12}{'second':>12}")
    for name in first:
        print(f"{name:<24}{first[name]!s:>12}{second[name]!s:>12}")
    print(f"The second run took {second['tokens'] / max(first['tokens'], 1):.0%} of the tokens of the first.")
    return first["right"] and second["right"] and second["uses of library tools"] and not second["calls to make_tool"]


def cpu_seconds() -> float:
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def calls(store: Path) -> None:
    @tool(effect="once")
    async def post(n: int) -> int:
        """Posts an entry."""
        return n

    def measure(replies: list[Any]) -> tuple[float, int]:
        worker = Worker("clerk", tools=[toolsmith, post], model=ScriptedModel([*replies, "Done."]), max_turns=200)
        team = Supervisor("books", workers=[worker], plan=[{"id": "job", "worker": "clerk", "objective": "Post"}])
        began = cpu_seconds()
        result = team.run("Post", store=store)
        assert result.status == "succeeded" and not result.tasks[0].refusals, result
        return cpu_seconds() - began, result.usage.tokens

    code = "def post_all(count):\n    return sum(post(n) for n in range(count))"
    tests = "post = lambda n: n\nassert post_all(3) == 3"
    measure([call("make_tool", name="post_all", description="Posts many entries.", code=code, tests=tests)])
    direct, tokens = measure([call("post", n=n) for n in range(100)])
    print(f"100 calls by the model: {direct:.2f} s of CPU, {tokens:,} tokens")
    for count in (100, 1000):
        seconds, tokens = measure([call("use_tool", name="post_all", arguments={"count": count})])
        ratio = seconds / count / (direct / 100)
        print(f"{count:,} calls by a made tool: {seconds:.2f} s of CPU ({ratio:.2f} of that a call), {tokens:,} tokens")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    kind = parser.add_mutually_exclusive_group(required=True)
    kind.add_argument("--model")
    kind.add_argument("--calls", action="store_true")
    parser.add_argument("--work", type=Path, help="keep the runs in this folder")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.calls:
            calls(Path(folder))
            return 0
        return 0 if reuse(args.model, args.work or Path(folder)) else 1


if __name__ == "__main__":
    raise SystemExit(main())
