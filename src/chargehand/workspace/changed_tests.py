"""Finds what a patch does to a project's tests, and whether the check passes only because it weakened them."""

import re
from collections.abc import Awaitable, Callable, Sequence
from pathlib import PurePosixPath

from chargehand.contracts.changes import Changes, CheckRun, FileChange
from chargehand.workspace.project import configures_tests, is_test
from chargehand.workspace.repository import Repository, split_paths
from chargehand.workspace.scope import printable

_SHARED_SETTINGS = re.compile(r"(^|/)(pyproject\.toml|setup\.cfg|package\.json|Cargo\.toml|Makefile|justfile)$")
_TEST_SETTING = re.compile(r"\b(py|unit)?test|\bcheck\b|addopts|jest|mocha")
_CHECK_SCRIPT = re.compile(r"(^|[/_-])(check|tests?|verify|lint|ci)s?(\.\w+)?$")
_REPLACES_RUNNER = re.compile(r"(pytest|unittest|sitecustomize)(\.py$|/)")
_CASE = re.compile(r"\b(assert|expect\b|raises\b|(def|func|fn) [tT]est|(it|test)\()|@Test\b|#\[test\]")
_TABLE_ROW = re.compile(r"""\s*[(\[{"'\d].*,\s*$""")
_SELECTS = re.compile(
    r"""(addopts|pytest)\b.*[\s"']-[km]|^\s*["']?-[km]|testpaths|python_(files|classes|functions)"""
    r"|test(Match|Regex|NamePattern|PathIgnorePatterns)"
)
_DISABLES = re.compile(
    r"\b(skip(if|If|Unless|Test)?|Skip(Test)?|importorskip|xfail|expectedFailure|xit|xdescribe)\b|\.only\(|@Disabled"
    r"|@Ignore|#\[ignore|__test__|deselect|collect_ignore|--ignore|--co\b|--collect-only|norecursedirs|exitstatus"
    r"|pytest_(collection_modifyitems|ignore_collect|runtest_makereport)|\bexit[ (]0|\|\| true"
    r"|^\s*return\s*$"
)


def changed_tests(files: Sequence[FileChange], command: str) -> list[FileChange]:
    """The changes to existing tests, and to the files that say how `command` runs them."""
    return [
        each
        for each in files
        if _configures(each, command) or (each.status != "added" and is_test(each.old_path or each.path))
    ]


async def weakened_tests(
    changes: Changes, unfixed: str | None, repository: Repository, check: Callable[[str], Awaitable[CheckRun]]
) -> list[str]:
    """The changed tests that a passing check depends on, and that a person must therefore judge.

    A change of behaviour has to change what tests expect, so that counts only where the check failed to begin with.
    `unfixed` is the tree that fixing tasks began with. It has the run's own new tests, which they may have taken out.
    """
    assert changes.check is not None
    tests = changed_tests(changes.files, command := changes.check.command)
    removed = _removed_names([each for each in changes.files if each not in tests and not is_test(each.path)])

    async def needed(files: Sequence[FileChange], start: str) -> list[str]:
        """The files' paths, if the check fails with them as they were in `start`."""
        if not (paths := {path for each in files for path in (each.path, each.old_path)}):
            return []
        differences = await repository.differences(start, changes.tree)
        originals = {path: old for path, (old, _) in differences.items() if printable(path) in paths}
        passed = (await check(await repository.changed(changes.tree, originals))).passed
        return [] if passed else [each.old_path or each.path for each in files]

    if tests and not await _has_tests(repository, changes.base):
        tests = [each for each in tests if not _is_settings(each.path)]  # A project's first tests need settings.
    disabled = [each for each in tests if _disables(each, removed)]
    suspects = [each for each in tests if each in disabled or _rewrites(each, command)]
    if suspects != disabled and (await check(changes.base)).passed:
        suspects = disabled
    if (found := await needed(suspects, changes.base)) or unfixed is None:
        return found
    fixed = changed_tests(await repository.patch(unfixed, changes.tree), command)
    return await needed([each for each in fixed if _disables(each, removed)], unfixed)


async def _has_tests(repository: Repository, tree: str) -> bool:
    return any(map(is_test, split_paths(await repository.git("ls-tree", "-rz", "--name-only", tree))))


def _is_settings(path: str) -> bool:
    return configures_tests(path) or bool(_SHARED_SETTINGS.search(path))


def _configures(file: FileChange, command: str) -> bool:
    path = file.old_path or file.path
    if _SHARED_SETTINGS.search(path):
        return bool(_TEST_SETTING.search(file.patch))
    if file.status == "added":
        return configures_tests(path) or bool(_REPLACES_RUNNER.match(path))
    named = path in (word.removeprefix("./") for word in re.findall(r"[\w./-]+", command))
    return configures_tests(path) or (named and bool(_CHECK_SCRIPT.search(path)))


def _disables(file: FileChange, removed_names: set[str]) -> bool:
    """Whether the change switches tests off, or takes out some that are not tests of code which the patch removes."""
    old, new = _lines(file, "-"), _lines(file, "+")
    if _REPLACES_RUNNER.match(file.path) or _count(_DISABLES, new) > _count(_DISABLES, old):
        return True
    if _is_settings(file.path) and _count(_SELECTS, new):
        return True
    if file.status == "renamed" and not is_test(file.path):
        return True
    return _count(_CASE, new) < _count(_CASE, old) and removed_names.isdisjoint(_words(old))


def _rewrites(file: FileChange, command: str) -> bool:
    """Whether the change replaces something that tests expect, or that says how they run."""
    old = _lines(file, "-")
    if _configures(file, command):
        return file.status != "added" and bool(old or _count(_TEST_SETTING, _lines(file, "+")))
    return file.status != "modified" or bool(_count(_CASE, old)) or any(map(_TABLE_ROW.match, old))


def _removed_names(files: Sequence[FileChange]) -> set[str]:
    """The names of deleted modules, and the words of removed lines that are neither in nor near the new ones."""
    modules = {PurePosixPath(each.path).stem for each in files if each.status == "deleted"}
    old, new = (_words([line for each in files for line in _lines(each, marks)]) for marks in ("-", "+ "))
    return modules | (old - new)


def _lines(file: FileChange, marks: str) -> list[str]:
    """The lines of the file's hunks that begin with one of these characters."""
    return [each[1:] for each in file.patch.partition("\n@@")[2].split("\n")[1:] if each.startswith(tuple(marks))]


def _count(pattern: re.Pattern[str], lines: Sequence[str]) -> int:
    return sum(bool(pattern.search(each)) for each in lines)


def _words(lines: Sequence[str]) -> set[str]:
    return set(re.findall(r"[^\W\d]\w{2,}", "\n".join(lines)))
