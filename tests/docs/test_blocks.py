"""Every fenced block of every page runs, or is loaded, or is plain text."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests import warm
from tests.docs import stand_in
from tests.docs.given import NOT_RUN, SET_UP, VARIABLES
from tests.docs.pages import PAGES, ROOT, blocks_of
from tests.docs.reader import Reader
from tests.servers import ChatServer
from tests.trace.receiver import Receiver

FAILING = """
from chargehand import Supervisor, Worker
Supervisor("t", workers=[Worker("w", function=lambda task: 1 / 0, thread=True, attempts=1)]).run("Go")
"""


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """A folder for the PATH, with `chargehand` and `python`."""
    folder = tmp_path_factory.mktemp("programs")
    for name in ("chargehand", "python"):
        (folder / name).write_text(f'#!/bin/sh\nexec {shlex.join(warm.stand_in_for(name))} "$@"\n')
        (folder / name).chmod(0o755)
    return str(folder)


@pytest.fixture
def reader(programs, tmp_path):
    folder = tmp_path / "page"
    shutil.copytree(ROOT / "examples", folder / "examples")
    own = {name: value for name, value in os.environ.items() if not re.match(r"OTEL_|GIT_|\w+_PROXY", name.upper())}
    with ChatServer(stand_in.respond) as model, Receiver() as collector:
        settings = {
            "PATH": os.pathsep.join([programs, str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(tmp_path),
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_OFFLINE": "1",
            "OPENAI_BASE_URL": model.url,
            "OLLAMA_BASE_URL": model.url,
            "OLLAMA_FOR_LOCAL": "1",
        }
        yield Reader(folder, own | VARIABLES | settings, collector.url)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if re.search(r"```|~~~", page)])
def test_a_page_can_be_followed(name, reader):
    if script := SET_UP.get(Path(name).stem):
        reader.shell(script)
    reader.follow(PAGES[name])


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```\nchargehand list\n```", "no way to run"),
        ("```yaml\ntools: [files]\n```", "no way to run"),
        ("- Then:\n  ```sh\n  true\n  ```", "a fence is indented"),
        ("```python\nassert 1 == 2\n```", "AssertionError"),
        ("```sh\nchargehand lists\ntrue\n```", "invalid choice"),
        ("```python\nprint(1)  # 2\n```", "what was printed is 1"),
        (f"```python\n{FAILING}\n```", "a run failed"),
        ("```sh exit=3\ntrue\n```", "exit 0"),
        ("```sh\nchargehand view --prot 1\n```", "unrecognized arguments"),
        ("```yaml\nworkers: {a: {timout: 1}}\n```", 'unknown key "timout"'),
        ("```yaml\ntasks: [{id: a, worker: w, objective: Go, after: gone}]\n```", "gone"),
        ('`a.py`\n```python title="a.py"\nbroken(\n```', "no later block uses"),
        ("```sh\necho 1\n```\n```text printed\n2\n```", "what was printed is 1"),
    ],
)
def test_a_wrong_block_is_noticed(page, complaint, reader):
    with pytest.raises(AssertionError, match=complaint):
        reader.follow(page)


def test_every_exception_and_set_up_is_still_needed():
    scripts = [block.text for page in PAGES.values() for block in blocks_of(page) if block.language == "sh"]
    assert not [each for each in NOT_RUN if not any(re.search(each, script, re.MULTILINE) for script in scripts)]
    assert set(SET_UP) <= {Path(name).stem for name in PAGES}
