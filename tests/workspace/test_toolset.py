"""The folder's definition: where it points, and that it can go to another process."""

import subprocess
import sys

import cloudpickle
import pytest

from chargehand.contracts.tools import ToolContext, ToolError
from chargehand.tools.filesystem import files


def test_three_tools_that_only_read():
    assert {tool.name: (tool.effect, list(tool.spec.parameters["properties"])) for tool in files().tools} == {
        "list_files": ("read", ["folder", "page"]),
        "read_file": ("read", ["path", "page"]),
        "search_files": ("read", ["query"]),
    }


def test_the_root_is_fixed_at_once_and_survives_pickling(docs, monkeypatch):
    docs.write({"a.txt": "hello"})
    monkeypatch.chdir(docs.root.parent)
    folder = files("documents")
    monkeypatch.chdir("/")
    read_file = cloudpickle.loads(cloudpickle.dumps(folder)).tools[1]
    assert folder.root == docs.root
    assert read_file(context=ToolContext(), path="a.txt").passages[0].text == "hello"


def test_a_run_can_name_another_folder(docs):
    docs.write({"a.txt": "apple", "other/b.txt": "apple"})
    assert docs.found("apple", folder=str(docs.root / "other")) == ["b.txt"]
    with pytest.raises(ToolError, match="There is no folder"):
        docs.search("apple", folder=str(docs.root / "absent"))


def test_importing_loads_no_parser():
    code = "import sys, chargehand.tools.filesystem; print({'pypdf', 'lxml', 'chardet'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
