"""Turns bytes into text. Configuration is Unicode, and chardet names the encoding of a document."""

import json

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32")
# Other Latin code pages differ from Windows Western in so few bytes that "£" would be read as a Polish letter.
_UNDECLARED = ("cp1252", "cp1251", "cp1253", "cp932", "euc-jp", "gb18030", "big5", "cp949")
# Browsers and editors take each of these labels to mean the larger Windows code page.
_SUPERSETS = {"iso-8859-1": "cp1252", "us-ascii": "cp1252", "shift_jis": "cp932", "euc-kr": "cp949"}


def decode_config(data: bytes) -> str:
    """The text of a configuration file, with LF line ends. Raises ValueError unless the bytes are Unicode.

    JSON and YAML share one rule: the first bytes mark UTF-16 and UTF-32, and any other file is UTF-8.
    """
    try:
        return _with_lf(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"it is not UTF-8 text (line {line}). Save it as UTF-8") from None


def decode_document(data: bytes, declared: str | None = None) -> str:
    """The text of a document, with LF line ends. Raises ValueError, with the reason, if the bytes are not text."""
    return _with_lf(data.decode(encoding_of(data, declared)))


def encoding_of(data: bytes, declared: str | None = None) -> str:
    """The name of a document's encoding. Raises ValueError if the bytes are not text.

    Unicode is a candidate even against a declaration, because editors that convert a file leave that as it was.
    """
    import chardet

    candidates = [*_UNICODE, *([_SUPERSETS.get(declared.lower(), declared)] if declared else _UNDECLARED)]
    try:
        found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=candidates, no_match_encoding=None)
    except ValueError:
        raise ValueError(f'its charset "{declared}" is unknown, so it must be saved as UTF-8') from None
    if found["encoding"] is None:
        raise ValueError("it is binary data, or text that must be saved as UTF-8")
    return found["encoding"].lower()


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
