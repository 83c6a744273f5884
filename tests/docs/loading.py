"""A script that gives a YAML or JSON block to the loader of its kind: `loading.py KIND FILE`."""

import shlex
import sys
from pathlib import Path

import yaml

from chargehand import Supervisor, Worker, load_team
from chargehand.cli.main import build_parser
from chargehand.cli.output import Streams
from chargehand.testing import ScriptedModel
from chargehand.tools import files, mcp


def team(path, data):
    load_team(path)


def plan(path, data):
    names = {packet["worker"] for packet in data["tasks"]}
    workers = [Worker(name, tools=[files()], model=ScriptedModel([])) for name in names]
    Supervisor("manual", workers=workers).check(plan=path)


def servers(path, data):
    mcp(path)
    for server in data["mcpServers"].values():
        parse([server["command"], *server["args"]])


def workflow(path, data):
    from check_jsonschema import main

    for job in data["jobs"].values():
        for step in job["steps"]:
            parse(shlex.split(step.get("run", "").partition(" > ")[0]))
    main(["--builtin-schema", "vendor.github-workflows", path])


def parse(words):
    if words[:1] == ["chargehand"]:
        build_parser(Streams()).parse_args(words[1:])


if __name__ == "__main__":
    kind, path = sys.argv[1:]
    globals()[kind](path, yaml.safe_load(Path(path).read_text("utf-8")))
