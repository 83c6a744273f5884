"""Follows a page as its reader would: block by block, in one folder."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import yaml

from chargehand import Runs
from tests.backends import free_port
from tests.docs.given import NOT_RUN
from tests.docs.pages import blocks_of, prose_of

LOADING = Path(__file__).with_name("loading.py")
KINDS = {"workers": "team", "tasks": "plan", "mcpServers": "servers", "jobs": "workflow"}
"""A data block's kind, by a key at its top."""


class Reader:
    def __init__(self, folder, environment, collector):
        self.folder, self.environment, self.collector = folder, environment, collector
        self.printed = ""

    def follow(self, page):
        blocks = list(blocks_of(page))
        for place, block in enumerate(blocks):
            try:
                self.take(block, page, later="".join(each.text for each in blocks[place + 1 :]))
            except AssertionError as error:
                raise AssertionError(f"line {block.line}: {error}") from None

    def take(self, block, page, later):
        data = yaml.safe_load(block.text) if block.language in ("yaml", "json") else None
        kind = next((KINDS[key] for key in KINDS if isinstance(data, dict) and key in data), None)
        if block.title:
            # GitHub doesn't show a block's title.
            assert f"`{block.title}`" in prose_of(page), f"the text never names {block.title}"
            assert kind or re.split(r"[./]", block.title)[0] in later, f"no later block uses {block.title}"
            self.save(block.title, block.text)
        if kind:
            name = block.title or self.save(f"block_{block.line}.{block.language}", block.text)
            self.shell(shlex.join(["python", str(LOADING), kind, name]))
        elif block.title:
            pass
        elif block.language == "python":
            self.python(block)
        elif block.language == "sh":
            self.shell(self.runnable(block.text), block.exit)
        else:
            assert block.language == "text", f'no way to run this "{block.language}" block. See CONTRIBUTING.md.'
            assert not block.printed or block.text in self.printed, f"what was printed is {self.printed}"

    def python(self, block):
        """`run` returns whatever happens, so a block that ends well has not yet shown that it works."""
        before = self.failed_runs()
        self.shell(f"python {self.save(f'block_{block.line}.py', block.text)}", block.exit)
        assert "assert " in block.text or self.failed_runs() == before, f"a run failed: {self.printed}"
        for said in re.findall(r"^print\(.*\)  # (.*)", block.text, re.MULTILINE):
            assert said in self.printed, f"what was printed is {self.printed}"

    def failed_runs(self):
        runs = Runs(self.environment["CHARGEHAND_STORE"]).list()
        return {each.id for each in runs if each.status in ("failed", "partial")}

    def save(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, "utf-8")
        return name

    def runnable(self, script):
        """With the test's own ports, no `uv run`, and only the parsing of what can't run."""
        for program in ("curl", "jq", "openssl"):
            if f"{program} " in script and not shutil.which(program):
                pytest.skip(f"{program} is not installed")
        script = re.sub(r"uv run (--no-dev |--extra \w+ )*", "", script.replace("\\\n", ""))
        script = script.replace("http://localhost:4318", self.collector)
        script = re.sub(r"(?<=--port )8000|(?<=127.0.0.1:)8000", str(free_port()), script)
        assert "localhost" not in script, "it names a port that is not the test's own"
        assert " serve " not in script or "--port" in script, "it serves on a port that is not the test's own"
        for pattern in NOT_RUN:
            script = re.sub(pattern, lambda found: re.sub(r"(?m)$", "\0", found[0]), script, flags=re.MULTILINE)
        lines = ((line.replace("\0", ""), "\0" in line) for line in script.splitlines())
        return "\n".join(
            line if not held else f"ONLY_PARSE=1 {line}" if line.startswith("chargehand ") else ":"
            for line, held in lines
        )

    def shell(self, script, code="0"):
        *lines, last = script.strip().splitlines()
        whole = "\n".join(["set -eo pipefail", *lines, "set +e", last, 'ended=$?; echo "exit $ended" >&2'])
        # Files, since what a block leaves in the background would hold a pipe open.
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            command = ["bash", "-c", f"{whole}; [ $ended = {code} ]"]
            shell = subprocess.Popen(command, cwd=self.folder, env=self.environment, start_new_session=True, **streams)
            try:
                shell.wait()
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGTERM)
            out.seek(0)
            err.seek(0)
            self.printed = out.read()
            assert shell.returncode == 0, f"{script}\n{self.printed[-2000:]}\n{err.read()[-3000:]}"
