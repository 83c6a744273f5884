import json

from chargehand import Runs

SLOW_MODEL = """
import asyncio, pathlib
from chargehand import Supervisor, Worker
from chargehand.models.local.progress import ProgressBar as Meter
from chargehand.testing import ScriptedModel

async def gate(name):
    while not pathlib.Path(name).exists():
        await asyncio.sleep(0.02)

class Slow(ScriptedModel):
    async def open(self):
        meter = Meter("weights")
        meter.show("Downloading", 1_000_000, 2_000_000)
        await gate("downloaded")
        meter.close()

    async def complete(self, request, progress):
        progress(1200, 34)
        await gate("open")
        return await super().complete(request, progress)

team = Supervisor("slow", workers=[Worker("writer", "Writes.", model=Slow(["Done."]))])
"""


def test_the_download_bar_and_then_token_progress_are_shown(cli, terminal):
    (cli.folder / "slow.py").write_text(SLOW_MODEL)
    run, _, *rest = cli.plan(one="writer")
    screen = terminal(run, "slow:team", *rest)
    screen.expect("Downloading weights [##########----------] 50%")
    cli.touch("downloaded")
    screen.expect("read 1,200 tokens, wrote 34")
    cli.touch("open")
    assert json.loads(screen.finish(0)) == {"one": "Done."}


def test_other_tasks_go_on_during_a_prompt_and_later_exits_3(cli, terminal):
    screen = terminal(*cli.plan({"id": "then", "worker": "echo", "after": ["slow"]}, slow="gated", q="ask"))
    screen.expect("Answer r1")
    cli.touch("open")
    cli.until(lambda: "then" in cli.log)
    screen.reply("Answer r1", "\r")
    screen.finish(3)
    assert "chargehand approve a r1 --answer TEXT" in screen.text


def test_a_request_answered_elsewhere_is_dropped(cli, terminal):
    screen = terminal(*cli.plan(one="human", two="human", three="human"), "--json")
    screen.reply("Answer r1", "half typed")
    screen.expect("half typed")
    Runs().answer("a", "r1", value="elsewhere")
    screen.expect("r1 was settled elsewhere.")
    screen.reply("Press Enter to see the next request, r2", "the rest of it\r")
    screen.expect("That was not sent.")
    screen.reply("Answer r2", '{"n": 12\x7f}\r')
    screen.reply("Answer r3", "/deny not mine\r")
    one, two, three = json.loads(screen.finish(1))["tasks"]
    assert (one["output"], two["output"]) == ("elsewhere", {"n": 1})
    assert "not mine" in three["error"]["message"]


def test_an_edit_that_is_refused_is_asked_again(cli, terminal, shop):
    screen = terminal(*shop)
    screen.expect('{"cents": 500, "order": "A7"}')
    screen.reply("Approve r1?", "e\r")
    screen.reply("Edit: {", '\x15{"cents": "many"}\r')
    screen.expect("The last answer was not accepted")
    screen.reply("Approve r1?", "y\r")
    screen.finish(0)
    assert cli.log == ["refund A7 500"]
    assert "320 tokens" in screen.text


def test_an_edit_can_be_made_in_the_users_editor(cli, terminal, shop):
    screen = terminal(*shop, env={"EDITOR": "sed -i.bak s/500/5/"})
    screen.reply("Approve r1?", "e\r")
    screen.finish(0)
    assert cli.log == ["refund A7 5"]


def test_an_edit_that_is_not_utf8_is_not_sent(cli, terminal, shop):
    (cli.folder / "edit.json").write_bytes('{"order": "caf\u00e9", "cents": 5}'.encode("latin-1"))
    screen = terminal(*shop, env={"EDITOR": "cp edit.json"})
    screen.reply("Approve r1?", "e\r")
    screen.expect("did not save UTF-8")
    screen.reply("Approve r1?", "n\r")
    screen.finish(0)
    assert cli.log == []


def test_what_was_typed_ahead_approves_nothing(cli, terminal, shop):
    screen = terminal(*shop)
    screen.reply("", "y\r")
    screen.reply("Approve r1?", "n too much\r")
    assert "too much" in screen.finish(0)
    assert cli.log == []


def test_with_no_model_the_download_is_offered(terminal, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    screen = terminal("run", "shop.yaml", "Go")
    screen.reply("GB)? [y/N]", "\r")
    screen.finish(2)
    assert "ollama:MODEL" in screen.text
    screen = terminal("run", "shop.yaml", "Go")
    screen.reply("GB)? [y/N]", "y\r")
    screen.finish(2)
    assert "must be downloaded" in screen.text


def test_a_yes_for_a_request_that_was_settled_elsewhere_approves_no_other(cli, terminal, shop):
    cli.plan(one="clerk", two="clerk")
    screen = terminal(*shop)
    screen.expect("Approve r1?")
    Runs().deny("a", "r1")
    screen.reply("r1 was settled elsewhere.", "y\r")
    screen.reply("Approve r2?", "n\r")
    screen.finish(0)
    assert not cli.log
