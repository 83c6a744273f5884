"""Starts a program in bubblewrap, where it sees only the folders that it is given, and has no network.

This knows nothing of git, tasks or shells. The program talks to its parent over its standard streams.
"""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from chargehand.contracts.tools import ToolError
from chargehand.workspace.usage import DiskUsage, ResourceLimits

HOME, EMPTY_FILE = "/run/home", "/run/empty"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_SETTINGS = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "localtime", "os-release", "mime.types"),
    *("protocols", "services", "fonts", "ssl/certs", "ssl/openssl.cnf", "java-*", "python3*"),
)
"""What programs need from /etc. The rest of it may hold passwords."""
_ISOLATION = ("--unshare-all", "--die-with-parent", "--new-session", "--as-pid-1", "--cap-drop", "ALL")
# The shell stays as process 1, and the kernel kills all others before it lets that one end. Its first byte says that
# the sandbox stands, and can't be written if our process died before bubblewrap had tied itself to it.
_INIT = r'printf "\0" || exit; "$@"; exit $?'
# A limit that is lower already stays. If the machine runs out of memory, the kernel kills the sandbox before others.
_LIMITS = "{{ ulimit -f {blocks}; ulimit -c 0; echo 1000 >/proc/self/oom_score_adj; }} 2>/dev/null"
_MEMORY_FOLDERS = ("/tmp", HOME, "/dev")
_CACHES = (".cache", ".tmp", ".vite", ".vite-temp")
_PROBE_SECONDS, _USAGE_SECONDS = 30, 0.1


class ResourceLimitError(ToolError):
    """A program was killed for the memory, the processes or the disk space that it used."""


@dataclass(frozen=True)
class Sandbox:
    """What a program sees besides the system's own programs, an empty home and an empty /tmp."""

    cwd: Path = Path("/tmp")
    readable: Mapping[Path, Path] = field(default_factory=dict)
    """For each path in the sandbox, the file or folder that is shown there."""
    writable: Mapping[Path, Path] = field(default_factory=dict)
    links: Mapping[Path, Path] = field(default_factory=dict)
    hidden: Sequence[Path] = ()
    """Real paths that must not show, even within a readable folder. Nor does the user's home."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """No variable is inherited."""
    overlays: Sequence[Path] = ()
    """Those of the `readable` folders in which programs keep caches. Writes to them stay in memory."""
    limits: ResourceLimits = field(default_factory=ResourceLimits)

    @asynccontextmanager
    async def start(self, *command: str, merge_stderr: bool = False) -> AsyncIterator[asyncio.subprocess.Process]:
        """The running program, with pipes for its standard streams. On leaving, it and all that it started are dead.

        Raises ToolError if the sandbox can't be set up, and ResourceLimitError on leaving if a limit ended it.
        """
        pipe, limits = subprocess.PIPE, _LIMITS.format(blocks=self.limits.file_bytes // 512)
        init = ("/bin/sh", "-c", f"{limits}; {_INIT}", "sandbox")
        disk = DiskUsage(list(self.writable.values()), self.limits.disk_bytes) if self.writable else None
        with ExitStack() as descriptors:
            info, info_end = os.pipe()
            descriptors.callback(os.close, info)
            os.set_blocking(info, False)
            with ExitStack() as ends:
                ends.callback(os.close, info_end)
                files = {path: _readable_pipe(text, ends) for path, text in _accounts().items()}
                options = [*self._options(files), "--info-fd", str(info_end)]
                try:
                    process = await asyncio.create_subprocess_exec(
                        *(shutil.which("bwrap") or "bwrap", *options, "--", *init, *command),
                        env={"PATH": ":".join(SYSTEM_PATH), "HOME": HOME, "LANG": "C.UTF-8", **self.variables},
                        cwd="/",
                        stdin=pipe,
                        stdout=pipe,
                        stderr=subprocess.STDOUT if merge_stderr else pipe,
                        pass_fds=(info_end, *files.values()),
                        start_new_session=True,
                    )
                except OSError as error:
                    raise ToolError(f"The sandbox could not start, so nothing was run: {error}.") from None
            assert process.stdout is not None
            pid, monitor = None, None
            try:
                if (first := await process.stdout.read(1)) != b"\0":
                    said = b"".join(filter(None, (first, *await process.communicate()))).decode(errors="replace")
                    raise ToolError(f"The sandbox could not start, so nothing was run: {said.strip()[:500]}")
                if pid := _init_pid(info):
                    monitor = asyncio.create_task(self._enforce_limits(process, pid, disk))
                yield process
            finally:
                excess = monitor.result() if monitor and not monitor.cancel() else ""
                _kill(process, pid or _init_pid(info))
                await finish(process)
            if excess:
                raise ResourceLimitError(f"The program was killed for using {excess}.")

    async def _enforce_limits(self, process: asyncio.subprocess.Process, pid: int, disk: DiskUsage | None) -> str:
        """Kills the sandbox once it is over a limit, and returns which."""
        # All overlays are written to one file system.
        overlays = [str(each) for each in self.overlays if _can_overlay(os.path.realpath(self.readable[each]))]
        excess, root, folders = "", Path(f"/proc/{pid}/root"), (*_MEMORY_FOLDERS, *overlays[:1])
        while not excess and process.returncode is None:
            await asyncio.sleep(_USAGE_SECONDS)
            excess = await asyncio.to_thread(self.limits.exceeded, root, folders)
            if disk and not excess:
                excess = await asyncio.to_thread(disk.exceeded, root)
        _kill(process, pid)
        return excess

    def _options(self, files: Mapping[str, int]) -> list[str]:
        mounts: dict[Path, tuple[str, ...]] = {Path("/proc"): ("--proc",), Path("/dev"): ("--dev",), **_system_mounts()}
        mounts |= {Path(path): ("--file", str(descriptor)) for path, descriptor in files.items()}
        mounts |= {Path(each): ("--tmpfs",) for each in ("/tmp", HOME)}
        mounts |= {place: ("--symlink", str(target)) for place, target in self.links.items()}
        mounts |= {place: ("--ro-bind", os.path.realpath(source)) for place, source in self.readable.items()}
        secrets = [os.path.realpath(os.path.expanduser("~")), *map(str, self.hidden)]
        for place, real in [(place, words[1]) for place, words in mounts.items() if words[0].startswith("--ro-bind")]:
            for secret in secrets:
                if secret.startswith(f"{real}/") and os.path.exists(secret):
                    cover = ("--tmpfs",) if os.path.isdir(secret) else ("--ro-bind", os.devnull)
                    mounts.setdefault(place / secret.removeprefix(f"{real}/"), cover)
        for place in self.overlays:
            if _can_overlay(real := mounts[place][1]):
                mounts[place] = ("--overlay-src", real, "--tmp-overlay")
            else:
                mounts |= {place / name: ("--tmpfs",) for name in _CACHES if _is_real_folder(f"{real}/{name}")}
        mounts |= {place: ("--bind", str(source)) for place, source in self.writable.items()}
        # A folder is mounted before what lies in it.
        words = (word for place in sorted(mounts) for word in (*mounts[place], str(place)))
        return [*_ISOLATION, "--hostname", "sandbox", *words, "--remount-ro", "/", "--chdir", str(self.cwd)]


def probe() -> str:
    """Why bubblewrap can't start on this machine and what to do about it, or "" if it can."""
    if sys.platform != "linux":
        return "the sandbox needs Linux. Run chargehand in a Linux container or virtual machine to have one."
    if (program := shutil.which("bwrap")) is None:
        return "bubblewrap is not installed. Install it with `apt install bubblewrap` or `dnf install bubblewrap`."
    try:
        command = [program, *Sandbox()._options({}), "--", "/bin/sh", "-c", ":"]
        trial = subprocess.run(command, env={}, capture_output=True, timeout=_PROBE_SECONDS, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap can't start ({type(error).__name__}). Install it again."
    if trial.returncode == 0:
        return ""
    said = " ".join(trial.stderr.decode(errors="replace").split())[:300]
    return f"bubblewrap can't start ({said}). Allow user namespaces on this machine or in this container."


def is_system(path: Path) -> bool:
    """Whether every sandbox has this path."""
    return any(path.is_relative_to(each) for each in (*_SYSTEM, "/etc/alternatives"))


async def finish(process: asyncio.subprocess.Process) -> None:
    """Waits for a process that has been told to end, even through a cancellation, and drops its unread output."""

    async def drain() -> None:
        if process.stdin:
            process.stdin.close()
        for stream in filter(None, (process.stdout, process.stderr)):
            with suppress(RuntimeError):  # The caller is still reading it.
                while await stream.read(2**16):
                    pass
        await process.wait()

    ending, cancelled = asyncio.ensure_future(drain()), False
    while not ending.done():
        try:
            await asyncio.wait([ending])
        except asyncio.CancelledError:
            cancelled = True
    if cancelled:
        raise asyncio.CancelledError


@cache
def _can_overlay(folder: str) -> bool:
    """That takes bubblewrap 0.11, Linux 5.11, and a folder with no mount in it."""
    overlay = ("--overlay-src", folder, "--tmp-overlay", "/tmp")
    command = [shutil.which("bwrap") or "bwrap", *Sandbox()._options({}), *overlay, "--", "/bin/sh", "-c", ":"]
    try:
        return subprocess.run(command, env={}, capture_output=True, timeout=_PROBE_SECONDS, check=False).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def _is_real_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


@cache
def _system_mounts() -> dict[Path, tuple[str, ...]]:
    """A link into /usr stays a link, which costs less than a mount."""
    settings = (each for name in _SETTINGS for each in Path("/etc").glob(name))
    real = {each: os.path.realpath(each) for each in (*map(Path, _SYSTEM), *settings) if each.exists()}
    return {place: ("--symlink" if path.startswith("/usr/") else "--ro-bind-try", path) for place, path in real.items()}


def _init_pid(info: int) -> int | None:
    """Our number for the sandbox's process 1, if bubblewrap has told it yet."""
    try:
        return int(json.loads(os.read(info, 2**16))["child-pid"])
    except (BlockingIOError, ValueError):
        return None


def _kill(process: asyncio.subprocess.Process, pid: int | None) -> None:
    """Kills the sandbox's process 1. Bubblewrap then ends only when everything in the sandbox has."""
    if process.returncode is None:
        with suppress(ProcessLookupError):
            if pid:
                with suppress(PermissionError):
                    return os.kill(pid, signal.SIGKILL)
            os.killpg(process.pid, signal.SIGKILL)
    return None


def _accounts() -> dict[str, str]:
    """Files that programs expect in /etc, with none of this machine's users and hosts."""
    return {
        "/etc/passwd": f"worker:x:{os.getuid()}:{os.getgid()}::{HOME}:/bin/sh\n",
        "/etc/group": f"worker:x:{os.getgid()}:\n",
        EMPTY_FILE: "",
        "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    }


def _readable_pipe(text: str, stack: ExitStack) -> int:
    reader, writer = os.pipe()
    stack.callback(os.close, reader)
    with open(writer, "w") as file:
        file.write(text)
    return reader
