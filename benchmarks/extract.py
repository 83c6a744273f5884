"""Scores the `extract` team on a folder of PEPs against their known header fields.

    python benchmarks/extract.py DOCUMENTS FACTS --work DIR [--model M] [--scope PATTERN]...

FACTS is JSON Lines, with `file` and the fields below. A value is right if it equals the known one after trimming, and
every field of a document that has no row is wrong. The run is kept in DIR, so the same command goes on after a stop.
"""

import argparse
import json
import os
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from chargehand import Runs, load_team
from chargehand.contracts import events as e
from chargehand.contracts.messages import Message
from chargehand.contracts.results import Update
from chargehand.store import Store
from chargehand.team.builtin.extract import plan_for

RUN = "extract"
FIELDS = {
    "number": {"type": "integer", "description": "the PEP's number"},
    "title": {"type": "string"},
    "status": {"type": "string"},
    "type": {"type": "string"},
    "created": {"type": "string", "description": "the date it was created"},
    "python_version": {"type": ["string", "null"], "description": "the Python version that it is for"},
}


def run(args: argparse.Namespace) -> None:
    def watch(update: Update) -> None:
        if update.kind in ("task.succeeded", "task.failed"):
            print(update.task, update.kind, update.message, f"(load {os.getloadavg()[0]:.1f})", flush=True)

    team = load_team("extract")
    if any(each.id == RUN for each in Runs(args.work).list()):
        team.resume(RUN, store=args.work, watch=watch)
        return
    team.run(
        "Extract the header fields",
        id=RUN,
        plan=plan_for(args.scope),
        inputs={"schema": {"type": "object", "properties": FIELDS, "required": list(FIELDS)}},
        files=args.documents,
        model=args.model,
        store=args.work,
        watch=watch,
    )


def from_journal(work: Path) -> tuple[list[str], dict[str, set[int]], list[float]]:
    """The files in the order of their tasks, the lines of each that were shown, and the seconds of each model call."""
    files: list[str] = []
    shown: dict[str, set[int]] = defaultdict(set)
    started, seconds = {}, []
    with Store(work) as store:
        journal = store.open(RUN)
        for _, at, event in journal.records():
            if isinstance(event, e.ItemsListed):
                files = [journal.values.get(item) for item in event.items]
            elif isinstance(event, e.CallStarted):
                started[event.call] = at
            elif isinstance(event, e.ModelReplied):
                seconds.append(at - started[event.call])
            elif isinstance(event, e.ToolReturned):
                for passage in journal.values.typed(event.result, Message).passages:
                    first = passage.line or 1
                    shown[passage.source].update(range(first, first + passage.text.count("\n") + 1))
    return files, shown, seconds


def trimmed(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


def score(args: argparse.Namespace) -> None:
    facts = {each["file"]: each for each in map(json.loads, args.facts.read_text(encoding="utf-8").splitlines())}
    result = Runs(args.work).show(RUN)
    files, shown, seconds = from_journal(args.work)
    ended = [(file, task) for file, task in zip(files, result.tasks[1:], strict=True) if task.output or task.error]
    right: Counter[str] = Counter()
    rows = seen = size = whole = 0
    for file, task in ended:
        row = task.output
        good = [name for name in FIELDS if row and trimmed(row[name]) == trimmed(facts[file][name])]
        right.update(good)
        rows += len(good) == len(FIELDS)
        if task.error:
            print(f"{file} failed: {task.error.message}")
        for name in FIELDS if row else ():
            if name not in good:
                print(f"{file} {name}: {row[name]!r}, not {facts[file][name]!r}")
        lines = (args.documents / file).read_text(encoding="utf-8").split("\n")
        read, length = sum(len(line) for at, line in enumerate(lines, 1) if at in shown[file]), sum(map(len, lines))
        seen, size, whole = seen + read, size + length, whole + (read == length)
    if not ended:
        raise SystemExit("No document has been finished.")
    count, usage = len(ended), result.usage
    print(f"documents     {count} of {len(files)}")
    print(f"fields right  {right.total()} of {count * len(FIELDS)} ({right.total() / count / len(FIELDS):.1%})")
    print(f"              {', '.join(f'{name} {right[name]}' for name in FIELDS)}")
    print(f"rows right    {rows} of {count}")
    print(f"tokens        {usage.input_tokens:,} in, {usage.output_tokens:,} out, in {len(seconds)} model calls")
    print(f"seconds       {sum(seconds):,.0f} in model calls, {sum(seconds) / count:.0f} a document")
    print(f"coverage      {whole} read whole, {count - whole} in part; {seen / size:.1%} of the text was shown")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("documents", type=Path)
    parser.add_argument("facts", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="where the run is kept")
    parser.add_argument("--model", default="local")
    parser.add_argument("--scope", action="append", default=[], help="only these files")
    parser.add_argument("--score-only", action="store_true", help="score what the run has finished so far")
    args = parser.parse_args()
    if not args.score_only:
        run(args)
    score(args)


if __name__ == "__main__":
    main()
