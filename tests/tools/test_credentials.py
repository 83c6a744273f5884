"""Keys and tokens that a tool comes across are known by their form, and kept from the model and the store."""

import json
import random
import textwrap
from base64 import b64encode

import pytest

from chargehand import tool
from chargehand.store.redaction import Redactor
from chargehand.testing import call
from tests.agent.scripts import alone, said
from tests.tools.calling import stored, told

NOISE = b64encode(random.Random(1).randbytes(500)).decode()
WORD = "".join(filter(str.isalnum, NOISE))
BODY = textwrap.wrap(NOISE, 64)
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))
KEY = "\n".join([BEGIN, *BODY, END])
TOKENS = [
    *(f"sk-{WORD[:48]}", f"sk-proj-{WORD[:60]}_x", f"sk-ant-api03-{WORD[:90]}", f"ghp_{WORD[:36]}"),
    *(f"github_pat_{WORD[:22]}_{WORD[:59]}", f"glpat-{WORD[:20]}", f"xoxb-{'1' * 12}-{WORD[:24]}"),
    *("AKIA" + "QW3RTY" * 2 + "ZXCV", f"AIza{WORD[:35]}", f"hf_{WORD[:34]}", f"sk_live_{WORD[:24]}"),
]


def test_nothing_of_them_reaches_the_model_or_the_store(tmp_path):
    @tool(effect="read", thread=True)
    def settings(nested: bool):
        text = "\n".join(["first", *TOKENS, KEY, "last"])
        return {"file": text} if nested else text

    replies = [call("settings", nested=False), call("settings", nested=True), "done"]
    result, model = alone({"tools": [settings], "evidence": "off"}, replies)
    seen = stored(tmp_path) + "".join(said(model)).encode()
    assert not [each for each in (*TOKENS, *BODY) if each.encode() in seen]
    assert all("first" in text and "last" in text for text in told(model))
    assert any("redacted" in warning for warning in result.warnings)


@pytest.mark.parametrize("token", TOKENS)
@pytest.mark.parametrize("before", ["", "key=", "line\n", "\t", "é", "\x1b", '"'])
def test_a_token_is_found_in_plain_and_in_encoded_text(token, before):
    text, redact = f"{before}{token}\nnext", Redactor()
    assert redact(text) == json.loads(redact(json.dumps(text))) == f"{before}[redacted]\nnext"


@pytest.mark.parametrize(
    "text",
    [
        KEY,
        KEY.replace("\n", "\r\n"),
        KEY.replace("\n", " "),
        textwrap.indent(KEY, "12 +         "),
        KEY.replace(BEGIN, f"{BEGIN}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,{'A' * 32}\n"),
        "\n".join([BEGIN, *BODY[:4]]),
        "\n".join([*BODY[4:], END]),
    ],
)
def test_a_key_goes_in_any_layout_and_lines_keep_their_numbers(text):
    cleaned = Redactor()(text)
    assert not [line for line in BODY if line[:12] in cleaned]
    assert cleaned.count("\n") == text.count("\n")
    assert json.loads(Redactor()(json.dumps(text))) == cleaned


@pytest.mark.parametrize(
    "text",
    [
        "task-" + "0123456789abcdef" * 2,
        "sk-learn-compatible-estimators-and-how-to-write-them",
        "Set it to sk-ant-your-own-key-goes-here-in-this-place or ghp_xxx.",
        "ASIA and ASIAPACIFIC, hf_hub_download, npm_config_registry, xoxo-123",
        f'if line == "{BEGIN}":\n    read_until("{END}")',
        KEY.replace("RSA PRIVATE", "PUBLIC"),
        f"https://bucket.example/a?X-Amz-Credential={TOKENS[7]}%2F20260101",
    ],
)
def test_ordinary_text_is_left(text):
    assert Redactor()(text) == text


@pytest.mark.parametrize("piece", ["sk-", "sk-ant-", "AIza-", "glpat-", "xoxb-1", BEGIN, END, "-----BEGIN ", "\\"])
def test_megabytes_of_near_misses_are_got_through(piece):
    text = f"{BEGIN} {piece * (1_000_000 // len(piece))} end"
    assert Redactor()(text).endswith(" end")
