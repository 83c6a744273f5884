"""Tells files that hold data from those that may hold code. A name alone never keeps a file from a reviewer.

Finds the untracked files that git ignores and that a review must still know of.
"""

import os
import re
from pathlib import Path, PurePosixPath

from chargehand.workspace.exclusions import IgnoreRules
from chargehand.workspace.git import run_git
from chargehand.workspace.scope import ScopedTree, ScopeMatcher, is_hidden

LOCK_FILES = frozenset(
    """package-lock.json npm-shrinkwrap.json packages.lock.json pnpm-lock.yaml yarn.lock bun.lock bun.lockb deno.lock
    uv.lock poetry.lock pdm.lock pixi.lock pipfile.lock cargo.lock gemfile.lock composer.lock podfile.lock pubspec.lock
    flake.lock go.sum""".split()  # noqa: SIM905
)
_DATA = frozenset(
    """png jpg jpeg gif webp avif heic bmp tif tiff ico icns psd mp3 wav ogg flac m4a mp4 mov webm mkv avi
    ttf otf woff woff2 eot pdf doc docx xls xlsx ppt pptx odt ods odp zip gz tgz bz2 xz zst 7z tar
    csv tsv jsonl ndjson log map parquet arrow npy npz h5 db sqlite sqlite3 dat bin mo""".split()  # noqa: SIM905
)
_CODE = frozenset(
    """py pyw pyx pth ipynb js mjs cjs jsx ts mts cts tsx vue svelte html htm php rb pl pm lua r jl go rs zig
    c h cc cpp cxx hpp m mm cs fs java kt kts scala groovy gradle clj swift dart ex exs erl hs ml
    sh bash zsh fish ps1 psm1 bat cmd vbs sql tf mk""".split()  # noqa: SIM905
)
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]")


def name_of(path: str) -> str:
    return path.rpartition("/")[2].lower()


def suffix_of(path: str) -> str:
    return PurePosixPath(path).suffix[1:].lower()


def is_data(path: str) -> bool:
    """Whether the name is that of a lock file, an image, a table or the like, which nothing runs as it is."""
    return suffix_of(path) in _DATA or name_of(path) in LOCK_FILES or name_of(path) in (".ds_store", "thumbs.db")


def is_code(path: str) -> bool:
    return suffix_of(path) in _CODE or name_of(path) in ("dockerfile", "makefile")


def is_binary(path: str, content: bytes) -> bool:
    """Git goes by one NUL byte, which a script may hold in a comment, and UTF-16 text holds throughout."""
    if len(_CONTROL.findall(content)) > 1 + len(content) // 50:
        return True
    return is_data(path) and b"\0" in content and "\ufffd" in content.decode(errors="replace")


def untracked(folder: Path, *options: str) -> list[str]:
    listed = run_git(folder, "ls-files", "-z", "--others", "--exclude-standard", *options)
    return [os.fsdecode(name) for name in listed.split(b"\0") if name]


def named_by(scope: tuple[str, ...], folder: Path) -> list[str]:
    """The ignored files that the scope names."""
    usual = ScopeMatcher(folder, (), exclusions=True)
    named = {path for path in ScopedTree(folder, (scope,)).survey().paths if not usual.admits(path)} if scope else set()
    return [path for path in untracked(folder, "--ignored") if path in named] if named else []


def newly_ignored(folder: Path, prefix: str, commit: str) -> list[tuple[str, bool]]:
    """What only the change's own edits to a `.gitignore` exclude, each with whether it holds code."""
    top = Path(os.path.realpath(folder), *[".."] * prefix.count("/")).resolve()
    differing = run_git(top, "diff", "--name-only", "-z", "--no-renames", commit, "--")
    paths = [*map(os.fsdecode, differing.split(b"\0")), *untracked(top)]
    edited = {path for path in paths if path.rpartition("/")[2] == ".gitignore"}
    if not edited:
        return []

    def earlier(path: str) -> bytes | None:
        if path not in edited:
            return None
        existed = run_git(top, "ls-tree", commit, "--", path)
        return run_git(top, "cat-file", "blob", f"{commit}:{path}") if existed else b""

    before, now = IgnoreRules(top, earlier), IgnoreRules(top)
    found: dict[str, bool] = {}
    for path in untracked(folder, "--ignored"):
        names = path.split("/")
        # Installed packages and tools' caches are nobody's change.
        if any(is_hidden(name) or name == "site-packages" for name in names[:-1]) or before.hides(prefix + path):
            continue
        places = ("/".join(names[:end]) for end in range(1, len(names)))
        place = next((f"{each}/" for each in places if now.excludes(prefix + each, folder=True)), path)
        if now.hides(prefix + path):
            found[place] = found.get(place, False) or is_code(path)
    return list(found.items())
