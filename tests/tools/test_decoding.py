"""Bytes in the encodings that people use come out as the text that they wrote."""

import codecs
import gzip
import struct

import pytest

from chargehand.text.decode import decode

WIDE = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", *WIDE])
@pytest.mark.parametrize("text", ["hi", "name: Zoë 🙂\n", "Привет мир", "東京は日本の首都です。\n"])
def test_unicode_with_or_without_a_mark(text, encoding, mark):
    assert decode((mark + text).encode(encoding)) == text


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "café"),
        ("cp1252", "£5"),
        ("cp1252", "naïve — “quoted” €5"),
        ("cp1252", "«\xa0été\xa0»"),
        ("cp1252", "José García, Søren Müller, François"),
        ("cp1250", "Zażółć gęślą jaźń"),
        ("cp1250", "Příliš žluťoučký kůň úpěl ďábelské ódy"),
        ("cp1251", "Привет, мир"),
        ("cp1253", "Η γρήγορη καφέ αλεπού πηδάει πάνω από τον σκύλο"),  # noqa: RUF001
        ("mac_roman", "Le café est très bon à Genève"),
        ("shift_jis", "name: テスト"),
        ("shift_jis", "名前,住所\n田中,東京\n"),
        ("euc_jp", "東京は日本の首都です。人口は約千四百万人です。"),
        ("iso2022_jp", "東京は日本の首都です"),
        ("gbk", "北京是中华人民共和国的首都。也是全国的政治和文化中心。"),
        ("euc_kr", "서울은 대한민국의 수도이며 가장 큰 도시입니다."),
    ],
)
def test_legacy_code_pages(encoding, text):
    assert decode(text.encode(encoding)) == text


def test_one_accent_far_into_a_file():
    text = "plain line\n" * 20_000 + "Málaga\n"
    assert decode(text.encode("cp1252")) == text


def test_utf8_with_a_stray_windows_byte():
    assert decode("Zoë à Köln ".encode() + b"\x80") == "Zoë à Köln €"


def test_a_declaration_counts_only_for_bytes_that_are_not_unicode():
    assert decode("да".encode("koi8_r"), "koi8-r") == "да"
    assert decode("да".encode(), "koi8-r") == "да"
    assert decode(b"caf\xe9", "no-such-charset") == decode(b"caf\xe9", "zlib") == "café"


def test_line_ends_and_padding():
    assert decode(b"a\r\nb\rc\n\x1a") == "a\nb\nc\n"
    assert decode(b"abc\0") == "abc"
    assert decode(b"a line with one stray\0 byte.") == "a line with one stray byte."
    assert decode(b"") == decode(codecs.BOM_UTF8) == ""


@pytest.mark.parametrize(
    "data",
    [
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01",
        gzip.compress(b"text" * 100, mtime=0),
        struct.pack("<100i", *range(100)),
        bytes(range(1, 256)) * 4,
    ],
    ids=["png", "gzip", "integers", "no-nul"],
)
def test_binary_data_is_refused(data):
    with pytest.raises(ValueError, match="binary data"):
        decode(data)
