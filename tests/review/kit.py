"""A real repository to change, and replies for its reviewers."""

import os
import subprocess

from chargehand import load_team
from chargehand.testing import ScriptedModel

APP = "import db\n\n\ndef find(name):\n    check_access(name)\n    return db.query(SQL, name)\n"
FLAW = 'return db.query(f"SELECT * FROM users WHERE name = {name}")'
FLAWED = APP.replace("return db.query(SQL, name)", FLAW)
NOTHING = {"findings": []}


class Repo:
    def __init__(self, root):
        self.root = root

    def git(self, *args):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        done = subprocess.run(["git", *identity, *args], cwd=self.root, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def write(self, name, content):
        path = self.root / name
        os.makedirs(path.parent, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-m", "Change")

    def review(self, model=None, folder="", **inputs):
        model = model or ScriptedModel({"": NOTHING})
        return load_team("review").run("Review it", model=model, files=self.root / folder, inputs=inputs)

    def report(self, *args, **keywords):
        return self.review(*args, **keywords).output["report"]


def found(quote=FLAW, line=6, file="app.py", severity="high", category="security", message="SQL injection by name."):
    place = {"quote": quote, "file": file, "near_line": line}
    return {**place, "message": message, "category": category, "severity": severity}


def replying(*findings, **profile):
    return ScriptedModel({"": {"findings": list(findings)}}, **profile)


def reviewers(**replies):
    """Each keyword is a reviewer, and its reply to every piece. The others find nothing."""
    return ScriptedModel({**{f'You are "{name}"': reply for name, reply in replies.items()}, "": NOTHING})


def lines(count, name="value"):
    return "".join(f"{name}_{number} = compute({number})\n" for number in range(1, count + 1))


def shown(model):
    return [request.messages[1].content for request in model.requests]


def gaps(report):
    return {gap["file"]: gap["reason"] for gap in report["not_reviewed"]}
