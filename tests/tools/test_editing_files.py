"""An edit with `write_file` loses neither a file's secrets nor what others wrote since it was read."""

import re
import subprocess
import sys
import time

import pytest

from chargehand import Runs, tool
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files, git, write_file
from tests.supervision.kit import agent, last, task, team
from tests.tools.calling import stored, told
from tests.tools.test_credentials import BEGIN, BODY, END, KEY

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
    supervisor = team(agent(model, files(file.parent), write_file(file.parent), *tools, **settings))
    supervisor.run("Go", id="r", plan=[task("a", "agent")])
    return supervisor, model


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
    supervisor, model = editor(file, [READ, edit], on_untrusted="ask")
    monkeypatch.delenv("DB_PASSWORD")
    Runs().approve("r")
    assert supervisor.resume("r").status == "succeeded"
    assert file.read_text() == former.replace("= 80", "= 81").replace(":16", ":17")
    seen = stored(tmp_path) + str(model.requests).encode()
    assert not [each for each in (ONE, TWO, "warehouse", *BODY) if each.encode() in seen]
    Runs().rollback("r")
    assert not supervisor.resume("r").waiting
    assert [each.name for each in file.parent.iterdir()] == ["a.ini"] and file.read_text() == former


@pytest.mark.parametrize(
    ("saved", "written"), [("cp1252", "cp1252"), ("cp1250", "cp1250"), ("utf-8", "utf-8"), ("utf-16", "utf-8")]
)
def test_an_edit_keeps_the_text_that_it_does_not_touch_even_if_its_code_page_was_misread(file, saved, written):
    former = f"{CONFIG}owner = {'Petr Dvořák' if saved == 'cp1250' else 'Søren Müller'}\n"
    file.write_bytes(former.encode(saved))
    editor(file, [READ, rewrite(lambda text: text.replace("= 80", "= 81"))])
    assert file.read_bytes() == former.replace("= 80", "= 81").encode(written)


def test_an_edit_does_not_damage_utf8_that_is_so_dense_in_symbols_that_it_may_be_misread(file):
    former = "port = 80\n" + "unit = (0x33A8, 'm\u2215s2')\n" * 20
    file.write_bytes(former.encode())
    editor(file, [READ, rewrite(lambda text: text.replace("= 80", "= 81"))])
    assert file.read_bytes() == former.replace("= 80", "= 81").encode()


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
    supervisor, model = editor(file, [READ, rewrite(lambda text: text + "x = 1\n")], on_untrusted="ask")
    file.write_text("theirs")
    Runs().approve("r")
    supervisor.resume("r")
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


def write(content, path="a.ini"):
    return call("write_file", path=path, content=content)


def outcome(file, replies, **settings):
    """The model says "Done" for as long as it is asked after these replies."""
    left = iter(replies)

    def reply(request):
        each = next(left, "Done")
        return each(request) if callable(each) else each

    model = ScriptedModel(reply)
    worker = agent(model, files(file.parent), write_file(file.parent), on_untrusted="allow", **settings)
    return team(worker).run("Go", id="r", plan=[task("a", "agent")]), model


@pytest.mark.parametrize("attempts", [1, 3])
@pytest.mark.parametrize("path", ["a.ini", "copy.ini"])
def test_a_task_fails_if_a_write_that_was_sent_back_is_not_made_again(file, path, attempts):
    refused = meanwhile(file, "theirs", rewrite(str, path))
    result, _ = outcome(file, [READ, refused, write("other", "b.txt")], attempts=attempts)
    assert result.status == "failed" and f'"{path}"' in result.dead[0].error.message
    assert file.read_text() == "theirs"


def test_a_model_that_says_done_too_soon_can_still_write(file):
    stale = meanwhile(file, "theirs\n", write("mine"))
    result, _ = outcome(file, [READ, stale, "Done", READ, rewrite(lambda text: f"{text.strip()} and mine")])
    assert (result.status, file.read_text()) == ("succeeded", "theirs and mine")


@pytest.mark.parametrize("before", [[], [call("search_files", query="port")]])
def test_a_file_that_changed_since_the_task_began_must_be_read_first(file, before):
    def late(request):
        time.sleep(0.05)  # A file's stamp may lag the clock by a tick.
        return meanwhile(file, "theirs", write("mine"))(request)

    result, model = outcome(file, [*before, late, READ, write("theirs, mine")])
    assert "since your task began" in told(model)[-3]
    assert (result.status, file.read_text()) == ("succeeded", "theirs, mine")


def reporters(file, plan, **settings):
    def reply(request):
        said = request.messages[1].content
        return "Done" if request.messages[2:] else write(said, "report.md")

    supervisor = team(agent(ScriptedModel(reply), write_file(file.parent), attempts=1), **settings)
    return supervisor.run("Go", plan=plan, files=file.parent)


def test_of_two_tasks_that_create_one_file_one_is_sent_back(file):
    result = reporters(file, [task(id, "agent") | {"objective": f"Report {id}"} for id in "ab"])
    [kept], [lost] = ([each for each in result.tasks if each.status == status] for status in ("succeeded", "failed"))
    assert f"Report {kept.id}" in file.with_name("report.md").read_text() and "report.md" in lost.error.message


def test_items_that_take_turns_do_not_write_over_each_other(file):
    file.with_name("b.ini").touch()
    result = reporters(file, [task("a", "agent") | {"for_each": "files"}], concurrency=1)
    assert result.status != "succeeded" and "a.ini" in file.with_name("report.md").read_text()


def test_a_task_may_replace_what_one_before_it_wrote(file):
    result = reporters(file, [task("a", "agent"), task("b", "agent") | {"after": ["a"], "objective": "Second"}])
    assert result.status == "succeeded" and "Second" in file.with_name("report.md").read_text()


def test_a_retry_may_write_over_what_its_earlier_attempt_wrote(file):
    result, _ = outcome(file, [write("A"), "", "", "", write("B")], attempts=2)
    assert (result.status, result.tasks[0].attempts, file.read_text()) == ("succeeded", 2, "B")


@pytest.mark.parametrize("page", [1, 2, 3])
@pytest.mark.parametrize("writes", [True, False])
def test_no_page_shows_part_of_a_secret(file, tmp_path, page, writes):
    lines = [f"{n:04}{BODY[0][4:]}" for n in range(1600)]
    file.write_text("." * 11_980 + f"={ONE}\n" + "\n".join([BEGIN, *lines, END]))
    model = ScriptedModel([call("read_file", path="a.ini", page=page), "Done"])
    tools = [files(file.parent), *[write_file(file.parent)] * writes]
    team(agent(model, *tools)).run("Go", plan=[task("a", "agent")])
    assert "Error" not in told(model)[0]
    seen = stored(tmp_path) + str(model.requests).encode()
    assert not [each for each in (ONE[:12], ONE[-12:], BODY[0][4:]) if each.encode() in seen]


def test_a_key_that_spans_pages_is_put_back(file):
    file.write_text(former := "some words here\n" * 730 + f"{KEY}\nport = 80")

    def joined(request):
        pages = [each.content for each in request.messages if each.tool_name == "read_file"]
        texts = [re.search(r"\[a\.ini:\d+\]\n(.*?)\n+\[?Page \d", each, re.DOTALL)[1] for each in pages]
        return write("\n".join(texts).replace("= 80", "= 81"))

    result, _ = outcome(file, [READ, call("read_file", path="a.ini", page=2), joined])
    assert (result.status, file.read_text()) == ("succeeded", former.replace("= 80", "= 81"))


@pytest.mark.parametrize("arguments", [{}, {"path": "a.ini"}])
def test_no_page_of_git_shows_part_of_a_key(file, tmp_path, arguments):
    file.write_text("\n".join([BEGIN, *(f"{n:04}{BODY[0][4:]}" for n in range(1600)), END]))
    for command in ("init -q", "add .", "-c user.name=A -c user.email=a@example.com commit -qm Add"):
        subprocess.run(["git", *command.split()], cwd=file.parent, check=True)
    model = ScriptedModel([call("git_show", page=2, **arguments), "Done"])
    team(agent(model, *git(file.parent))).run("Go", plan=[task("a", "agent")])
    assert "[redacted]" in told(model)[0]
    assert BODY[0][4:].encode() not in stored(tmp_path) + str(model.requests).encode()


def test_items_may_write_again_after_a_rollback(file):
    model = ScriptedModel(lambda request: "Done" if request.messages[2:] else write("mine"))
    supervisor = team(agent(model, write_file(file.parent)))
    supervisor.run("Go", id="r", plan=[task("a", "agent") | {"for_each": "files"}], files=file.parent)
    Runs().rollback("r")
    supervisor.resume("r")
    assert file.read_text() == CONFIG
    Runs().retry("r")
    assert (supervisor.resume("r").status, file.read_text()) == ("succeeded", "mine")
