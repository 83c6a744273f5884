"""Runs the real command in a copy of a small project, through pipes or on a pseudo-terminal."""

import fcntl
import json
import os
import select
import shutil
import struct
import subprocess
import termios
import time
from pathlib import Path

import pytest

from tests import warm
from tests.servers import ChatServer, Reply

PATIENCE = 60


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []

    def __call__(self, *args, code=0, **keywords):
        plain = keywords.keys() <= {"cwd"}
        process = self.start(*args, command=warm.command() if plain else warm.COLD, **keywords)
        out, err = process.communicate(timeout=PATIENCE)
        assert process.returncode == code, err
        assert "Traceback" not in (err or "")
        return subprocess.CompletedProcess(args, code, out, err)

    def json(self, *args, **keywords):
        return json.loads(self(*args, "--json", **keywords).stdout)

    def start(self, *args, command=warm.COLD, env=None, **keywords):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        keywords = {**streams, "cwd": self.folder, "encoding": "utf-8", **keywords}
        self.processes.append(subprocess.Popen([*command, *args], env={**os.environ, **(env or {})}, **keywords))
        return self.processes[-1]

    def plan(self, *tasks, **workers):
        """The arguments that start run `a`. Each keyword is a task's id and its worker."""
        tasks = [*({"id": id, "worker": worker} for id, worker in workers.items()), *tasks]
        (self.folder / "tasks.json").write_text(json.dumps([{"objective": "Do it", **each} for each in tasks]))
        return "run", "team.yaml", "Go", "--plan", "tasks.json", "--id", "a"

    def touch(self, name):
        (self.folder / name).touch()

    @property
    def log(self):
        path = self.folder / "log.txt"
        return path.read_text().splitlines() if path.exists() else []

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)


class Terminal:
    """Stdin and stderr are the terminal, and stdout is a pipe unless told otherwise."""

    def __init__(self, project, *args, stdout_too=False, env=None):
        self.near, self.far = os.openpty()
        fcntl.ioctl(self.far, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
        self.process = project.start(
            *args,
            stdin=self.far,
            stdout=self.far if stdout_too else subprocess.PIPE,
            stderr=self.far,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            env={"TERM": "xterm", "VISUAL": "", "EDITOR": "", **(env or {})},
        )
        self._project, self._data, self._seen = project, b"", 0

    @property
    def text(self):
        while select.select([self.near], [], [], 0)[0]:
            self._data += os.read(self.near, 65536)
        return self._data.decode(errors="replace")

    def expect(self, text):
        self._project.until(lambda: text in self.text[self._seen :] or self.process.poll() is not None)
        assert text in self.text[self._seen :], self.text
        self._seen = self.text.index(text, self._seen) + len(text)

    def reply(self, prompt, keys):
        self.expect(prompt)
        os.write(self.near, keys.encode())

    def finish(self, code):
        """Returns stdout, once the terminal is back in its usual mode."""
        self._project.until(lambda: self.text is not None and self.process.poll() is not None)
        assert self.process.returncode == code, self.text
        assert "Traceback" not in self.text
        assert termios.tcgetattr(self.far)[3] & termios.ICANON
        return self.process.communicate()[0]


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each process would compile the library anew
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    project = Project(shutil.copytree(Path(__file__).parent / "project", tmp_path / "project"))
    yield project
    for process in project.processes:
        with process:
            process.kill()


@pytest.fixture
def terminal(cli):
    opened = []

    def open_terminal(*args, **keywords):
        opened.append(Terminal(cli, *args, **keywords))
        return opened[-1]

    yield open_terminal
    for each in opened:
        os.close(each.near)
        os.close(each.far)


@pytest.fixture
def shop(cli, monkeypatch):
    """The arguments that start run `a`, in which a model asks for one refund and then repeats the tool's result."""

    def respond(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return Reply(last["content"], usage=(200, 10))
        return Reply(tool_calls=[("refund", {"order": "A7", "cents": 500})], usage=(100, 10))

    with ChatServer(respond) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("CHARGEHAND_MODEL", "openai:stand-in")
        run, _, *rest = cli.plan(pay="clerk")
        yield run, "shop.yaml", *rest
