"""The schemas for editors name the keywords that the loaders take, and pass the files that we publish."""

import re
from dataclasses import fields
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from chargehand import Packet, Supervisor, Worker, routing
from chargehand.spec.data_file import read_document
from chargehand.spec.keywords import declared_keywords
from chargehand.spec.plan_file import PACKET_KEYWORDS
from chargehand.spec.router_entries import BUILT_IN_ROUTERS
from chargehand.spec.tool_entries import TOOL_KEYWORDS
from chargehand.team.json_schema import SCHEMAS
from chargehand.tools import Tool

ROOT = Path(__file__).parents[2]
INTERNAL = {"declares_effect", "repeatable", "internal", "needs_vision", "environment"}
FILES = sorted(path for home in ("src", "examples") for path in (ROOT / home).rglob("*.yaml") if path.stem in SCHEMAS)
BLOCKS = [
    block
    for page in sorted((ROOT / "docs").rglob("*.md"))
    for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)
    if re.search(r"^(workers|tasks):", block, re.MULTILINE)
]


def problems(kind, data):
    return [error.message for error in Draft7Validator(SCHEMAS[kind]).iter_errors(data)]


def test_they_are_schemas():
    for schema in SCHEMAS.values():
        Draft7Validator.check_schema(schema)


@pytest.mark.parametrize(
    ("keys", "kind"),
    [(declared_keywords(Worker), Worker), (declared_keywords(Supervisor), Supervisor), (TOOL_KEYWORDS, Tool)],
)
def test_they_have_every_keyword_and_no_other(keys, kind):
    assert set(keys) == {field.name for field in fields(kind) if field.init} - INTERNAL


def test_they_have_every_key_of_a_packet_and_every_router():
    assert set(PACKET_KEYWORDS) == set(Packet.__struct_fields__)
    assert set(BUILT_IN_ROUTERS) == {name for name in routing.__all__ if name.islower()}


def test_the_examples_and_the_manuals_files_pass(tmp_path):
    assert len(FILES) > 6 and len(BLOCKS) > 4
    for path in FILES:
        assert problems(path.stem, read_document(path).data) == [], path
    for block in BLOCKS:
        (tmp_path / "block.yaml").write_text(block)
        data = read_document(tmp_path / "block.yaml").data
        assert problems("team" if "workers" in data else "plan", data) == [], block


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        ("team", {"name": "none"}),
        ("team", {"workers": {"a": {"timout": 3}}}),
        ("team", {"workers": {"a": {"timeout": "soon"}}}),
        ("team", {"workers": {"a": {"workers": {"b": {"evidence": "always"}}}}}),
        ("team", {"workers": {"a": {"tools": [{"file": "src"}]}}}),
        ("team", {"workers": {"a": {}}, "plan": [{"id": "a", "worker": "a"}]}),
        ("plan", [{"id": "a", "objective": "Do it"}]),
        ("plan", {"tasks": [{"id": "a", "worker": "a", "objective": "Do it", "attempts": 0}]}),
    ],
)
def test_a_mistake_is_marked(kind, data):
    assert problems(kind, data)
