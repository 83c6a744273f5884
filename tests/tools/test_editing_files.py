"""An edit with `write_file` loses neither a file's secrets nor what others wrote since it was read."""

import re
import subprocess
import sys

import pytest

from chargehand import Runs, tool
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files, write_file
from tests.supervision.kit import agent, last, task, team
from tests.tools.calling import stored, told
from tests.tools.test_credentials import BODY, KEY

ONE, TWO = (f"ghp_{letter * 36}" for letter in "AB")
CONFIG = f"[one]\ntoken = {ONE}\n[two]\ntoken = {TWO}\nport = 80\n"
READ = call("read_file", path="a.ini")


@pytest.fixture
def file(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/a.ini").write_text(CONFIG)
    return tmp_path / "app/a.ini"


def editor(file, replies, *tools, **settings):
    model, settings = ScriptedModel([*replies, "done"]), {"on_untrusted": "allow", **settings}
    crew = team(agent(model, files(file.parent), write_file(file.parent), *tools, **settings))
    crew.run("Go", id="r", plan=[task("a", "agent")])
    return crew, model


def text_read(request):
    read = [each.content for each in request.messages if each.tool_name == "read_file"][-1]
    return read.partition("[a.ini:1]\n")[2].partition("\nPage 1")[0]


def rewrite(change, path="a.ini"):
    return lambda request: call("write_file", path=path, content=change(text_read(request)))


def meanwhile(file, text, reply):
    def change(request):
        subprocess.run([sys.executable, "-c", f"open({str(file)!r}, 'w').write({text!r})"], check=True)
        return reply(request) if callable(reply) else reply

    return change


def test_secrets_stay_through_an_approval_and_a_rollback(file, tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "warehouse")
    file.write_text(former := f"{CONFIG}image = warehouse:16\n{KEY}\n")
    edit = rewrite(lambda text: text.replace("= 80", "= 81").replace(":16", ":17"))
    crew, model = editor(file, [READ, edit], on_untrusted="ask")
    monkeypatch.delenv("DB_PASSWORD")
    Runs().approve("r")
    assert crew.resume("r").status == "succeeded"
    assert file.read_text() == former.replace("= 80", "= 81").replace(":16", ":17")
    seen = stored(tmp_path) + str(model.requests).encode()
    assert not [each for each in (ONE, TWO, "warehouse", *BODY) if each.encode() in seen]
    Runs().rollback("r")
    assert not crew.resume("r").waiting
    assert [each.name for each in file.parent.iterdir()] == ["a.ini"] and file.read_text() == former


def test_secrets_follow_their_lines_when_those_move(file):
    def swapped(text):
        return "".join(text.splitlines(True)[at] for at in (2, 3, 0, 1))

    editor(file, [READ, rewrite(swapped)])
    assert file.read_text() == swapped(CONFIG)


def test_a_bare_mark_is_put_back_where_only_one_secret_fits(file):
    file.write_text(f"token = {ONE}\nport = 80\n")
    editor(file, [call("write_file", path="a.ini", content="port = 81\ntoken = [redacted]\n")])
    assert file.read_text() == f"port = 81\ntoken = {ONE}\n"


@pytest.mark.parametrize(
    "edit",
    [
        rewrite(str, "copy.ini"),
        rewrite(lambda text: re.sub(r":\w+\]", "]", text)),
        rewrite(lambda text: re.sub(r":\w+\]", "]", text), "copy.ini"),
        rewrite(lambda text: text.replace("[redacted:", "[redacted:x")),
        rewrite(lambda text: text.replace("= [redacted", "= x[redacted")),
        rewrite(lambda text: text.replace("= [redacted", f"= {'.' * 300}[redacted")),
    ],
)
def test_a_write_that_would_lose_copy_or_show_a_secret_is_sent_back(file, edit):
    _, model = editor(file, [READ, edit])
    assert "nothing was written" in told(model)[-1]
    assert [each.name for each in file.parent.iterdir()] == ["a.ini"] and file.read_text() == CONFIG


def test_another_tool_gets_only_the_placeholder(file):
    sent = []

    @tool
    async def send(text: str) -> None:
        sent.append(text)

    editor(file, [READ, lambda request: call("send", text=text_read(request))], send)
    assert "[redacted:" in sent[0] and ONE not in sent[0]


def test_the_mark_is_an_ordinary_word_where_nothing_was_redacted(file):
    editor(file, [call("write_file", path="note.txt", content="Name: [redacted]")])
    assert file.with_name("note.txt").read_text() == "Name: [redacted]"


def test_a_write_over_anothers_change_is_sent_back_until_the_file_is_read_again(file):
    edit = rewrite(lambda text: text.replace("= 80", "= 81"))
    _, model = editor(file, [READ, meanwhile(file, f"{CONFIG}host = b\n", edit), edit, READ, edit])
    assert ["has changed since you read it" in each for each in told(model)] == [False, True, True, False, False]
    assert file.read_text() == f"{CONFIG.replace('= 80', '= 81')}host = b\n"


def test_a_change_while_the_write_waits_for_approval_is_kept(file):
    crew, model = editor(file, [READ, rewrite(lambda text: text + "x = 1\n")], on_untrusted="ask")
    file.write_text("theirs")
    Runs().approve("r")
    crew.resume("r")
    assert file.read_text() == "theirs" and "has changed" in told(model)[-1]


def test_a_file_made_since_it_was_found_missing_is_kept(file):
    file.unlink()
    editor(file, [READ, meanwhile(file, "theirs", call("write_file", path="a.ini", content="mine"))])
    assert file.read_text() == "theirs"


def test_reading_a_later_page_does_not_vouch_for_an_earlier_one(file):
    file.write_text(text := "some words here\n" * 1000)
    second = meanwhile(file, f"first\n{text}", call("read_file", path="a.ini", page=2))
    _, model = editor(file, [READ, second, call("write_file", path="a.ini", content="mine")])
    assert "has changed" in told(model)[-1]


def test_a_read_by_the_users_own_tool_counts(file):
    @tool(effect="read")
    async def cat(name: str) -> str:
        return file.with_name(name).read_text()

    write = meanwhile(file, "theirs", call("write_file", path="a.ini", content="mine"))
    editor(file, [call("cat", name="a.ini"), write], cat)
    assert file.read_text() == "theirs"


def test_a_task_may_write_over_its_own_writes_and_nobody_is_asked(file):
    model = ScriptedModel([*(call("write_file", path="a.ini", content=each) for each in "ABA"), last])
    result = team(agent(model, write_file(file.parent))).run("Go", plan=[task("a", "agent")])
    assert (result.status, file.read_text()) == ("succeeded", "A")
    assert "version" not in result.output["a"]
