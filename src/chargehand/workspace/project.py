"""Reads a user's folder as a workspace starts from it: which files belong, and which git repository they are in."""

import asyncio
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from chargehand.contracts.plans import digest
from chargehand.contracts.tools import ToolError
from chargehand.workspace.exclusions import is_credential
from chargehand.workspace.git import NoRepositoryError, run_git
from chargehand.workspace.repository import Repository, is_file
from chargehand.workspace.scratch import remove_tree, sweep

REPOSITORIES = "workspaces"
"""The folder in a store's cache that has a repository for each user's folder."""
MAX_FILES, MAX_BYTES = 200_000, 2 * 2**30
_TEST = re.compile(
    r"(^|/)(tests?|specs?|__tests__|testdata|testing)/|(^|/)(test_[^/]*|tests?\.\w+)$|[._-](test|spec)\.\w+$|Tests?\.\w+$"
)
_TEST_SETTINGS = re.compile(r"(^|/)(conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|(jest|vitest)\.config\.\w+)$")
_BUILD_PRODUCT = re.compile(r"\.(py|so(\.\d+)*|dylib|node)$|\.egg-info/|(^|/)\.gitignore$")
_ENVIRONMENT = re.compile(r"(.+/)(pyvenv\.cfg|conda-meta/history)")
_GENERATED_NAME = re.compile(r"(^|/)_*version_*\.py$|_pb2(_grpc)?\.py$")
_GENERATED_HEADER = re.compile(rb"^#.*(@generated|generated (by|from)|(auto-?|automatically )generated)", re.I | re.M)
_SETTINGS_NAME = re.compile(r"settings|config|secret|local|keys?\b|token|passw", re.I)


class GitFacts(NamedTuple):
    """What is borrowed from the repository that a folder is in."""

    object_format: str = "sha1"
    objects: Path | None = None
    head_tree: str = ""
    """The folder's tree in the last commit."""


def is_test(path: str) -> bool:
    return bool(_TEST.search(path)) or configures_tests(path)


def configures_tests(path: str) -> bool:
    return bool(_TEST_SETTINGS.search(path))


def git_facts(root: Path) -> GitFacts:
    """The defaults for a folder that is in no repository, or that its repository ignores.

    Raises ToolError if git refuses the repository. As a plain folder, it would show files that the user has excluded.
    """
    try:
        found = run_git(root, "rev-parse", "--show-object-format", "--path-format=absolute", "--git-path", "objects")
    except NoRepositoryError:
        return GitFacts()
    listed = _listed(root, "--cached", "--others", "--exclude-standard", "--directory", "--no-empty-directory")
    if not listed and not (root / ".git").exists():
        return GitFacts()
    object_format, _, objects = os.fsdecode(found).removesuffix("\n").partition("\n")
    try:
        head_tree = run_git(root, "rev-parse", "--verify", "--quiet", "HEAD:./").decode().strip()
    except ToolError:
        head_tree = ""
    return GitFacts(object_format, Path(objects), head_tree)


def repository_for(root: Path, cache: Path, object_format: str, objects: Path | None) -> Repository:
    return Repository(cache.absolute() / REPOSITORIES / digest(str(root), object_format), object_format, objects)


def clear_repositories(cache: Path) -> None:
    """Deletes the cache's copies of users' files. A run that is retried or forked rebuilds what it needs."""
    sweep(cache)
    remove_tree(cache / REPOSITORIES)


async def project_files(repository: Repository, root: Path, store: Path) -> tuple[list[str], list[str]]:
    """The files that make up the project, and the ignored ones that its code may need, such as compiled modules.

    Credentials are left out, unless they are the fixtures of tests. So is the run's own `store`.
    """
    paths, ignored = await _candidates(repository, root)
    own = f"{os.path.relpath(store, root)}/"

    def wanted(names: Iterable[str]) -> Iterator[str]:
        safe = (each for each in names if not is_credential(each) or (is_test(each) and ".env" not in each))
        return (each for each in safe if not each.startswith(own) and is_file(root, each))

    def select() -> tuple[list[str], list[str]]:
        kept = list(islice(wanted(paths), MAX_FILES + 1))
        if len(kept) > MAX_FILES or sum(os.lstat(root / each).st_size for each in kept) > MAX_BYTES:
            raise ToolError(
                f"{root} has more than {MAX_FILES:,} files or {MAX_BYTES >> 30} GB, and each task would copy them. "
                "Name a folder inside it, or list what isn't source in a .gitignore."
            )
        folders = (root / each for each in ignored if _may_hold_products(root, each))
        inner = (each.relative_to(root).as_posix() for folder in folders for each in folder.rglob("*"))
        products = filter(_BUILD_PRODUCT.search, dict.fromkeys([*ignored, *inner]))
        return kept, [each for each in wanted(products) if _is_generated(root, each)]

    return await asyncio.to_thread(select)


def _may_hold_products(root: Path, path: str) -> bool:
    """Whether an ignored folder is a Python package's metadata or one of its subpackages."""
    folder = root / path
    if not path.endswith("/") or folder.name == "node_modules" or os.path.exists(folder / "pyvenv.cfg"):
        return False
    return folder.suffix == ".egg-info" or (
        folder.name.isidentifier() and os.path.isfile(folder.parent / "__init__.py")
    )


def _is_generated(root: Path, path: str) -> bool:
    """False for a module that a person may have written, since those are mostly ignored for the secrets in them."""
    if not path.endswith(".py") or _GENERATED_NAME.search(path):
        return True
    if _SETTINGS_NAME.search(path):
        return False
    try:
        with (root / path).open("rb") as file:
            return bool(_GENERATED_HEADER.search(file.read(1000)))
    except OSError:
        return False


async def _candidates(repository: Repository, root: Path) -> tuple[list[str], list[str]]:
    """The files that git would commit, with those of submodules, and what it would ignore."""
    ignoring = ("--others", "--ignored", "--exclude-standard", "--directory")
    if (await asyncio.to_thread(git_facts, root)).objects:
        paths = await asyncio.to_thread(_listed, root, "--cached", "--others", "--exclude-standard")
        ignored = await asyncio.to_thread(_listed, root, *ignoring)
    else:
        with tempfile.TemporaryDirectory() as folder:
            index = Path(folder, "index")
            paths, ignored = [
                _names(await repository.git("ls-files", "-z", *options, index=index, files=root))
                for options in (("--others", "--exclude-standard"), ignoring)
            ]
    environments = tuple(found[1] for each in paths if (found := _ENVIRONMENT.fullmatch(each)))
    paths = [each for each in paths if not each.startswith(environments) and "__pycache__/" not in each]
    for path in await asyncio.to_thread(_repositories, root, paths):
        if not (root / path).is_symlink():
            paths += [f"{path.rstrip('/')}/{each}" for each in (await _candidates(repository, root / path))[0]]
    return paths, ignored


def _repositories(root: Path, paths: list[str]) -> list[str]:
    return [each for each in paths if os.path.lexists(f"{root}/{each}/.git")]


def _listed(root: Path, *options: str) -> list[str]:
    return _names(run_git(root, "ls-files", "-z", *options))


def _names(output: bytes) -> list[str]:
    return list(dict.fromkeys(os.fsdecode(each) for each in output.split(b"\0") if each))
