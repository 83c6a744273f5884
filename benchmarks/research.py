"""Scores the `research` team, and one agent with the same model and tools, on multi-hop questions.

    python benchmarks/research.py multihop.jsonl --work DIR

Each line of the file has `id`, `question`, `answer`, `aliases`, `passages` (`title`, `text`) and `supporting`. Every
question's passages are pooled in one folder. Runs are kept in DIR, so a stopped evaluation goes on where it was, and
`chargehand show --store DIR/store ID --task T` prints any transcript.
"""

import argparse
import asyncio
import json
import math
import os
import random
import re
import string
import time
from pathlib import Path
from statistics import mean

from chargehand import Runs, Supervisor, Worker, load_team
from chargehand.contracts.events import ModelReplied
from chargehand.models import resolve
from chargehand.store import Store
from chargehand.tools import files


def write_passages(questions: list[dict], folder: Path) -> dict[str, str]:
    """One file for each passage. Returns the title of each file."""
    folder.mkdir(parents=True, exist_ok=True)
    titles: dict[str, str] = {}
    for title, text in dict.fromkeys((each["title"], each["text"]) for row in questions for each in row["passages"]):
        stem = re.sub(r"\W+", "-", title).strip("-")[:80]
        name = next(name for n in range(1, 1000) if (name := f"{stem}{f'-{n}' if n > 1 else ''}.md") not in titles)
        titles[name] = title
        path, content = folder / name, f"# {title}\n\n{text}\n"
        if not path.exists():
            path.write_text(content, encoding="utf-8")
    return titles


def words(text: str) -> str:
    kept = text.casefold().translate(str.maketrans("", "", string.punctuation)).split()
    return f" {' '.join(word for word in kept if word not in ('a', 'an', 'the'))} "


async def ask(who: str, question: str, id: str, model: object, work: Path):
    """The lone agent has the reader's instructions, tools and checks. It searches for itself, as often as it likes."""
    team, options = load_team("research"), {"model": model, "files": work / "passages", "store": work / "store"}
    plan = None
    if who == "agent":
        [reader] = team.workers
        instructions = f"Search the files for each fact that you need. {reader.instructions}"
        agent = Worker(
            "agent", instructions=instructions, tools=[files()], evidence="required", model=options.pop("model")
        )
        team, plan = Supervisor("alone", workers=[agent]), [{"id": "1", "worker": "agent", "objective": question}]
    if any(run.id == id for run in Runs(work / "store").list()):
        return await team.aresume(id, **options)
    return await team.arun(question, id=id, plan=plan, **options)


def score(result, row: dict, titles: dict[str, str], work: Path) -> dict:
    answer = result.output.get("1", "") if isinstance(result.output, dict) else result.output or ""
    answer = re.sub(r" ?\[[^\]]*\]", "", answer.split("\n\n")[0])
    with Store(work / "store") as store:
        replies = [event for _, _, event in store.open(result.id).records() if isinstance(event, ModelReplied)]
    lines = {
        each: (work / "passages" / each.source).read_text(encoding="utf-8").split("\n") for each in result.citations
    }
    return {
        "id": result.id,
        "status": result.status,
        "matches": any(words(each) in words(answer) for each in (row["answer"], *row["aliases"])),
        "answered": bool(answer),
        "cites_support": any(titles[each.source] in row["supporting"] for each in result.citations),
        "citations": len(result.citations),
        "real": sum(each.text.split("\n")[0] in text[each.line - 1] for each, text in lines.items()),
        "rejected": sum(each.failure is not None and each.failure.kind == "evidence" for each in replies),
        "tasks": len(result.tasks),
        "tokens": result.usage.tokens,
        "answer": answer,
    }


def cpu_seconds(model: object) -> float:
    """Of the embedded model's process, on Linux. Unlike the time on the clock, other jobs hardly change it."""
    stat = Path(f"/proc/{getattr(model, 'pid', None)}/stat")
    return sum(map(int, stat.read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK") if stat.exists() else 0.0


def wilson(hits: int, count: int, z: float = 1.96) -> str:
    middle, spread = hits + z * z / 2, z * math.sqrt(hits * (count - hits) / count + z * z / 4)
    return f"{(middle - spread) / (count + z * z):.0%} to {(middle + spread) / (count + z * z):.0%}"


def summarise(scores: dict[str, list[dict]]) -> None:
    for who, rows in scores.items():
        hits = sum(row["matches"] for row in rows)
        print(f"{who}: {hits} of {len(rows)} match (95% Wilson interval {wilson(hits, len(rows))})")
        for key in ("answered", "cites_support", "citations", "real", "rejected"):
            print(f"  {key}: {sum(row[key] for row in rows)}")
        for key in ("tasks", "tokens", "seconds", "cpu_seconds"):
            print(f"  mean {key}: {mean(row[key] for row in rows):.1f}")
    if len(scores) == 2:
        gaps = [team["matches"] - agent["matches"] for team, agent in zip(scores["team"], scores["agent"], strict=True)]
        draw = random.Random(0)
        means = sorted(mean(draw.choices(gaps, k=len(gaps))) for _ in range(10_000))
        print(f"team minus agent: {mean(gaps):+.0%} (95% paired bootstrap {means[250]:+.0%} to {means[9750]:+.0%})")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--pick", default="0:60:6,4:60:6", help="slices of the file's lines, from 0")
    parser.add_argument("--only", choices=("team", "agent"))
    parser.add_argument("--model", default="local")
    options = parser.parse_args()

    questions = [json.loads(line) for line in options.questions.read_text(encoding="utf-8").splitlines()]
    work, kept = options.work, options.work / "scores.jsonl"
    titles = write_passages(questions, work / "passages")
    done = {row["id"]: row for row in map(json.loads, kept.read_text().splitlines())} if kept.exists() else {}
    slices = (slice(*(int(part) if part else None for part in each.split(":"))) for each in options.pick.split(","))
    picked = [row for each in slices for row in questions[each]]
    scores: dict[str, list[dict]] = {who: [] for who in ([options.only] if options.only else ["team", "agent"])}
    model = resolve(options.model)
    await model.open()
    try:
        for row in picked:
            print(f"{row['question']}\n  expected: {row['answer']}")
            for who, rows in scores.items():
                if (id := f"{who}-{row['id']}") not in done:
                    started, used = time.monotonic(), cpu_seconds(model)
                    result = await ask(who, row["question"], id, model, work)
                    done[id] = score(result, row, titles, work) | {"seconds": round(time.monotonic() - started)}
                    done[id]["cpu_seconds"] = round(cpu_seconds(model) - used)
                    with kept.open("a") as file:
                        print(json.dumps(done[id]), file=file)
                rows.append(done[id])
                print(f"  {done[id]}", flush=True)
    finally:
        await model.close()
    summarise(scores)


if __name__ == "__main__":
    asyncio.run(main())
