"""A git repository of our own, which hashes, copies, merges and compares the files of a user's folder.

Its configuration, attributes and indexes are ours, and lie outside every copy, so git runs nothing that a repository or
a worker names. It borrows the objects of the user's repository, and adds none to it.
"""

import asyncio
import os
import re
import stat
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from chargehand.contracts.changes import FileChange, FileStatus
from chargehand.contracts.tools import ToolError
from chargehand.workspace.disk import locked
from chargehand.workspace.scope import printable

SYMLINK_MODE, EXECUTABLE_MODE, FILE_MODE, _SUBMODULE_MODE = "120000", "100755", "100644", "160000"
_CONFIG = """[core]
repositoryformatversion = 1
bare = true
filemode = true
hooksPath = /dev/null
excludesFile = /dev/null
attributesFile = /dev/null
fsmonitor = false
quotePath = true
[index]
version = 4
[checkout]
workers = 0
[extensions]
objectformat = {}
"""
# This file outranks any .gitattributes, so content is never converted and a merge never picks a side by itself.
_ATTRIBUTES = "* -text -filter -ident !eol !working-tree-encoding !merge !conflict-marker-size\n"
_BY_PRODUCTS = (
    *("__pycache__/", "*.py[co]", "*.egg-info/", ".venv/", "node_modules/", ".chargehand/", ".DS_Store"),
    *(".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".tox/", ".nox/", ".coverage", ".coverage.*"),
)
_ENVIRONMENT = {"LC_ALL": "C", "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull, "GIT_ATTR_NOSYSTEM": "1"}
_SIGNATURE = "chargehand <> 0 +0000"
_STATUSES: dict[str, FileStatus] = {"A": "added", "D": "deleted", "R": "renamed"}
_SECTION = re.compile(rb"^(?=diff --git )", re.MULTILINE)


class Entry(NamedTuple):
    """A file in a tree."""

    mode: str
    blob: str


class Repository:
    """A bare repository in `folder`, which is made on first use. Several processes may share it."""

    def __init__(self, folder: Path, object_format: str = "sha1", borrowed: Path | None = None) -> None:
        self.folder = folder
        for name in ("objects/info", "refs", "info"):
            (folder / name).mkdir(0o700, parents=True, exist_ok=True)
        files = {
            "HEAD": "ref: refs/heads/main\n",
            "config": _CONFIG.format(object_format),
            "info/attributes": _ATTRIBUTES,
            "info/exclude": "\n".join(_BY_PRODUCTS),
            "info/binary": "* -diff\n",
            "objects/info/alternates": f"{borrowed or ''}\n",
        }
        with locked(folder.resolve()):
            for name, text in files.items():
                if not (path := folder / name).exists() or path.read_bytes() != os.fsencode(text):
                    (part := folder / "part").write_bytes(os.fsencode(text))
                    part.replace(path)

    async def git(
        self,
        *args: str,
        given: bytes = b"",
        index: Path | None = None,
        git_dir: Path | None = None,
        files: Path | None = None,
        ok_codes: Collection[int] = (0,),
    ) -> bytes:
        """What git prints. Raises ToolError. Cancelling kills git.

        `files` is its working tree, and `git_dir` has the HEAD and the index that belong to that.
        """
        environment = {"PATH": os.environ.get("PATH", os.defpath), "GIT_DIR": str(self.folder), **_ENVIRONMENT}
        environment |= {"GIT_INDEX_FILE": str(index)} if index else {}
        environment |= {"GIT_DIR": str(git_dir), "GIT_COMMON_DIR": str(self.folder)} if git_dir else {}
        environment |= {"GIT_WORK_TREE": str(files)} if files else {}
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                "git", *args, cwd=files or self.folder, env=environment, stdin=pipe, stdout=pipe, stderr=pipe
            )
        except OSError as error:
            raise ToolError(f"A workspace needs git 2.38 or later, which could not be started: {error}.") from None
        try:
            output, errors = await process.communicate(given)
        except BaseException:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
            raise
        if process.returncode not in ok_codes:
            raise ToolError(f"git {args[0]} failed: {' '.join(errors.decode(errors='replace').split())[:500]}")
        return output

    async def require_version(self) -> None:
        found = re.search(rb"(\d+)\.(\d+)", await self.git("version"))
        if found and (int(found[1]), int(found[2])) < (2, 38):
            raise ToolError(f"A workspace needs git 2.38 or later, and this is {found[0].decode()}. Upgrade git.")

    async def has(self, id: str) -> bool:
        return not (await self.git("cat-file", "--batch-check", given=f"{id}\n".encode())).endswith(b"missing\n")

    async def hash(self, kind: str, data: bytes) -> str:
        return _id(await self.git("hash-object", "-w", "-t", kind, "--stdin", given=data))

    async def commit(self, tree: str, parents: Iterable[str] = ()) -> str:
        """A commit that has the same hash on every machine."""
        lines = [f"tree {tree}", *(f"parent {each}" for each in dict.fromkeys(parents))]
        return await self.hash(
            "commit", "\n".join([*lines, f"author {_SIGNATURE}\ncommitter {_SIGNATURE}\n\n"]).encode()
        )

    async def read(self, blobs: Iterable[str]) -> dict[str, bytes]:
        if not (wanted := list(dict.fromkeys(blobs))):
            return {}
        output, found, at = await self.git("cat-file", "--batch", given="\n".join([*wanted, ""]).encode()), {}, 0
        for blob in wanted:
            header = output[at : (start := output.index(b"\n", at) + 1)].split()
            if header[-1] == b"missing":
                raise ToolError(f"The git object {blob} is missing. Fetch the commit that the run began from.")
            found[blob], at = output[start : start + int(header[2])], start + int(header[2]) + 1
        return found

    async def write(self, contents: Sequence[bytes]) -> list[str]:
        """Stores blobs, and returns their hashes."""
        if not contents:
            return []
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            for number, data in enumerate(contents):
                Path(folder, str(number)).write_bytes(data)
            names = "".join(f"{Path(folder).name}/{number}\n" for number in range(len(contents))).encode()
            return (await self.git("hash-object", "-w", "--no-filters", "--stdin-paths", given=names)).decode().split()

    async def tree_of(self, files: Path, paths: Iterable[str]) -> str:
        """The tree of these files, byte for byte as they are on the disk."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            index = Path(folder, "index")
            await self.git("update-index", "--add", "-z", "--stdin", given=join_paths(paths), index=index, files=files)
            return _id(await self.git("write-tree", index=index))

    async def changed(self, tree: str, entries: Mapping[str, Entry | None]) -> str:
        """The tree with these files put in or, for None, taken out."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            await self.git("read-tree", tree, index=(index := Path(folder, "index")))
            removed = (f"0 {'0' * len(tree)}\t{path}" for path, each in entries.items() if each is None)
            added = (f"{each.mode} {each.blob}\t{path}" for path, each in entries.items() if each)
            await self.git("update-index", "-z", "--index-info", given=join_paths([*removed, *added]), index=index)
            return _id(await self.git("write-tree", index=index))

    async def differences(self, old: str, new: str) -> dict[str, tuple[Entry | None, Entry | None]]:
        """Each file that differs between two trees, as it is in both."""
        if old == new:
            return {}
        fields = split_paths(await self.git("diff-tree", "-r", "-z", "--no-renames", old, new))
        found = {}
        for record, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, new_mode, old_blob, new_blob, _ = record[1:].split()
            found[path] = (_entry(old_mode, old_blob), _entry(new_mode, new_blob))
        return found

    async def renames(self, old: str, new: str) -> dict[str, str]:
        """The old path of each file that was renamed between two trees, by its new one."""
        fields = split_paths(await self.git("diff-tree", "-r", "-z", "--find-renames", "--diff-filter=R", old, new))
        return dict(zip(fields[2::3], fields[1::3], strict=True))

    async def merge(self, ours: str, theirs: str) -> tuple[str, list[str]]:
        """The tree that two commits merge to, and the files that conflict in it."""
        options = ("--write-tree", "-z", "--name-only", "--no-messages")
        fields = split_paths(await self.git("merge-tree", *options, ours, theirs, ok_codes=(0, 1)))
        if not fields:
            raise ToolError("git could not merge the changes.")
        return fields[0], fields[1:]

    async def patch(self, old: str, new: str) -> list[FileChange]:
        """The diff by file. One that is not UTF-8 gets a binary patch, so that JSON can carry it exactly."""
        command = ("diff-tree", "-r", "--find-renames", old, new)
        fields = iter(split_paths(await self.git(*command, "-z")))
        sections = _SECTION.split(await self.git(*command, "--patch", "--binary"))[1:]
        if not all(map(is_utf8, sections)):
            binary = await self.git("-c", f"core.attributesFile={self.folder}/info/binary", *command, "-p", "--binary")
            pairs = zip(sections, _SECTION.split(binary)[1:], strict=True)
            sections = [text if is_utf8(text) else packed for text, packed in pairs]
        changes, texts = [], iter(sections)
        for record in fields:
            letter = record.split()[-1][0]
            old_path = printable(next(fields)) if letter == "R" else None
            # A file that became a link is deleted in one section, and added in the next.
            text = (next(texts) + (next(texts) if letter == "T" else b"")).decode()
            changes.append(FileChange(printable(next(fields)), _STATUSES.get(letter, "modified"), text, old_path))
        return changes


def is_file(root: Path, path: str) -> bool:
    """Whether `path` is a file or a link that git can record, with no link on the way to it. `root` must be real."""
    parent = os.path.dirname(full := os.path.join(root, path))
    try:
        mode = os.lstat(full).st_mode
    except OSError:
        return False
    return (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and os.path.realpath(parent) == parent


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _entry(mode: str, blob: str) -> Entry | None:
    return Entry(mode, blob) if int(mode) and mode != _SUBMODULE_MODE else None


def _id(output: bytes) -> str:
    return output.decode().strip()


def split_paths(output: bytes) -> list[str]:
    return [os.fsdecode(each) for each in output.split(b"\0") if each]


def join_paths(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(each) + b"\0" for each in paths)
