"""Has a worker with the `browser` tools do tasks of MiniWoB++, each scored by the task's own reward.

Scores are kept in --folder, so it goes on from where it was stopped.
"""

import argparse
import json
import subprocess
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random
from urllib.parse import parse_qs, urlsplit

from chargehand import Supervisor, Worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import browser

PACKAGE = "miniwob==1.1.0"
FEW_TOOLS = ["browser_open", "browser_click", "browser_type", "browser_select"]
INSTRUCTIONS = (
    "Open the page, and do the task with one tool call at a time. When the page says that it is over, reply: done"
)
# The task's own script draws the problem and gives the reward. This seeds it, and lifts its limit of 10 seconds.
HARNESS = """<style>#reward-display, #click-canvas { display: none !important }</style><script>
core.EPISODE_MAX_TIME = 3600000
addEventListener('load', () => {
    Math.seedrandom(SEED)
    core.startEpisodeReal()
    fetch('/query?value=' + encodeURIComponent(core.getUtterance().utterance ?? core.getUtterance()))
    const end = core.endEpisode
    core.endEpisode = (...given) => {
        end(...given)
        fetch('/reward?value=' + WOB_RAW_REWARD_GLOBAL)
        document.body.innerText = 'The task is over.'
    }
})
</script>"""


class Site(ThreadingHTTPServer):
    """Serves the current task at /, and keeps the instruction and the rewards that it reports."""

    def __init__(self, pages: Path) -> None:
        super().__init__(("127.0.0.1", 0), partial(Handler, directory=str(pages)))
        self.page, self.query = b"", ""
        self.rewards: list[float] = []


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        url = urlsplit(self.path)
        if url.path not in ("/", "/query", "/reward"):
            super().do_GET()
            return
        if url.path == "/query":
            self.server.query = parse_qs(url.query)["value"][0]
        if url.path == "/reward":
            self.server.rewards.append(float(parse_qs(url.query)["value"][0]))
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(self.server.page)

    def log_message(self, *_: object) -> None:
        pass


def pages_of(folder: Path) -> Path:
    if not (pages := folder / "package" / "miniwob" / "html").is_dir():
        subprocess.run(["pip", "install", "-q", "--no-deps", "--target", folder / "package", PACKAGE], check=True)
    return pages


def attempt(site: Site, pages: Path, name: str, args: argparse.Namespace) -> dict:
    harness = HARNESS.replace("SEED", json.dumps(str(args.seed)))
    site.page = (pages / "miniwob" / f"{name}.html").read_bytes() + harness.encode()
    site.query, site.rewards = "", []
    url = f"http://127.0.0.1:{site.server_port}/"
    tools = [browser(url)]
    worker = Worker("clerk", instructions=INSTRUCTIONS, tools=tools, evidence="off", max_turns=args.turns, attempts=1)
    task = {"id": "task", "worker": "clerk", "objective": "Load the page."}
    team, store = Supervisor("miniwob", workers=[worker], supervise=False), args.folder / "store"
    # A worker does not obey a page, so the page is loaded once to get the instruction that the seed draws.
    team.run(name, plan=[task], model=ScriptedModel([call("browser_open", url=url), "done"]), store=store)
    if not site.query:
        raise SystemExit(f"The page of {name} gave no instruction. Run again, to go on from it.")
    task["objective"] = f"At {url} : {site.query}"
    task |= {} if args.all_tools else {"allowed_tools": FEW_TOOLS}
    began = time.monotonic()
    result = team.run(name, plan=[task], model=args.model, store=store, cache=False)
    return {
        "task": name,
        "reward": site.rewards[0] if site.rewards else None,  # Loading the page again gives no second try.
        "status": result.status,
        "run": result.id,
        "tokens": result.usage.tokens,
        "seconds": round(time.monotonic() - began),
    }


def report(names: list[str], rows: dict[str, dict]) -> None:
    done = [rows[name] for name in names if name in rows]
    for row in done:
        reward = "unfinished" if row["reward"] is None else f"{row['reward']:.2f}"
        cost = f"{row['tokens']:>7,} tokens {row['seconds']:>5} s"
        print(f"{row['task']:32} {reward:>10} {row['status']:10} {cost}  {row['run']}")
    rewards = [row["reward"] or 0 for row in done]
    print(f"{sum(each == 1 for each in rewards)} of {len(done)} tasks had the full reward.", end=" ")
    print(f"{sum(0 < each < 1 for each in rewards)} had a part of it, and {len(names) - len(done)} were not run.")
    succeeded = [row["reward"] == 1 for row in done if row["status"] == "succeeded"]
    print(f"Of the {len(succeeded)} runs that succeeded, {succeeded.count(False)} did not have the full reward.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True, help="Use one for each model and setting.")
    parser.add_argument("--model", default="local")
    parser.add_argument("--tasks", nargs="+", metavar="NAME", help="In place of the 20 that the seed draws.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--turns", type=int, default=7, help="Model calls for one task.")
    parser.add_argument("--all-tools", action="store_true", help="By default only open, click, type and select.")
    parser.add_argument(
        "--minutes", type=float, default=float("inf"), help="No task starts after this. 0 only reports."
    )
    args = parser.parse_args()
    pages, scores = pages_of(args.folder), args.folder / "scores.jsonl"
    every = sorted(path.stem for path in (pages / "miniwob").glob("*.html"))
    names = args.tasks or Random(args.seed).sample(every, 20)
    if unknown := sorted(set(names) - set(every)):
        parser.error(f"{PACKAGE} has no task {', '.join(unknown)}. Its tasks: {', '.join(every)}.")
    rows = {row["task"]: row for row in map(json.loads, scores.read_text().splitlines() if scores.exists() else ())}
    site, deadline = Site(pages), time.monotonic() + 60 * args.minutes
    threading.Thread(target=site.serve_forever, daemon=True).start()
    for name in names:
        if name not in rows and time.monotonic() < deadline:
            rows[name] = attempt(site, pages, name, args)
            with scores.open("a") as file:
                print(json.dumps(rows[name]), file=file)
    report(names, rows)


if __name__ == "__main__":
    main()
