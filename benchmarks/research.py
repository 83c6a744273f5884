"""Scores the `research` team on multi-hop questions, with every question's passages pooled in one folder.

    python benchmarks/research.py multihop.jsonl --work DIR --pick 2:60:6

Each line of the file has `id`, `question`, `answer`, `aliases`, `passages` (`title`, `text`) and `supporting`.
Runs are kept in DIR, so a stopped evaluation goes on where it was, and `chargehand show --store DIR/store ID --task T`
prints any transcript.
"""

import argparse
import asyncio
import json
import re
import string
import time
from pathlib import Path

from chargehand import Runs, load_team
from chargehand.models import resolve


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


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--pick", default="2:60:6", help="a slice of the file's lines, from 0")
    parser.add_argument("--model", default="local")
    options = parser.parse_args()

    questions = [json.loads(line) for line in options.questions.read_text(encoding="utf-8").splitlines()]
    folder, store, scores = options.work / "passages", options.work / "store", options.work / "scores.jsonl"
    titles = write_passages(questions, folder)
    done = {row["id"]: row for row in map(json.loads, scores.read_text().splitlines())} if scores.exists() else {}
    picked = questions[slice(*(int(part) if part else None for part in options.pick.split(":")))]
    team, model = load_team("research"), resolve(options.model)
    await model.open()
    try:
        for row in picked:
            if (id := str(row["id"])) not in done:
                started, shared = time.monotonic(), {"model": model, "files": folder, "store": store}
                known = any(run.id == id for run in Runs(store).list())
                result = await (team.aresume(id, **shared) if known else team.arun(row["question"], id=id, **shared))
                answer = (result.output or "").split("\n\nSources: ")[0]
                done[id] = {
                    "id": id,
                    "status": result.status,
                    "matches": any(words(each) in words(answer) for each in (row["answer"], *row["aliases"])),
                    "cites_support": any(titles[name] in row["supporting"] for name in result.sources),
                    "tasks": len(result.tasks),
                    "tokens": result.usage.tokens,
                    "seconds": round(time.monotonic() - started),
                    "answer": answer,
                }
                with scores.open("a") as file:
                    print(json.dumps(done[id]), file=file)
            print(f"{row['question']}\n  expected: {row['answer']}\n  {done[id]}", flush=True)
    finally:
        await model.close()

    rows = [done[str(row["id"])] for row in picked]
    for key in ("matches", "cites_support"):
        print(f"{key}: {sum(row[key] for row in rows)} of {len(rows)}")
    for key in ("tasks", "tokens", "seconds"):
        print(f"mean {key}: {sum(row[key] for row in rows) / len(rows):.1f}")


if __name__ == "__main__":
    asyncio.run(main())
