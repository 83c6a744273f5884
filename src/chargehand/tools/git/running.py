"""Runs git to read a repository, without running any program that the repository's configuration names."""

import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from chargehand.contracts.tooling import ToolError

MAX_OUTPUT = 50_000_000
TIMEOUT = 60.0

_SETTINGS = {
    "core.fsmonitor": "false",
    "core.hooksPath": os.devnull,
    "core.quotePath": "false",
    "color.ui": "false",
    # Otherwise `git diff` rewrites the index.
    "diff.autoRefreshIndex": "false",
    "diff.orderFile": os.devnull,
    "diff.suppressBlankEmpty": "false",
    "format.pretty": "medium",
    "i18n.logOutputEncoding": "UTF-8",
    "log.diffMerges": "separate",
    "log.follow": "false",
    "log.showRoot": "true",
    "log.showSignature": "false",
}
_RISKY_KEYS = r"^(filter\.|core\.worktree$)"
_DIFF_COMMANDS = ("diff", "diff-files", "diff-index", "diff-tree", "log", "show")
# To find out whether a submodule is dirty, git runs in it, under that repository's own filters.
_DIFF_OPTIONS = (
    *("--no-ext-diff", "--no-textconv", "--no-color", "--ignore-submodules=dirty", "--submodule=short"),
    *("--src-prefix=a/", "--dst-prefix=b/"),
)
# The user's own configuration is kept, since `safe.directory` is there.
_INHERITED = ("PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    # A partial clone would fetch what it lacks, with a command that its configuration chooses.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
}


def run_git(root: Path, *args: str) -> bytes:
    """What `git ARGS` prints in `root`. The first argument is the command, and paths are never globs.

    A revision that comes from outside must go through `commit_of` first, and a path must follow `--`.

    Raises:
        ToolError: Git is missing, failed, took too long or printed too much.
    """
    command, *rest = args
    options = _DIFF_OPTIONS if command in _DIFF_COMMANDS else ()
    found = _run(root, ["config", "--null", "--name-only", "--get-regexp", _RISKY_KEYS], {}, fine=(0, 1))
    keys = [os.fsdecode(key) for key in found.split(b"\0") if key]
    if "core.worktree" in keys and _run(root, ["rev-parse", "--is-inside-work-tree"], _SETTINGS).strip() != b"true":
        raise ToolError(f'The repository at "{root}" keeps its working files in another folder (core.worktree).')
    return _run(root, [command, *options, *rest], _SETTINGS | _without_filters(keys))


def commit_of(root: Path, ref: str) -> str:
    """The hash of the commit that `ref` names. Unlike `ref`, it can't be an option, a range or a file's content."""
    if ref and ref.isprintable() and not ref.startswith(("-", "^")) and ":" not in ref:
        verify = ["rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}"]
        found = _run(root, verify, _SETTINGS, fine=(0, 1)).decode(errors="replace").strip()
        if re.fullmatch("[0-9a-f]+", found):
            return found
    raise ToolError(f"{ref[:100]!r} is not a commit. Give a branch, a tag, a hash, or a form such as HEAD~1.")


def _without_filters(keys: Sequence[str]) -> dict[str, str]:
    """Git passes working files through `clean` filters before it compares them, and no option turns that off."""
    drivers = {key.rpartition(".")[0] for key in keys if key.startswith("filter.")}
    off = {"clean": "", "smudge": "", "process": "", "required": "false"}
    return {f"{driver}.{key}": value for driver in drivers for key, value in off.items()}


def _environment(settings: dict[str, str]) -> dict[str, str]:
    """Settings go here because `-c` can't spell a key that holds `=`."""
    environment = {name: os.environ[name] for name in _INHERITED if name in os.environ} | _ENVIRONMENT
    for number, (key, value) in enumerate(settings.items()):
        environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return environment | {"GIT_CONFIG_COUNT": str(len(settings))}


def _run(root: Path, args: Sequence[str], settings: dict[str, str], *, fine: tuple[int, ...] = (0,)) -> bytes:
    if not os.path.isdir(root):
        raise ToolError(f'There is no folder "{root}".')
    with tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                # Git refuses this option before 2.31, which is also when it began to read settings from variables.
                ["git", "--no-pager", "--config-env=chargehand.locale=LC_ALL", *args],
                cwd=root,
                env=_environment(settings),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        except FileNotFoundError:
            raise ToolError("git is not installed, or is not on PATH.") from None
        except (OSError, ValueError) as error:
            raise ToolError(f"git could not be started: {error}.") from None
        output = _output(process)
        if process.returncode not in fine:
            errors.seek(0)
            raise ToolError(_explain(root, errors.read(2000).decode(errors="replace")))
    return output


def _output(process: "subprocess.Popen[bytes]") -> bytes:
    late = threading.Event()

    def stop() -> None:
        late.set()
        process.kill()

    timer = threading.Timer(TIMEOUT, stop)
    timer.daemon = True
    timer.start()
    try:
        with process:
            assert process.stdout is not None
            output = process.stdout.read(MAX_OUTPUT + 1)
            if len(output) > MAX_OUTPUT:
                process.kill()
                raise ToolError(f"git printed over {MAX_OUTPUT // 1_000_000} MB. Ask for less, such as one path.")
    finally:
        timer.cancel()
    if late.is_set():
        raise ToolError(f"git took over {TIMEOUT:g} seconds. Ask for less, such as one path.")
    return output


def _explain(root: Path, said: str) -> str:
    if "not a git repository" in said.lower():
        return f'"{root}" is not in a git repository.'
    if "unknown option: --config-env" in said:
        return "This version of git is too old. Install 2.31 or later."
    return f"git failed: {' '.join(said.replace('fatal: ', '').split())[:500] or 'it gave no reason.'}"
