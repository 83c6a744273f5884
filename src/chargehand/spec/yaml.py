"""Reads and writes YAML as JSON data, so that `no`, `12:30`, `007` and dates stay the text that was typed."""

import math
import re
from typing import Any

import yaml

from chargehand.spec.document import MERGE, TOO_DEEP, DocumentBuilder, ParseError

_CORE = "tag:yaml.org,2002:"
_CONSTANTS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
# Narrower than YAML 1.2's core schema: 007, +44 and 0x1F are far more often codes than numbers.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,999}")
_FLOAT = re.compile(r"(?=.*[.eE])-?(?:(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\Z")
_TAGGED = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x84\x86-\x9f\ud800-\udfff\ufffe\uffff]")
_REORDERING = re.compile("[\u2028-\u202e\u2066-\u2069]")


def parse_yaml(text: str, builder: DocumentBuilder) -> None:
    """Feeds one YAML document to the builder. Raises ParseError, with a hint at the fix."""
    if stray := _UNPRINTABLE.search(text):
        line = text.count("\n", 0, stray.start()) + 1
        raise ParseError(line, f"there is a control character, U+{ord(stray[0]):04X}. Remove it.")
    try:
        _feed(getattr(yaml, "CBaseLoader", yaml.BaseLoader)(text), builder)
    except yaml.MarkedYAMLError as error:
        raise _parse_error(error, text.split("\n")) from None


def dump_yaml(data: Any) -> str:
    """Data as YAML. Text with a mark that reorders it is escaped whole, since PyYAML can't escape only the mark."""
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=120) if _REORDERING.search(text) else text


def _feed(parser: Any, builder: DocumentBuilder) -> None:
    ended = False
    while (event := parser.get_event()) is not None:
        kind, line = type(event), event.start_mark.line + 1
        if kind is yaml.DocumentEndEvent:
            ended = not builder.is_empty
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            builder.close()
        elif not isinstance(event, yaml.NodeEvent) or (builder.is_at_top and getattr(event, "value", None) == ""):
            continue
        elif ended:
            raise ParseError(line, "a second document starts here. Keep one, with no --- between its parts.")
        elif isinstance(event, yaml.ScalarEvent):
            builder.scalar(_scalar(event, builder.wants_key, line), line, event.anchor)
        elif isinstance(event, yaml.CollectionStartEvent):
            mapping = kind is yaml.MappingStartEvent
            if event.tag not in (None, "!", f"{_CORE}map" if mapping else f"{_CORE}seq"):
                raise _bad_tag(event.tag, line)
            builder.open(mapping, line, event.anchor)
        else:
            builder.alias(str(event.anchor), line)


def _scalar(event: Any, is_key: bool, line: int) -> Any:
    text, tag = event.value, event.tag
    if tag is None:
        if event.style:
            return text
        return (MERGE if text == "<<" else text) if is_key else _plain(text)
    if tag == f"{_CORE}str":
        return text
    if tag == f"{_CORE}merge" and is_key:
        return MERGE
    if type(value := _plain(text)) not in _TAGGED.get(tag.removeprefix(_CORE), ()):
        raise _bad_tag(tag, line)
    return float(text) if tag == f"{_CORE}float" else value


def _plain(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text[0] not in "-.0123456789":
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.match(text) and math.isfinite(float(text)) else text


def _bad_tag(tag: str, line: int) -> ParseError:
    return ParseError(line, f"the tag {tag.replace(_CORE, '!!')} is not allowed here. If it is text, put it in quotes.")


def _parse_error(error: yaml.MarkedYAMLError, lines: list[str]) -> ParseError:
    problem, mark, start = error.problem or "", error.problem_mark, error.context_mark
    if start and ("end of stream" in problem or "expected ':'" in problem):
        mark = start
    number = min(mark.line + 1 if mark else 1, len(lines) - (lines[-1] == ""))
    if "nesting depth" in problem:
        return ParseError(number, TOO_DEEP)
    source = lines[number - 1]
    indent = source[: len(source) - len(source.lstrip())]
    if indent.strip(" "):
        hint = f"Indent with plain spaces, not {'tabs' if chr(9) in indent else 'no-break or wide ones'}."
    elif any("\xa0" in each for each in lines[max(0, number - 2) : number]):
        hint = "Replace the no-break spaces on this line, or the one above, with plain ones."
    elif start and "flow" in (error.context or ""):
        hint = f"Close the bracket opened on line {start.line + 1}, and quote text that has any of , : ? [ ] {{ }}."
    elif "quoted" in (error.context or ""):
        hint = "Close the quote, and put text that has a backslash in single quotes."
    else:
        hint = 'Check the indentation, and quote text that has ": " in it or starts with a symbol.'
    return ParseError(number, f"not valid YAML: {problem}. {hint}")


class _Dumper(yaml.SafeDumper):
    """Quotes whatever this reader, or one that follows YAML 1.1, would take for something other than text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _represent_text(dumper: _Dumper, text: str) -> yaml.Node:
    style = '"' if re.search("[\x85\u2028\u2029]", text) else "|" if "\n" in text else None
    if style is None and _plain(text) is not text:
        style = "'"
    return dumper.represent_scalar(f"{_CORE}str", text, style)


def _represent_list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    short = not any(isinstance(each, dict | list) for each in items) and len(repr(items)) < 80
    return dumper.represent_sequence(f"{_CORE}seq", items, flow_style=short)


_Dumper.add_representer(str, _represent_text)
_Dumper.add_representer(list, _represent_list)
