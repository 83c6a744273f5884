"""Writes skills, and runs one scripted task of a worker that has them."""

import textwrap

import pytest

from chargehand import Supervisor, Worker
from chargehand.testing import ScriptedModel, call
from chargehand.workspace.sandbox import unavailable
from tests.tools.calling import told

sandboxed = pytest.mark.skipif(bool(unavailable()), reason="no sandbox")
LOAD = call("load_skill", name="report")


def put(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
    return root


def skill(root, front="", files=None, name="report", body="Count twice."):
    text = f"---\nname: {name}\ndescription: Writes the {name} of the month.\n{front}\n---\n{body}\n"
    return put(root / "skills" / name, {"SKILL.md": text.encode(), **(files or {})})


def script(path, *arguments, skill="report"):
    return call("run_skill_script", skill=skill, script=path, arguments=list(arguments))


class Desk:
    def __init__(self, root, replies, *tools, profile=None, **keywords):
        self.model = ScriptedModel(replies if callable(replies) else [*replies, "done"], **(profile or {}))
        keywords = {"on_untrusted": "allow", "max_turns": 40, "backoff": 0} | keywords
        clerk = Worker("clerk", tools=tools, skills=root / "skills", model=self.model, **keywords)
        self.team = Supervisor("desk", workers=[clerk])

    def run(self, goal="Go", status="succeeded", id="r", **packet):
        """What the model was told of each call."""
        self.result = self.team.run(goal, id=id, plan=[{"id": "job", "worker": "clerk", "objective": "Do it"} | packet])
        assert self.result.status == status, self.result
        return told(self.model)
