"""The files of the front end: as they are served, and joined into one page for a report."""

import posixpath
import re
from importlib.resources import files
from importlib.resources.abc import Traversable

BASE_CSP = "default-src 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types"
"""With no trusted type allowed, the browser itself refuses to turn any string into markup."""
# The JavaScript modules use only these two forms of import and export, so bundling needs no parser.
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|const|class) (\w+))", re.MULTILINE)
_SHEET = re.compile(r'<link rel="stylesheet" href="([^"]+)">')


def assets() -> dict[str, str]:
    """The text of each file in `static/`, by its path."""
    return _read_folder(files("chargehand.viewer") / "static", "")


def bundle_css(texts: dict[str, str]) -> str:
    return "\n".join(texts[path] for path in _SHEET.findall(texts["index.html"]))


def bundle_js(texts: dict[str, str]) -> str:
    """Joins the modules.

    A page opened from a file can't import, so each becomes a function that returns its exports.
    """
    joined: dict[str, str] = {}

    def add(path: str) -> None:
        def imported(match: re.Match[str]) -> str:
            other = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[2]))
            if other not in joined:
                add(other)
            return f'const {match[1].replace(" as ", ": ")} = modules["{other}"];'

        text = _IMPORT.sub(imported, texts[path])
        body, names = _EXPORT.sub(r"\1", text), ", ".join(name for _, name in _EXPORT.findall(text))
        joined[path] = f'modules["{path}"] = (() => {{\n{body}\nreturn {{ {names} }};\n}})();'

    add("main.js")
    return "\n".join(["const modules = {};", *joined.values()])


def _read_folder(folder: Traversable, prefix: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for each in folder.iterdir():
        if each.is_dir():
            found |= _read_folder(each, f"{prefix}{each.name}/")
        elif each.name.endswith((".html", ".js", ".css", ".svg")):
            found[prefix + each.name] = each.read_text("utf-8")
    return found
