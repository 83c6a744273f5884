"""The `files` tools: list, read and search the documents under one folder."""

from chargehand.tools.folder.listing import overview
from chargehand.tools.folder.toolset import Folder, files
from chargehand.tools.folder.tree import list_paths

__all__ = ["Folder", "files", "list_paths", "overview"]
