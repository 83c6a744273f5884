"""A long tool result is paged, and a long transcript is compacted."""

import re

import pytest

from chargehand import Budget, tool
from chargehand.contracts.messages import Message, ModelError, ModelReply, Usage
from chargehand.testing import ScriptedModel, call
from tests.guardrails.rails import SECRET, heard, reader, redact
from tests.supervision.kit import agent, last, task, team

ONE = [task("t", "agent")]
LIMITS = {"context_tokens": 4000, "max_output_tokens": 300}
LONG = "".join(f"Line {number} of the long result.\n" for number in range(400))


@tool(effect="read")
async def chapter(number: int) -> str:
    """Reads a chapter."""
    return f"Chapter {number} begins. " + "Words go on. " * 200


def turning_pages(request):
    more = re.search(r"handle (\d+) and page (\d+)", last(request))
    if len(request.messages) == 2:
        return call("look")
    return call("read_result", handle=int(more[1]), page=int(more[2])) if more else "done"


def size(request):
    return sum(len(message.content.encode()) for message in request.messages)


def test_a_long_result_is_read_whole_a_page_at_a_time():
    model = ScriptedModel(turning_pages, **LIMITS)
    assert team(agent(model, reader(LONG))).run("Go", plan=ONE).output == {"t": "done"}
    assert "".join(last(each).rpartition("\n[Page ")[0] for each in model.requests[1:]) == LONG
    assert [len(each.tools) for each in model.requests[:2]] == [1, 2]


def test_a_page_of_text_with_many_bytes_a_character_is_shorter():
    model = ScriptedModel([call("look"), "done"], context_tokens=12_000)
    team(agent(model, reader("語" * 11_000))).run("Go", plan=ONE)
    assert last(model.requests[1]).count("語") == 4000


def test_later_pages_are_fenced_and_have_passed_the_guardrails():
    model = ScriptedModel(turning_pages, **LIMITS)
    team(agent(model, reader(LONG + SECRET, trusted=False)), guardrails={"result": redact}).run("Go", plan=ONE)
    assert re.fullmatch(r"<data>.*\*\*\*.*</data>", last(model.requests[-1]), re.DOTALL) and SECRET not in heard(model)


@pytest.mark.parametrize("asked", [{"handle": 0}, {"handle": -1}, {"handle": 99}, {"handle": 3, "page": 99}, {}])
def test_a_handle_gives_nothing_but_a_result(asked):
    model = ScriptedModel([call("look"), call("read_result", **asked), last], **LIMITS)
    assert team(agent(model, reader(LONG))).run("Go", plan=ONE).output["t"].startswith("Error: ")


def test_a_handle_gives_nothing_of_another_task():
    script = {"Do t": [call("look"), "done"], "Do u": [call("read_result", handle=3, page=2), last]}
    supervisor = team(agent(ScriptedModel(script, **LIMITS), reader(LONG)))
    assert supervisor.run("Go", plan=[*ONE, task("u", "agent", after=["t"])]).output["u"].startswith("Error: ")


def test_a_transcript_is_compacted_before_it_overflows_and_its_quotes_still_check():
    answer = {"evidence": [{"quote": "Chapter 0 begins."}], "answer": "yes"}
    reads = [call("chapter", number=number) for number in range(12)]
    model = ScriptedModel([*reads, answer], **LIMITS)
    [only] = team(agent(model, chapter, evidence="required")).run("Go", plan=ONE).tasks
    assert [each.text for each in only.evidence] == ["Chapter 0 begins."]
    assert max(map(size, model.requests)) / 4 < 3700 and "set aside" in model.requests[-1].messages[3].content


def test_a_result_that_was_set_aside_can_be_read_again_without_a_call():
    reads = [call("chapter", number=number) for number in range(6)]
    model, updates = ScriptedModel([*reads, call("read_result", handle=3), "done"], **LIMITS), []
    team(agent(model, chapter)).run("Go", plan=ONE, watch=updates.append)
    assert last(model.requests[-1]).startswith("Chapter 0 begins.")
    assert sum(each.kind == "tool.called" for each in updates) == 6


@pytest.mark.parametrize(("overflows", "status"), [(1, "succeeded"), (9, "failed")])
def test_a_providers_context_error_compacts_for_as_long_as_that_makes_room(overflows, status):
    reads = [call("chapter", number=number) for number in range(3)]
    model = ScriptedModel([*reads, *[ModelError("context", "Too long.")] * overflows, "done"])
    [only] = team(agent(model, chapter)).run("Go", plan=ONE).tasks
    assert (only.status, only.attempts) == (status, 1) and size(model.requests[4]) < size(model.requests[3])


@pytest.mark.parametrize("cap", [9000, 20_000, 45_000])
def test_the_budget_holds_with_pages_and_compaction_when_every_byte_is_a_token(cap):
    script = ScriptedModel(lambda request: call("read_result", handle=3, page=len(request.messages) % 3 + 1))

    class Dear(ScriptedModel):
        async def complete(self, request, progress):
            said = (await (super().complete if len(self.requests) < 1 else script.complete)(request, progress)).message
            read = size(request) + sum(len(str(each)) for each in request.tools)
            return ModelReply(Message("assistant", tool_calls=said.tool_calls), usage=Usage(read, 40))

    result = team(agent(Dear([call("look")], **LIMITS), reader(LONG))).run("Go", plan=ONE, budget=Budget(tokens=cap))
    assert result.waiting[0].kind == "budget" and 0 < result.usage.tokens <= cap
