"""Has the `code` team repair functions of real packages, each broken by one seeded mutation, and checks its verdicts.

All its state is in --folder, so it goes on from where it was stopped.
"""

import argparse
import ast
import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from random import Random

from chargehand import Runs
from chargehand.team.builtin.code import code

PACKAGES = {
    "inflection==0.5.1": ["inflection/__init__.py"],
    "toolz==0.12.1": ["toolz/itertoolz.py", "toolz/dicttoolz.py"],
    "boltons==24.0.0": [f"boltons/{name}.py" for name in ("mathutils", "strutils", "iterutils")],
}
TESTS = {
    "toolz==0.12.1": "toolz/tests/test_itertoolz.py toolz/tests/test_dicttoolz.py",
    "boltons==24.0.0": "--noconftest tests/test_mathutils.py tests/test_strutils.py tests/test_iterutils.py",
}
SWAPS = {
    " == ": " != ",
    " != ": " == ",
    " < ": " > ",
    " > ": " < ",
    " + ": " - ",
    " - ": " + ",
    " and ": " or ",
    " or ": " and ",
    "if not ": "if ",
    " is not ": " is ",
}
MAX_LINES = 40
TUNED_ON = 5
"""The prompts were written with the first mutations in view, so those are not scored."""
NO_PLUGINS = "PYTEST_DISABLE_PLUGIN_AUTOLOAD"


def source_of(package: str, folder: Path) -> Path:
    if not (root := folder / "sources" / package.replace("==", "-")).exists():
        downloads = folder / "downloads"
        options = ["--no-deps", "--no-binary", package.partition("=")[0], "-d", downloads]
        subprocess.run(["pip", "download", "-q", *options, package], check=True)
        with tarfile.open(downloads / f"{root.name}.tar.gz") as archive:
            archive.extractall(root.parent, filter="data")
    return root


def check_of(package: str) -> str:
    return f"python -m pytest -q -x --tb=short -p no:cacheprovider {TESTS.get(package, '')}".strip()


def exit_code(package: str, root: Path) -> int:
    """Runs the tests with no part of chargehand. A mutation may loop for ever, so their CPU time is limited."""
    command = ["sh", "-c", 'ulimit -t 20; exec "$@"', "sh", sys.executable, "-B", *check_of(package).split()[1:]]
    environment = os.environ | {NO_PLUGINS: "1"}
    return subprocess.run(command, cwd=root, env=environment, capture_output=True, check=False).returncode


def mutations(package: str, root: Path, random: Random) -> Iterator[dict]:
    """One mutation for each short function, of those that the package's tests catch."""
    found = []
    for path in PACKAGES[package]:
        lines = (text := (root / path).read_text()).split("\n")
        for node in ast.parse(text).body:
            if isinstance(node, ast.FunctionDef) and node.end_lineno - node.lineno < MAX_LINES:
                body = range(node.body[bool(ast.get_docstring(node)) - len(node.body)].lineno - 1, node.end_lineno)
                swaps = [(at, old) for at in body for old in SWAPS if old in lines[at].partition("#")[0]]
                if swaps:
                    at, old = random.choice(swaps)
                    line = lines[at].replace(old, SWAPS[old], 1)
                    found.append({"package": package, "path": path, "function": node.name, "at": at, "line": line})
    random.shuffle(found)
    return (each for each in found if exit_code(package, broken(each, root, root.with_name("trial"))) == 1)


def broken(case: dict, source: Path, root: Path) -> Path:
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(source, root)
    lines = (root / case["path"]).read_text().split("\n")
    lines[case["at"]] = case["line"]
    (root / case["path"]).write_text("\n".join(lines))
    return root


def cases_of(folder: Path, count: int) -> list[dict]:
    if not (file := folder / f"cases-{count}.json").exists():
        sources = {package: source_of(package, folder) for package in PACKAGES}
        if failing := [package for package, root in sources.items() if exit_code(package, root)]:
            raise SystemExit(f"The tests of {', '.join(failing)} fail here even with no mutation.")
        rounds = zip_longest(*(mutations(package, root, Random(0)) for package, root in sources.items()))
        found = (case for each in rounds for case in each if case)
        file.write_text(json.dumps([case for _, case in zip(range(count), found, strict=False)], indent=1))
    return json.loads(file.read_text())


def repair(id: str, case: dict, folder: Path, model: str, fixes: int) -> dict:
    package, runs = case["package"], Runs(store := folder / "store")
    team = code(f"ulimit -t 20; {NO_PLUGINS}=1 {check_of(package)}", max_fixes=fixes)
    root, began = broken(case, source_of(package, folder), folder / "work" / id), time.monotonic()
    if any(each.id == id for each in runs.list()):
        result = team.resume(id, store=store)
    else:
        goal = f"The function `{case['function']}` in {case['path']} has a bug, and a test fails. Fix it."
        result = team.run(goal, id=id, store=store, model=model, files=root)
    if result.patch:
        subprocess.run(["patch", "-sp1"], cwd=root, input=result.patch.encode(), check=True)
    return {
        "reported": result.status == "succeeded",
        "passes": exit_code(package, root) == 0,
        "changed_tests": bool(result.changes and result.changes.changed_tests),
        "fixes": len(result.tasks) - 1,
        "tokens": result.usage.tokens,
        "seconds": round(time.monotonic() - began),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--model", default="local")
    parser.add_argument("--cases", type=int, default=20)
    parser.add_argument("--skip", type=int, default=TUNED_ON, help="how many of the first mutations to leave out")
    parser.add_argument("--fixes", type=int, default=3, help="how many fixing tasks a repair may take")
    parser.add_argument("--prepare", action="store_true", help="only download the packages and choose the mutations")
    args = parser.parse_args()
    (folder := args.folder.absolute()).mkdir(parents=True, exist_ok=True)
    cases, rows = cases_of(folder, args.skip + args.cases)[args.skip :], []
    for number, case in enumerate([] if args.prepare else cases, args.skip):
        if not (file := folder / f"result-{number}.json").exists():
            file.write_text(json.dumps(repair(f"repair-{number}", case, folder, args.model, args.fixes)))
        rows.append(json.loads(file.read_text()))
        print(case["package"], case["function"], rows[-1], flush=True)
    wrong = sum(each["reported"] and not each["passes"] for each in rows)
    passed = sum(each["passes"] and not each["changed_tests"] for each in rows)
    print(f"{len(cases)} cases, {len(rows)} run: {passed} pass, and {wrong} were reported as passing that don't.")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
