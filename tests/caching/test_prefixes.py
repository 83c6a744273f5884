"""Similar tasks start their requests with the same text, and mark its length for the provider's cache."""

import asyncio
import re

from chargehand import Supervisor, Worker, worker
from chargehand.contracts import events as e
from chargehand.models import Message, ModelProfile, ModelReply, Usage
from chargehand.store import Store
from chargehand.testing import ScriptedModel
from chargehand.tools import files

CONTRACT = "The tenant pays rent monthly. The landlord mends the roof. " * 100


@worker
async def names(task):
    """Lists the names."""
    return {"names": task.inputs["names"]}


def fan(model, items=("ann", "bob"), *, keywords=None, packet=None, **options):
    team = Supervisor("team", workers=[names, Worker("a", "Reads.", model=model, **(keywords or {}))])
    plan = [
        {"id": "list", "worker": "names", "objective": "List", "inputs": {"names": list(items)}},
        {"id": "each", "worker": "a", "objective": "Who pays?", "for_each": "list.names", **(packet or {})},
    ]
    result = team.run("goal", plan=plan, id="r", **options)
    assert result.status == "succeeded", result
    return result


def parts(request):
    message = request.messages[1]
    return message.content[: message.shared], message.content[message.shared :]


def prefixes():
    with Store() as store:
        return [event.prefix for _, _, event in store.open("r").records() if isinstance(event, e.PromptBuilt)]


def test_the_tasks_of_a_fan_out_share_all_but_their_items():
    model = ScriptedModel(lambda request: "ok")
    fan(model, packet={"inputs": {"contract": CONTRACT}, "constraints": ["be brief"], "done_criteria": "It is named"})
    (common, first), (same, second) = sorted(map(parts, model.requests))
    assert common == same
    assert all(each in common for each in (CONTRACT, "be brief", "It is named"))
    assert (first, second) == ("Item:\nann\n\nTask: Who pays?", "Item:\nbob\n\nTask: Who pays?")
    one, other = prefixes()
    assert one == other != ""


def test_a_fan_out_with_no_common_part_shares_its_system_prompt():
    model = ScriptedModel(lambda request: "ok")
    fan(model, ["ann " * 300, "bob " * 300], keywords={"instructions": CONTRACT})
    shares = [(system.content[: system.shared], user.shared) for system, user in (r.messages for r in model.requests)]
    assert shares == [(model.requests[0].messages[0].content, 0)] * 2


def test_with_the_cache_a_changed_item_of_a_short_list_misses_alone():
    async def listing(task):
        return task.inputs["result"]

    def rerun(wrap, path):
        model = ScriptedModel(lambda request: "ok")
        team = Supervisor("t", workers=[worker(listing), Worker("a", "Reads.", model=model)], cache=True)
        for items in (["ann", "bob", "cy"], ["ann", "bob", "di"]):
            source = {"id": "list", "worker": "listing", "objective": "List", "inputs": {"result": wrap(items)}}
            result = team.run("goal", plan=[source, {"id": "e", "worker": "a", "objective": "Who?", "for_each": path}])
        return result.cached_replies, "Leeds" in model.requests[-1].messages[1].content

    assert rerun(list, "list") == rerun(lambda items: {"names": items}, "list.names") == (2, False)
    assert rerun(lambda items: {"names": items, "town": "Leeds"}, "list.names") == (0, True)


def test_a_short_prefix_is_not_worth_waiting_for():
    fan(ScriptedModel(lambda request: "ok"))
    assert prefixes() == ["", ""]


def test_other_tasks_share_only_what_their_team_hands_down():
    model = ScriptedModel(lambda request: "ok")
    team = Supervisor("team", workers=[Worker("a", "Reads.", model=model)])
    plan = [{"id": id, "worker": "a", "objective": "Read", "constraints": [f"clause {id}"]} for id in "xy"]
    plan.append({"id": "z", "worker": "a", "objective": "Read", "inputs": {"own": 1}, "after": ["x", "y"]})
    team.run("goal", plan=plan, inputs={"contract": CONTRACT}, id="r")
    x, y, z = map(parts, model.requests)
    assert x[0] == y[0] == f'Inputs:\n{{"contract":"{CONTRACT}"}}\n\n'
    assert z[0] == ""
    first, second, last = prefixes()
    assert first == second != last == ""


def test_lookups_follow_the_shared_part_and_sentences_are_numbered_as_shown(tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "lease.txt").write_text("Ann pays the rent. Bob pays the rates.")

    def cite(request):
        return {"answer": "Ann", "evidence": [int(re.search(r"\((\d+)\) Ann pays", request.messages[1].content)[1])]}

    model = ScriptedModel(cite)
    keywords = {"tools": [files(tmp_path / "docs")], "search_first": True, "evidence": "required", "cite_by": "number"}
    items = [f"Flat {each} is small.\nIt has one room." for each in "AB"]
    result = fan(model, items, keywords=keywords, packet={"inputs": {"contract": CONTRACT[:590]}})
    (common, own), (same, _) = map(parts, model.requests)
    assert common == same
    assert "(2) " in common
    assert own.removeprefix("<data>\n").startswith("[lease.txt:1]")
    assert own.index("Ann pays") < own.index("Item:") < own.index("Task: Who pays?")
    numbers = [int(each) for each in re.findall(r"\((\d+)\) ", common + own)]
    assert numbers == list(range(1, len(numbers) + 1))
    assert result.tasks[-1].evidence[0].text == "Ann pays the rent."


def test_a_redacted_secret_does_not_move_the_end_of_the_shared_part(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", secret := "a-long-secret-that-is-longer-than-its-mark")
    model = ScriptedModel(lambda request: "ok")
    fan(model, ["ann"], keywords={"rules": [f"Never say {secret}"]})
    common, own = parts(model.requests[0])
    assert common.endswith("Never say [redacted]\n\n")
    assert own.startswith("Item:")


def test_a_fan_out_goes_on_once_its_first_call_begins_to_write():
    class Streaming:
        name, profile = "streaming", ModelProfile(provider="streaming", hosted=True)

        def __init__(self):
            self.started, self.before_writing, self.all_in = 0, None, asyncio.Event()

        async def open(self): ...
        async def close(self): ...

        async def complete(self, request, progress):
            self.started += 1
            if self.started == 1:
                progress(1000, 0)
                await asyncio.sleep(0.2)
                self.before_writing = self.started
                progress(1000, 1)
            elif self.started == 8:
                self.all_in.set()
            await self.all_in.wait()
            return ModelReply(Message("assistant", "ok"), usage=Usage(1000, 1))

    model = Streaming()
    fan(model, "abcdefgh", keywords={"timeout": 20, "attempts": 1}, packet={"inputs": {"contract": CONTRACT}})
    assert model.before_writing == 1
