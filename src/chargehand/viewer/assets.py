"""Joins the files of the front end into one script and one style sheet, for the server and for a report."""

import posixpath
import re
from importlib.resources import files

BASE_CSP = "default-src 'none'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types"
"""With no trusted type allowed, the browser itself refuses to turn any string into markup."""
# The JavaScript modules use only these two forms of import and export, so bundling needs no parser.
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|const|class) (\w+))", re.MULTILINE)
_SHEETS = ("theme", "frame", "parts", "charts", "reading", "markdown", "changes")


def static_text(path: str) -> str:
    return files("chargehand.viewer").joinpath("static", *path.split("/")).read_text("utf-8")


def bundle_css() -> str:
    return "\n".join(static_text(f"styles/{name}.css") for name in _SHEETS)


def bundle_js() -> str:
    """Joins the modules. A page opened from a file can't import, so each is a function that returns its exports."""
    joined: dict[str, str] = {}

    def add(path: str) -> None:
        def imported(match: re.Match[str]) -> str:
            other = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[2]))
            if other not in joined:
                add(other)
            return f'const {match[1].replace(" as ", ": ")} = modules["{other}"];'

        text = _IMPORT.sub(imported, static_text(path))
        body, names = _EXPORT.sub(r"\1", text), ", ".join(name for _, name in _EXPORT.findall(text))
        joined[path] = f'modules["{path}"] = (() => {{\n{body}\nreturn {{ {names} }};\n}})();'

    add("main.js")
    return "\n".join(["const modules = {};", *joined.values()])
