"""The files of the front end: as they are served, and joined for a report."""

import posixpath
import re
from importlib.resources import files
from importlib.resources.abc import Traversable

# The modules keep to these two forms, which is all that joining them has to understand.
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|const|class) (\w+))", re.MULTILINE)
_SHEET = re.compile(r'<link rel="stylesheet" href="([^"]+)">')


def assets() -> dict[str, str]:
    """The text of each, by its path."""
    return _below(files("chargehand.web") / "static", "")


def one_sheet(texts: dict[str, str]) -> str:
    return "\n".join(texts[path] for path in _SHEET.findall(texts["index.html"]))


def one_script(texts: dict[str, str]) -> str:
    """A page opened from a file can't import, so each module becomes a function that returns its exports."""
    joined: dict[str, str] = {}

    def add(path: str) -> None:
        def imported(match: re.Match[str]) -> str:
            other = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[2]))
            if other not in joined:
                add(other)
            return f'const {match[1]} = modules["{other}"];'

        text = _IMPORT.sub(imported, texts[path])
        body, names = _EXPORT.sub(r"\1", text), ", ".join(name for _, name in _EXPORT.findall(text))
        joined[path] = f'modules["{path}"] = (() => {{\n{body}\nreturn {{ {names} }};\n}})();'

    add("main.js")
    return "\n".join(["const modules = {};", *joined.values()])


def _below(folder: Traversable, prefix: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for each in folder.iterdir():
        if each.is_dir():
            found |= _below(each, f"{prefix}{each.name}/")
        elif each.name.endswith((".html", ".js", ".css", ".svg")):
            found[prefix + each.name] = each.read_text("utf-8")
    return found
