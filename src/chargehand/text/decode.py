"""Turns bytes into text, in whichever encoding they were saved."""

import codecs
import re
import unicodedata

# UTF-32 comes first because its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_SAMPLE = 65_536
_BINARY = "it is binary data, not text"
_CONTROL = re.compile(r"[\x00-\x06\x0e-\x19\x7f]")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_FOREIGN_RUN = re.compile(r"[^\x00-\x7f\xa0…]{3,}")
_KANA = re.compile("[\u3041-\u30fc]{2}")
_GARBLED = re.compile(r"[\x80-\x9f\ufffd¤¦¨¬¯\xb8]|[A-Za-z][¡-©«¹³»-¿ƒ†‡‰][A-Za-z]")

# Statistics can't tell Latin code pages apart on short text, but a wrong one rarely spells a single alphabet.
_WESTERN = ("àâæçéèêëîïôœùûüÿ", "äöüßé", "áéíñóúü", "áàâãçéêíóôõú", "àèéìíòóù", "æøåäöé", "áðéíóúýþæö")
_OTHER_LATIN = (
    ("cp1250", ("ąćęłńóśźż", "áčďéěíňóřšťúůýž", "áäčďéíĺľňóôŕšťúýž", "áéíóöőúüű", "ăâîşţ", "čćđšž")),
    ("iso8859_2", ("ąćęłńóśźż", "áčďéěíňóřšťúůýž", "čćđšž")),
    ("cp1254", ("çğ\u0131İöşüâîû",)),
    ("cp1257", ("ąčęėįšųūž", "āčēģīķļņšūž")),
    ("mac_roman", _WESTERN),
    ("cp850", _WESTERN),
)
# Rare code pages are left out: on short text they beat the right one by chance.
_OTHER_SCRIPTS = (
    *("cp932", "euc_jp", "gb18030", "big5", "cp949", "cp1251", "koi8_r", "cp866"),
    *("cp1253", "cp1255", "cp1256", "cp874"),
)
# What editors and browsers really mean by these names.
_SUPERSETS = {"iso8859-1": "cp1252", "shift_jis": "cp932", "gb2312": "gb18030", "gbk": "gb18030", "euc_kr": "cp949"}


def decode(data: bytes, declared: str | None = None) -> str:
    """The text of `data`, with LF line ends. Raises ValueError, with the reason, if it isn't text.

    `declared` is the encoding that the document names. It counts only if the bytes are not Unicode, because
    editors that convert a file leave its declaration as it was.
    """
    text = _unicode(data)
    if text is None:
        data = data.removeprefix(codecs.BOM_UTF8).rstrip(b"\0")
        _refuse_binary(data[:_SAMPLE].decode("latin-1"))
        text = _as_declared(data, declared) or _damaged_utf8(data) or _legacy(data)
    text = text.lstrip("\ufeff").rstrip("\0\x1a")
    _refuse_binary(text[:_SAMPLE])
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")


def _refuse_binary(sample: str) -> None:
    if len(_CONTROL.findall(sample)) > 1 + len(sample) // 50:
        raise ValueError(_BINARY)


def _attempt(data: bytes, encoding: str) -> str | None:
    try:
        return data.decode(encoding)
    except ValueError:
        return None


def _unicode(data: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            text = data.decode(encoding, "replace")
            if text.count("\ufffd") > 1 + len(text) // 100:
                raise ValueError(_BINARY)
            return text
    if b"\0" in data[:_SAMPLE] and not _is_utf8_with_stray_nuls(data) and (wide := _unmarked_wide(data)):
        return wide
    if data.isascii() and b"\x1b$B" in data and (japanese := _attempt(data, "iso2022_jp")):
        return japanese
    return _attempt(data, "utf-8")


def _is_utf8_with_stray_nuls(data: bytes) -> bool:
    text = _attempt(data.rstrip(b"\0"), "utf-8")
    return text is not None and len(_CONTROL.findall(text)) <= len(text) // 20


def _unmarked_wide(data: bytes) -> str | None:
    """UTF-16 or UTF-32 with no byte-order mark: the reading that is printable and has the most ASCII."""
    best, most = None, 0
    for _, encoding in _MARKS:
        text = _attempt(data, encoding) or ""
        sample = text[:4096].rstrip("\0")
        odd = sum(unicodedata.category(char) in ("Cc", "Cn", "Co") and not char.isspace() for char in sample)
        # Hardly anything is valid UTF-32 by chance, so that needs no ASCII to be believed.
        plain = sum(char.isascii() or "32" in encoding for char in sample)
        if odd <= len(sample) // 200 and plain > most:
            best, most = text, plain
    return best


def _as_declared(data: bytes, declared: str | None) -> str | None:
    if not declared:
        return None
    try:
        name = codecs.lookup(declared).name
        if name.startswith("utf") or "escape" in name:
            return None
        return _attempt(data, _SUPERSETS.get(name, name))
    except LookupError:
        return None


def _damaged_utf8(data: bytes) -> str | None:
    """UTF-8 that was cut short, or had a little Windows text pasted in."""
    text = data.decode("utf-8", "surrogateescape")
    stray = len(_STRAY_BYTE.findall(text))
    if len(_NOT_ASCII.findall(text)) - stray < 2 * stray:
        return None
    return _STRAY_BYTE.sub(lambda byte: bytes([ord(byte[0]) - 0xDC00]).decode("cp1252", "replace"), text)


def _legacy(data: bytes) -> str:
    # Lines of pure ASCII say nothing about the code page, and may be nearly all of the file.
    telling = [line for line in data.splitlines() if not line.isascii()]
    sample = b"\n".join(telling)
    return data.decode(_code_page(sample), "replace")


def _code_page(sample: bytes) -> str:
    if _KANA.search(_attempt(sample, "cp932") or ""):
        return "cp932"
    western = sample[:_SAMPLE].decode("cp1252", "replace")
    high = len(_NOT_ASCII.findall(western))
    # Accented letters stand alone among ASCII ones; other scripts fill whole words.
    if sum(map(len, _FOREIGN_RUN.findall(western))) > high * 0.6:
        return _likeliest(sample, _OTHER_SCRIPTS) or "cp1252"
    if _spells(western, _WESTERN):
        return "cp1252"
    garbled = bool(_GARBLED.search(western))
    if garbled or high > len(western) * 0.04:
        for encoding, alphabets in _OTHER_LATIN:
            if _spells(sample[:_SAMPLE].decode(encoding, "replace"), alphabets):
                return encoding
    if garbled and high > len(western) * 0.02:
        return _likeliest(sample, (*_OTHER_SCRIPTS, "cp1252", "cp1250", "cp1254", "cp1257")) or "cp1252"
    return "cp1252"


def _likeliest(sample: bytes, encodings: tuple[str, ...]) -> str | None:
    from charset_normalizer import from_bytes

    match = from_bytes(sample, cp_isolation=list(encodings), preemptive_behaviour=False).best()
    return match.encoding if match else None


def _spells(text: str, alphabets: tuple[str, ...]) -> bool:
    if _GARBLED.search(text):
        return False
    letters = {char for char in _NOT_ASCII.findall(text) if char.isalpha() and char not in "ºªµ"}
    return any(letters <= set(alphabet + alphabet.upper()) for alphabet in alphabets)
