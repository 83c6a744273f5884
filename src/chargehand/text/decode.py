"""Turns bytes into text: configuration is UTF-8, and charset-normalizer reads documents."""

WINDOWS_WESTERN = "cp1252"

_UNICODE = ("ascii", "utf_8", "utf_16", "utf_32")
# Browsers and editors take each of these labels to mean the larger Windows code page.
_SUPERSETS = {"latin_1": "cp1252", "shift_jis": "cp932", "gb2312": "gb18030", "gbk": "gb18030", "euc_kr": "cp949"}


def decode_utf8(data: bytes) -> str:
    """The text of a configuration file, with LF line ends. Raises ValueError unless the bytes are UTF-8."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"it is not UTF-8 text (line {line}). Save it as UTF-8") from None
    if "\0" in text:  # UTF-16 with no byte-order mark is valid UTF-8 too.
        raise ValueError("it is not UTF-8 text. Save it as UTF-8")
    return _with_lf(text)


def decode_document(data: bytes, declared: str | None = None) -> str:
    """The text of a document, with LF line ends. Raises ValueError, with the reason, if the bytes are not text."""
    return _with_lf(decode_with_encoding(data, declared)[0])


def decode_with_encoding(data: bytes, declared: str | None = None) -> tuple[str, str]:
    """A document's text, with its own line ends, and the name of the encoding that it was read in.

    The library chooses between Unicode and one code page: the `declared` one, or else Windows Western. Offered every
    code page, it takes short UTF-8 such as "5 €" for Japanese, and a Western "£" for a Polish letter. Unicode is
    offered even against a declaration, because editors that convert a file leave its declaration as it was.
    """
    from charset_normalizer import from_bytes
    from charset_normalizer.utils import iana_name

    code_page = iana_name(declared or WINDOWS_WESTERN, strict=False)
    candidates = [*_UNICODE, _SUPERSETS.get(code_page, code_page)]
    # With the default of five samples, one formula can make valid UTF-8 look less likely than the code page.
    match = from_bytes(data, steps=10, cp_isolation=candidates, preemptive_behaviour=False).best()
    if match is None or "\0" in (text := str(match)):
        raise ValueError("it is binary data, or text that must be saved as UTF-8")
    return text, match.encoding


def _with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
