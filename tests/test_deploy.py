import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.backends import BIN, Missing, program

ROOT = Path(__file__).parents[1]
COMPOSE = ROOT / "deploy" / "compose.yaml"


def validate(path):
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec", path]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_compose_file_fits_its_schema_and_a_misspelt_one_does_not(tmp_path):
    assert validate(COMPOSE).returncode == 0
    (tmp_path / "compose.yaml").write_text(COMPOSE.read_text().replace("depends_on", "depend_on"))
    assert "depend_on" in validate(tmp_path / "compose.yaml").stdout


def test_the_try_out_runs_the_example_and_leaves_nothing_behind():
    try:
        folders = [Path(sys.executable).parent, *(Path(program(name)).parent for name in ("temporal", "postgres"))]
    except Missing as error:
        (pytest.fail if BIN else pytest.skip)(str(error))
    environment = os.environ | {"PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]])}
    options = {"cwd": ROOT, "env": environment, "text": True, "stdout": subprocess.PIPE}
    with subprocess.Popen(["deploy/tryout"], **options) as tryout:
        try:
            _, source, run = (tryout.stdout.readline().strip() for _ in range(3))
            settings = Path(shlex.split(source)[1])
            ports = re.findall(r"127\.0\.0\.1:(\d+)", settings.read_text())
            done = subprocess.run(["bash", "-c", f"{source} && {run} --json"], timeout=90, **options)
        finally:
            tryout.send_signal(signal.SIGINT)
    assert json.loads(done.stdout)["output"]["total"]["primes"] == 41_538
    assert (tryout.returncode, settings.parent.exists(), len(ports)) == (0, False, 2)
    for port in ports:
        assert subprocess.run(["bash", "-c", f": </dev/tcp/127.0.0.1/{port}"], capture_output=True).returncode
