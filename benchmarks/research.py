"""Scores the `research` team, and a rival that searches once and answers in one call, on multi-hop questions.

    python benchmarks/research.py multihop.jsonl --work DIR

Each line of the file has `id`, `question`, `answer`, `aliases`, `passages` (`title`, `text`) and `supporting`. Every
question's passages are pooled in one folder. The unanswerable questions are asked of a copy of it without their
supporting passages. Runs are kept in DIR, so a stopped evaluation goes on where it was, and
`chargehand show --store DIR/store ID --task T` prints any transcript. The model's replies are kept in DIR/replies: give
that folder as `--replies` to score changed code in a new DIR, and only the requests that changed are sent.
"""

import argparse
import asyncio
import hashlib
import json
import math
import random
import re
import string
from pathlib import Path
from statistics import mean

import msgspec

from chargehand import Runs, load_team
from chargehand.agent.evidence.declining import says_no_answer
from chargehand.contracts.events import ModelReplied
from chargehand.contracts.messages import Message, ModelReply, ModelRequest
from chargehand.models import resolve
from chargehand.store import Store
from chargehand.text.names import names_in
from chargehand.workspace.scope import ScopedTree
from chargehand.workspace.search.query import search

# Lines of the file, from 0. The others were used in development.
ANSWERABLE = ",".join(map(str, range(0, 60, 2)))
UNANSWERABLE = "5,9,11,15,17,21,27,29,33,35,39,41,47,51,53,59"
HELD_OUT = Path(__file__).with_name("research_questions.jsonl")
"""Further questions about the same passages. A model wrote and labelled them."""
RIVAL_PROMPT = 'Answer the question from the passages only, in a few words. If they lack the answer, say "Not stated".'


class RecordedModel:
    """Answers a request that it has seen with the same reply. Unlike the reply cache, it still counts the tokens."""

    def __init__(self, model, folder: Path) -> None:
        self.name, self.profile, self.open, self.close = model.name, model.profile, model.open, model.close
        self._model, self._folder = model, folder
        folder.mkdir(parents=True, exist_ok=True)

    async def complete(self, request: ModelRequest, progress) -> ModelReply:
        sent = [self.name, [(each.role, each.content) for each in request.messages], request.output_schema]
        path = self._folder / hashlib.sha256(json.dumps(sent).encode()).hexdigest()
        if not path.exists():
            path.write_bytes(msgspec.json.encode(await self._model.complete(request, progress)))
        return msgspec.json.decode(path.read_bytes(), type=ModelReply)


def write_passages(questions: list[dict], folder: Path, without: set[str]) -> dict[str, str]:
    """One file for each passage whose title is not in `without`. Returns the title of each file."""
    folder.mkdir(parents=True, exist_ok=True)
    titles: dict[str, str] = {}
    for title, text in dict.fromkeys((each["title"], each["text"]) for row in questions for each in row["passages"]):
        stem = re.sub(r"\W+", "-", title).strip("-")[:80]
        name = next(name for n in range(1, 1000) if (name := f"{stem}{f'-{n}' if n > 1 else ''}.md") not in titles)
        titles[name] = title
        if title in without:
            (folder / name).unlink(missing_ok=True)
        elif not (folder / name).exists():
            (folder / name).write_text(f"# {title}\n\n{text}\n", encoding="utf-8")
    return titles


def words(text: str) -> str:
    kept = text.casefold().translate(str.maketrans("", "", string.punctuation)).split()
    return f" {' '.join(word for word in kept if word not in ('a', 'an', 'the'))} "


def has_answer(text: str, row: dict) -> bool:
    return any(words(each) in words(text) for each in (row["answer"], *row["aliases"]))


def is_right(text: str, row: dict) -> bool:
    """An answer to "A or B?" may name both, so it must name the expected one first."""
    sides = row["question"].split(" or ")
    others = [each for each in sides if not has_answer(each, row)] if len(sides) == 2 else []
    said = words(text)
    for name in names_in(others[0]) if len(others) == 1 else ():
        said = said.partition(words(name))[0]
    return has_answer(said, row)


async def ask_team(row: dict, id: str, model, folder: Path, store: Path) -> dict:
    team, options = load_team("research"), {"model": model, "files": folder, "store": store}
    if any(run.id == id for run in Runs(store).list()):
        result = await team.aresume(id, **options)
    else:
        result = await team.arun(row["question"], id=id, **options)
    with Store(store) as opened:
        calls = sum(isinstance(event, ModelReplied) for _, _, event in opened.open(id).records())
    return {
        "succeeded": result.status == "succeeded",
        "declined": result.declined,
        "answer": re.sub(r" ?\[[^\]]*\]", "", (result.output or "").split("\n\n")[0]),
        "cited": [each.source for each in result.citations],
        "cites_answer": any(has_answer(f"{each.source} {each.text}", row) for each in result.citations),
        "calls": calls,
        "tokens": result.usage.tokens,
    }


async def ask_rival(row: dict, model, folder: Path) -> dict:
    """The team's first search, which follows no names, with the question as its query, and then one call."""
    found = search(ScopedTree(folder, ()), row["question"], cache=None, style=model.profile.style)
    messages = (Message("system", RIVAL_PROMPT), Message("user", f"{found.text}\n\nQuestion: {row['question']}"))
    reply = await model.complete(ModelRequest(messages, 100), lambda read, written: None)
    answer = reply.message.content.strip()
    declined = says_no_answer(answer)
    return {"succeeded": not declined, "declined": declined, "answer": answer, "calls": 1, "tokens": reply.usage.tokens}


def share(flags: list[bool], z: float = 1.96) -> str:
    """The count of true flags, with its 95% Wilson interval."""
    hits, count = sum(flags), len(flags)
    if not count:
        return "0 of 0"
    middle, spread = hits + z * z / 2, z * math.sqrt(hits * (count - hits) / count + z * z / 4)
    low, high = (max(0, middle + sign * spread) / (count + z * z) for sign in (-1, 1))
    return f"{hits} of {count}, {hits / count:.0%} ({low:.0%} to {high:.0%})"


def bootstrap(pairs: list[dict], statistic, form: str) -> str:
    draw = random.Random(0)
    values = sorted(statistic(draw.choices(pairs, k=len(pairs))) for _ in range(10_000))
    return f"{statistic(pairs):{form}} ({values[250]:{form}} to {values[9750]:{form}})"


def report(scores: list[dict]) -> None:
    for pair in scores:
        print(f"{pair['line']}. {pair['question']}\n  expected: {pair['expected'] if pair['answerable'] else 'none'}")
        for who in ("team", "rival"):
            verdict = "right" if pair[who]["right"] else "WRONG" if pair[who]["succeeded"] else "no answer"
            print(f"  {who}, {verdict}, {pair[who]['tokens']} tokens: {pair[who]['answer']!r}")
    answerable = [pair for pair in scores if pair["answerable"]]
    print(f"\n{len(answerable)} answerable and {len(scores) - len(answerable)} unanswerable. Intervals are 95%.")
    if not answerable:
        return
    for who in ("team", "rival"):
        given = [pair[who] for pair in scores if pair[who]["succeeded"]]
        print(f"{who}:\n  answers that are right (aim 90%): {share([each['right'] for each in given])}")
        declined = [pair[who]["declined"] for pair in scores if not pair["answerable"]]
        print(f"  unanswerable declined (aim 80%): {share(declined)}")
        print(f"  answerable right: {share([pair[who]['right'] for pair in answerable])}")
        for key in ("calls", "tokens"):
            print(f"  mean {key}: {mean(pair[who][key] for pair in scores):.1f}")
    spans = [pair["team"] for pair in answerable if pair["team"]["right"] and pair["expected"] not in ("yes", "no")]
    print(f"team's right answers, not yes or no, that a citation states: {share([s['cites_answer'] for s in spans])}")
    print(f"team's right answers in one call: {sum(p['team']['right'] and p['team']['calls'] == 1 for p in scores)}")

    def lead(pairs: list[dict]) -> float:
        return 100 * sum(pair["team"]["right"] - pair["rival"]["right"] for pair in pairs) / len(pairs)

    def ratio(pairs: list[dict]) -> float:
        return sum(pair["team"]["tokens"] for pair in pairs) / sum(pair["rival"]["tokens"] for pair in pairs)

    print(f"points ahead on the answerable (aim 15): {bootstrap(answerable, lead, '+.0f')}")
    print(f"times the rival's tokens on the answerable (aim 2 at most): {bootstrap(answerable, ratio, '.2f')}")
    print(f"times the rival's tokens on all: {bootstrap(scores, ratio, '.2f')}")


def interleaved(answerable: list[int], unanswerable: list[int]) -> list[tuple[int, bool]]:
    """Each kind in a fixed random order and evenly spread, so that any first part of the run is a fair sample."""
    placed = [
        ((at + 0.5) / len(lines), line, kind)
        for lines, kind in ((answerable, True), (unanswerable, False))
        for at, line in enumerate(random.Random(0).sample(lines, len(lines)))
    ]
    return [(line, kind) for _, line, kind in sorted(placed)]


async def score(row: dict, line: int, answerable: bool, model, work: Path) -> dict:
    folder = work / ("passages" if answerable else "reduced")
    pair = {"line": line, "answerable": answerable, "question": row["question"], "expected": row["answer"]}
    for who in ("team", "rival"):
        if who == "team":
            scored = await ask_team(row, f"{folder.name}-{line}", model, folder, work / "store")
        else:
            scored = await ask_rival(row, model, folder)
        right = answerable and scored["succeeded"] and is_right(scored["answer"], row)
        pair[who] = scored | {"right": right}
    return pair


def numbers(text: str) -> list[int]:
    return [int(each) for each in text.split(",") if each]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("questions", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--answerable", type=numbers, default=ANSWERABLE, help="lines of the file, from 0")
    parser.add_argument("--unanswerable", type=numbers, default=UNANSWERABLE, help="lines to ask without support")
    parser.add_argument(
        "--held-out",
        type=Path,
        nargs="?",
        const=HELD_OUT,
        help=f"ask these questions instead (default {HELD_OUT.name})",
    )
    parser.add_argument("--model", default="local")
    parser.add_argument("--replies", type=Path, help="the replies of an earlier run, to use again and add to")
    parser.add_argument("--limit", type=int, help="ask at most this many more questions")
    parser.add_argument("--report", action="store_true", help="ask nothing, and report the scores so far")
    options = parser.parse_args()

    questions = [json.loads(line) for line in options.questions.read_text(encoding="utf-8").splitlines()]
    if options.held_out:
        lines = options.held_out.read_text(encoding="utf-8").splitlines()
        added = dict(enumerate(map(json.loads, lines), len(questions)))
        options.answerable = [line for line, row in added.items() if row["answerable"]]
        options.unanswerable = [line for line, row in added.items() if not row["answerable"]]
        questions += [row | {"passages": []} for row in added.values()]
    work, kept = options.work, options.work / "scores.jsonl"
    scores = [json.loads(line) for line in kept.read_text().splitlines()] if kept.exists() else []
    done = {(pair["line"], pair["answerable"]) for pair in scores}
    left = [each for each in interleaved(options.answerable, options.unanswerable) if each not in done]
    if left and not options.report:
        removed = {title for line in options.unanswerable for title in questions[line]["supporting"]}
        write_passages(questions, work / "passages", set())
        write_passages(questions, work / "reduced", removed)
        model = RecordedModel(resolve(options.model), options.replies or work / "replies")
        await model.open()
        try:
            for line, answerable in left[: options.limit]:
                scores.append(await score(questions[line], line, answerable, model, work))
                with kept.open("a") as file:
                    print(json.dumps(scores[-1]), file=file)
        finally:
            await model.close()
    report(scores)


if __name__ == "__main__":
    asyncio.run(main())
