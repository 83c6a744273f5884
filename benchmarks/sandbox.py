"""What a `shell` call costs beyond the bare command, in a repository of many files.

    python benchmarks/sandbox.py [--files 20000] [--commands 20]

A call is timed from one request to a scripted model until the next. So it includes the sandbox, the search for changed
files, and the journal.
"""

import argparse
import os
import resource
import subprocess
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from chargehand import Supervisor, Worker
from chargehand.testing import ScriptedModel, call
from chargehand.tools import workspace

FOLDER_FILES = 100
CASES = {
    "reads a file": ("cat pkg0/m0.py # {}", {}),
    "changes a file": ("echo {} >> pkg0/m0.py", {}),
    "replaces a file": ("sed -i '1s/=.*/= {}/' pkg0/m1.py", {}),
    "makes a folder": ("mkdir new{0} && echo > new{0}/m.py", {}),
    "reads, scope of one folder": ("cat pkg0/m0.py # {}", {"scope": ["pkg0/"]}),
}


def clocks() -> tuple[float, float]:
    """Wall time, and the CPU time of this process and its children."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime


def medians(marks: list[tuple[float, float]]) -> list[float]:
    return [1000 * median(after[at] - before[at] for before, after in pairwise(marks)) for at in (0, 1)]


def make_repository(root: Path, files: int) -> None:
    for number in range(files):
        (folder := root / f"pkg{number // FOLDER_FILES}").mkdir(parents=True, exist_ok=True)
        (folder / f"m{number % FOLDER_FILES}.py").write_text(f"VALUE = {number}\n")
    git = ["git", "-c", "user.name=b", "-c", "user.email=b@example.com", "-c", "gc.auto=0"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"], ["gc", "-q"]):
        subprocess.run([*git, *words], cwd=root, check=True)


def bare(root: Path, commands: list[str]) -> list[float]:
    marks = [clocks()]
    for command in commands:
        subprocess.run(["bash", "-c", command], cwd=root, capture_output=True, check=True)
        marks.append(clocks())
    return medians(marks)


def through_shell(root: Path, commands: dict[str, list[str]]) -> dict[str, list[float]]:
    """Each case is a task, and they run one after another."""
    names, marks = list(commands), {name: [] for name in commands}

    def reply(request):
        name = names[int(request.messages[1].content.rpartition("Run case ")[2].split()[0])]
        marks[name].append(clocks())
        left = commands[name][len(marks[name]) - 1 :]
        return call("shell", command=left[0]) if left else "Done."

    turns = len(commands[names[0]]) + 2
    worker = Worker("coder", tools=[workspace(root)], model=ScriptedModel(reply), max_turns=turns)
    plan = [
        {"id": f"t{at}", "worker": "coder", "objective": f"Run case {at}", "after": [f"t{at - 1}"][:at], **packet}
        for at, (_, packet) in enumerate(CASES.values())
    ]
    result = Supervisor("bench", workers=[worker], plan=plan).run("Run")
    assert [each.exit_code for each in result.changes.commands] == [0] * sum(map(len, commands.values())), result.error
    return {name: medians(each[1:]) for name, each in marks.items()}  # The first call also waits for the copy.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=20_000)
    parser.add_argument("--commands", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CHARGEHAND_STORE"] = f"{folder}/store"
        make_repository(root := Path(folder, "repository"), arguments.files)
        print(f"{arguments.files:,} files, median ms, load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
        print(f"{'command':28}{'bare':>8}{'shell':>8}{'added':>8}{'added CPU':>11}")
        commands = {name: [each.format(at) for at in range(arguments.commands)] for name, (each, _) in CASES.items()}
        for name, (wall, cpu) in through_shell(root, commands).items():
            bare_wall, bare_cpu = bare(root, commands[name])
            print(f"{name:28}{bare_wall:8.0f}{wall:8.0f}{wall - bare_wall:8.0f}{cpu - bare_cpu:11.0f}", flush=True)


if __name__ == "__main__":
    main()
