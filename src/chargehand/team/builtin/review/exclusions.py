"""Tells files that hold data from files that may hold code. A name alone never keeps a file from a reviewer."""

import re
from pathlib import PurePosixPath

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
    """Whether content is binary.

    Git's test, one NUL byte, is not used: a script may hold one in a comment, and UTF-16 text holds them throughout.
    """
    if len(_CONTROL.findall(content)) > 1 + len(content) // 50:
        return True
    return is_data(path) and b"\0" in content and "\ufffd" in content.decode(errors="replace")
