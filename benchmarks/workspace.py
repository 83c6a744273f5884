"""Times a workspace: opening one on a large repository, and four tasks side by side."""

import argparse
import asyncio
import os
import subprocess
import tempfile
import time
from pathlib import Path

from chargehand import Supervisor, Worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import workspace

MODEL_SECONDS = (2.0, 2.5, 3.0, 3.5)


def make_repository(root: Path, files: int) -> Path:
    for number in range(files):
        (folder := root / f"package{number // 50}").mkdir(parents=True, exist_ok=True)
        (folder / f"module{number}.py").write_text(f"VALUE = {number}\n" + "# A line of a source file.\n" * 40)
    for command in (
        "init -q",
        "add .",
        "-c user.name=b -c user.email=b@example.com -c gc.auto=0 commit -qm first",
        "gc -q",
    ):
        subprocess.run(["git", *command.split()], cwd=root, check=True)
    return root


def run(root: Path, reply, plan: list[dict]) -> float:
    coder = Worker("coder", tools=[workspace(root)], model=ScriptedModel(reply))
    began = time.monotonic()
    result = Supervisor("b", workers=[coder], plan=plan).run("Go", store=root.with_name("store"))
    if result.status != "succeeded" or any(task.refusals for task in result.tasks):
        raise SystemExit(f"FAILED: {result.error or result.tasks}")
    return time.monotonic() - began


def position(request) -> tuple[str, int]:
    return request.messages[1].content.rpartition(" ")[2], sum(each.role == "tool" for each in request.messages)


def clocks() -> tuple[float, float]:
    """The time, and the CPU time of this process and its children."""
    return time.monotonic(), sum(os.times()[:4])


def between(earlier: tuple[float, float], later: tuple[float, float]) -> str:
    return f"{later[0] - earlier[0]:.2f} s, {later[1] - earlier[1]:.2f} s of CPU"


def opening(root: Path) -> None:
    """The time is that from a model's reply to its next request, so it includes one write, and recording it."""
    marks: dict[str, list[tuple[float, float]]] = {}

    async def reply(request):
        task, turn = position(request)
        if turn == 0 and task.startswith("parallel"):
            await asyncio.sleep(MODEL_SECONDS[0])
        marks.setdefault(task, []).append(clocks())
        return "done" if turn else call("write_file", path=f"{task}.txt", content="x")

    after = {"first": [], "second": ["first"], "parallel1": ["second"], "parallel2": ["second"]}
    plan = [{"id": id, "worker": "coder", "objective": f"Do {id}", "after": each} for id, each in after.items()]
    began = clocks()
    run(root, reply, plan)
    print(f"reading the user's files: {between(began, marks['first'][0])}")
    for id in ("first", "second"):
        print(f"opening the {id} task's copy, with a model that replies at once: {between(*marks[id])}")
    slower = max(marks["parallel1"], marks["parallel2"], key=lambda each: each[1][0] - each[0][0])
    print(f"the slower of two more at once, after a reply that took {MODEL_SECONDS[0]:g} s: {between(*slower)}")
    began = clocks()
    subprocess.run(["git", "worktree", "add", "-q", "--detach", root.with_name("worktree")], cwd=root, check=True)
    print(f"`git worktree add`: {between(began, clocks())}", flush=True)


def side_by_side(root: Path) -> None:
    async def reply(request):
        task, turn = position(request)
        await asyncio.sleep(MODEL_SECONDS[int(task)])
        steps = [call("write_file", path=f"{task}.txt", content="x"), call("shell", command=f"cat {task}.txt"), "done"]
        return steps[turn]

    plan = [{"id": f"t{number}", "worker": "coder", "objective": f"Do {number}"} for number in range(4)]
    run(root, lambda request: "done", plan[:1])  # The first run pays for imports.
    slowest, together = run(root, reply, plan[-1:]), run(root, reply, plan)
    print(f"four tasks: {together:.2f} s, {together / slowest:.2f} times the slowest alone", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000)
    files = parser.parse_args().files
    with tempfile.TemporaryDirectory() as folder:
        side_by_side(make_repository(Path(folder, "small", "repo"), 200))
        opening(make_repository(Path(folder, "large", "repo"), files))


if __name__ == "__main__":
    main()
