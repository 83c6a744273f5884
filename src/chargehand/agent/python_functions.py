"""Finds Python functions in a file, and fits a model's version of one into the place of the old."""

import ast
import io
import re
import textwrap
import tokenize
from contextlib import suppress
from difflib import SequenceMatcher

from chargehand.agent.schema import InvalidValue

_MAX_SUMMARY_CHARS = 200
_FENCED = re.compile(r"^```\w*\n(.*?)(?:^```|\Z)", re.DOTALL | re.MULTILINE)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def functions_named(source: bytes, names: set[str]) -> list[tuple[str, str]]:
    """The class and the text of each function or method that has one of these names."""
    try:
        module, lines = ast.parse(source), re.split(r"\r\n|\r|\n", source.decode("utf-8-sig"))
    except (SyntaxError, ValueError):
        return []
    owners = [("", module.body), *((each.name, each.body) for each in module.body if isinstance(each, ast.ClassDef))]
    return [
        (owner, "\n".join(lines[node.lineno - 1 : node.end_lineno]))
        for owner, body in owners
        for node in body
        if isinstance(node, _DEFINITIONS) and node.name in names
    ]


def is_same_code(first: str, second: str) -> bool:
    """Whether two functions differ only in layout and comments."""
    return ast.dump(_parsed(first)) == ast.dump(_parsed(second))


def _parsed(function: str) -> ast.FunctionDef | ast.AsyncFunctionDef:
    """A function's or a method's definition, with its first line as line 1."""
    indented = function[:1].isspace()
    module = ast.increment_lineno(ast.parse(("if 1:\n" if indented else "") + function), -indented)
    return next(each for each in ast.walk(module) if isinstance(each, _DEFINITIONS))


def _docstring_lines(function: str) -> slice:
    """The lines of the function's docstring or, if it has none, the place for them."""
    first = (node := _parsed(function)).body[0]
    own_lines = ast.get_docstring(node) is not None and first.lineno > node.lineno
    return slice(first.lineno - 1, first.end_lineno if own_lines else first.lineno - 1)


def with_short_docstring(function: str) -> str:
    """Keeps the first paragraph. The model would copy all of it, and writes only a few tokens a second."""
    lines, place = function.split("\n"), _docstring_lines(function)
    if len(lines[place]) > 1:
        summary = " ".join((ast.get_docstring(_parsed(function)) or "").partition("\n\n")[0].split())
        lines[place] = [f'{_indent_of(lines[place.start])}"""{summary[:_MAX_SUMMARY_CHARS]}"""']
    return min("\n".join(lines), function, key=len)


def _indent_of(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def function_in_reply(old: str, reply: str, *, keep_docstring: bool) -> str:
    """The last version of the function in a reply, indented as the old one is.

    It gets the old docstring if it has none, and takes in the imports that the reply has for it.
    """
    name = _parsed(old).name
    for code in map(textwrap.dedent, reversed(_FENCED.findall(reply) or [reply])):
        with suppress(SyntaxError, ValueError):
            for node in ast.walk(module := ast.parse(code)):
                if isinstance(node, _DEFINITIONS) and node.name == name:
                    new = textwrap.dedent("\n".join(code.split("\n")[node.lineno - 1 : node.end_lineno]))
                    lines = (new := textwrap.indent(new, _indent_of(old))).split("\n")
                    place, docstring = _docstring_lines(new), old.split("\n")[_docstring_lines(old)]
                    indent = _indent_of(lines[place.start])
                    imports = _imports_of(module, _names_in(node) - _names_in(_parsed(old)))
                    lines[place.stop : place.stop] = [indent + each for each in imports]
                    if docstring and place.start and (keep_docstring or place.start == place.stop):
                        lines[place] = [indent + docstring[0].lstrip(), *docstring[1:]]
                    _parsed(new := "\n".join(lines))
                    return new
    raise InvalidValue(f"Give the whole function {name} in a code block, in valid Python.")


def with_comments(new: str, old: str) -> str:
    """Gives a function with no comments those of its old version, at each line that was kept or changed in place."""
    if not (comments := _comments(old)) or _comments(new):
        return new
    code, notes, above = [], [], list[str]()
    for number, line in enumerate(old.split("\n")):
        if text := line[: comments.get(number)].rstrip():
            code.append(text.strip())
            notes.append((above, line[len(text) :]))
            above = []
        elif number in comments:
            above.append(line.strip())
    lines = new.split("\n")
    places = [number for number, line in enumerate(lines) if line.strip()]
    matcher = SequenceMatcher(None, code, [lines[each].strip() for each in places], autojunk=False)
    for _, old_start, old_end, start, end in matcher.get_opcodes():
        for (above, beside), place in zip(notes[old_start:old_end], places[start:end], strict=False):
            lines[place] = "".join(f"{_indent_of(lines[place])}{each}\n" for each in above) + lines[place] + beside
    # A comment may have landed in a string, or after a backslash.
    with suppress(SyntaxError):
        if is_same_code(commented := "\n".join(lines), new):
            return commented
    return new


def _comments(function: str) -> dict[int, int]:
    """The column of each comment, by the index of its line."""
    tokens = tokenize.generate_tokens(io.StringIO(function).readline)
    return {each.start[0] - 1: each.start[1] for each in tokens if each.type == tokenize.COMMENT}


def _names_in(function: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(function) if isinstance(each, ast.Name)}


def _imports_of(module: ast.Module, names: set[str]) -> list[str]:
    """The module's import statements that bind any of these names."""
    return [
        ast.unparse(node)
        for node in module.body
        if isinstance(node, ast.Import | ast.ImportFrom)
        and any((each.asname or each.name).partition(".")[0] in names for each in node.names)
    ]
