"""A folder to fill with documents, and its tools called as a worker would call them."""

import json

import pytest

from chargehand.contracts.tools import ToolContext
from chargehand.tools.filesystem import files


class Documents:
    def __init__(self, base):
        self.root = base / "documents"
        self.root.mkdir()
        self.cache = base / "index"
        self._tools = {tool.name: tool for tool in files(self.root).tools}

    def write(self, contents):
        for name, content in contents.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def list(self, folder="", page=1, **context):
        return self._call("list_files", {"folder": folder, "page": page}, context)

    def read(self, path, page=1, **context):
        return self._call("read_file", {"path": path, "page": page}, context)

    def search(self, query, **context):
        return self._call("search_files", {"query": query}, context)

    def found(self, query, **context):
        return list(dict.fromkeys(passage.source for passage in self.search(query, **context).passages))

    def _call(self, name, arguments, context):
        tool = self._tools[name]
        return tool(**tool.bind(json.dumps(arguments), ToolContext(**{"cache": str(self.cache), **context})))


@pytest.fixture
def docs(tmp_path):
    return Documents(tmp_path)
