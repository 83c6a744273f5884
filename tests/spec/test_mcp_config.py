"""MCP config files and their env files are read as UTF-8, and any other encoding is refused with the fix."""

import json

import pytest

from chargehand import ConfigError, Worker
from chargehand.tools import mcp

pytest.importorskip("mcp")
FILES = {"mcp.json": json.dumps({"servers": {"a": {"command": "a", "envFile": ".env"}}}), ".env": "CITY=Malmö\n"}


@pytest.mark.parametrize("name", FILES)
def test_a_code_page_is_refused(tmp_path, name):
    for each, text in FILES.items():
        (tmp_path / each).write_bytes(f"{text} é".encode("cp1252") if each == name else text.encode("utf-16"))
    with pytest.raises(ConfigError, match=f"{name}:1: it is not UTF-8 text.* Save it as UTF-8"):
        Worker("clerk", tools=[mcp(tmp_path / "mcp.json")])
