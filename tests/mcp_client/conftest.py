"""A config file for the plain server, and a one-worker team that makes scripted calls to it."""

import json
import sys
import time
from pathlib import Path

import pytest

from chargehand import Supervisor, Worker
from chargehand.testing import ScriptedModel
from chargehand.tools import mcp
from tests.tools.calling import told

PLAIN = str(Path(__file__).with_name("plain_server.py"))


class Bench:
    plan = ({"id": "job", "worker": "clerk", "objective": "Do it"},)

    def __init__(self, folder):
        self.folder, self.file = folder, folder / "mcp.json"
        self.configure()

    def entry(self, tools=None, **env):
        listed = [{"inputSchema": {"type": "object"}} | each for each in tools or ()]
        env |= {"TOOLS": json.dumps(listed)} if tools else {}
        return {"command": sys.executable, "args": ["-S", PLAIN, str(self.folder)], "env": env}

    def configure(self, **servers):
        self.file.write_text(json.dumps({"mcpServers": servers or {"shop": self.entry()}}, indent=1))

    def team(self, script, *others, worker=None, **options):
        self.model = ScriptedModel(script)
        clerk = Worker("clerk", tools=[*others, mcp(self.file, **options)], model=self.model, **worker or {})
        return Supervisor("desk", workers=[clerk])

    def run(self, *calls, others=(), packet=None, **options):
        """What the model was told of each call."""
        team = self.team([*calls, "done"], *others, **options)
        self.result = team.run("Go", plan=[self.plan[0] | (packet or {})], files=self.folder)
        assert self.result.status == "succeeded", self.result
        return told(self.model)

    @property
    def offered(self):
        return {each.name: each for each in self.model.requests[0].tools}

    def noted(self, file):
        return (self.folder / file).read_text().split() if (self.folder / file).exists() else []

    def alive(self):
        return [pid for pid in self.noted("starts") + self.noted("children") if Path(f"/proc/{pid}/cwd").exists()]

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.fixture
def bench(tmp_path):
    pytest.importorskip("mcp")
    return Bench(tmp_path)
