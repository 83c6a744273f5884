import asyncio
from typing import Literal

import pytest
from pydantic import BaseModel, field_validator

from chargehand import Runs, Supervisor, Worker, tool
from chargehand.contracts.messages import Message, ModelReply, ToolCall
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files
from tests.agent.scripts import alone, said, task


class Finding(BaseModel):
    severity: Literal["low", "high"]
    line: int = 0

    @field_validator("line")
    @classmethod
    def real_line(cls, line):
        if line > 100:
            raise ValueError("the file has 100 lines")
        return line


@tool(effect="read")
async def double(n: int) -> int:
    """Doubles a number."""
    return 2 * n


def test_a_worker_calls_tools_and_answers():
    result, model = alone({"tools": [double]}, [call("double", n=21), "It is 42."])
    assert result.output == {"t": "It is 42."}
    asked, told = model.requests[1].messages[-2:]
    assert (told.role, told.content, told.tool_call_id) == ("tool", "42", asked.tool_calls[0].id)


def test_the_tool_calls_of_a_turn_run_side_by_side_and_come_back_in_order():
    barrier = asyncio.Barrier(3)

    @tool(effect="read", timeout=5)
    async def meet(n: int) -> int:
        """Returns once all three have come."""
        await barrier.wait()
        await asyncio.sleep(0.01 * (3 - n))
        return n

    _, model = alone({"tools": [meet]}, [[call("meet", n=n) for n in range(3)], "done"])
    assert [message.content for message in model.requests[1].messages[-3:]] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [("double", '{"n": "many"}', "n"), ("double", '{"n": 1', "JSON"), ("triple", "{}", 'no tool "triple"')],
)
def test_a_bad_tool_call_is_answered_with_its_error(name, arguments, error):
    bad = ModelReply(Message("assistant", tool_calls=(ToolCall("", name, arguments),)))
    result, model = alone({"tools": [double]}, [bad, "gave up"])
    told = model.requests[1].messages[-1]
    assert told.content.startswith("Error:") and error in told.content and told.tool_call_id
    assert result.tasks[0].attempts == 1


def test_a_tool_outside_the_packet_is_neither_offered_nor_run(tmp_path):
    (tmp_path / "a.txt").write_text("private")
    worker = {"tools": [double, files(tmp_path)]}
    _, model = alone(worker, [call("read_file", path="a.txt"), "done"], allowed_tools=["double"])
    assert [spec.name for spec in model.requests[0].tools] == ["double"]
    assert not said(model, "private")


def test_a_file_outside_the_scope_is_not_read(tmp_path):
    (tmp_path / "in.txt").write_text("public")
    (tmp_path / "out.txt").write_text("private")
    replies = [[call("read_file", path=name) for name in ("in.txt", "out.txt")], "done"]
    _, model = alone({"tools": [files(tmp_path)]}, replies, scope=["in.txt"])
    assert said(model, "public") and not said(model, "private")


def test_an_unreadable_file_is_named_in_the_result(tmp_path):
    folder = tmp_path / "documents"
    folder.mkdir()
    (folder / "good.txt").write_text("apples")
    (folder / "broken.pdf").write_bytes(b"%PDF-1.7\n\x00\x01")
    result, _ = alone({"tools": [files("elsewhere")]}, [call("search_files", query="apples"), "ok"], files=folder)
    assert [each.path for each in result.unreadable] == ["broken.pdf"]


@pytest.mark.parametrize(
    "reply",
    ['```json\n{"severity": "low"}\n```', '<think>{"severity": "high"}</think>Here [1]: {"severity": "low"}. Bye!'],
)
def test_json_is_unwrapped_from_fences_prose_and_thinking(reply):
    result, _ = alone({"output": Finding}, [reply])
    assert result.output == {"t": {"severity": "low", "line": 0}}


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        ({"severity": "awful"}, "severity: Input should be 'low' or 'high'"),
        ({"severity": "low", "line": 500}, "the file has 100 lines"),
        ('{"note": {"severity": "low"}, oops}', "not valid JSON"),
        ("", "empty"),
    ],
)
def test_an_invalid_output_goes_back_with_the_exact_error(bad, error):
    result, model = alone({"output": Finding}, [bad, {"severity": "high"}])
    assert (result.tasks[0].attempts, result.output["t"]["severity"]) == (1, "high")
    assert error in model.requests[1].messages[-1].content


def test_the_worker_s_type_and_the_packet_s_both_hold():
    replies = [{"severity": "low"}, {"file": "a"}, {"severity": "low", "file": "a"}]
    result, _ = alone({"output": Finding}, replies, expected_output={"file": "string"})
    assert result.output == {"t": {"severity": "low", "line": 0, "file": "a"}}


@pytest.mark.parametrize("reply", [{"answer": [{"severity": "low"}]}, '[{"severity": "low"}]'])
def test_an_output_may_be_a_list(reply):
    result, _ = alone({"output": list[Finding]}, [reply])
    assert result.output == {"t": [{"severity": "low", "line": 0}]}


@pytest.mark.parametrize("output", [None, Finding])
def test_a_worker_can_say_that_it_cannot_and_why(output):
    result, model = alone({"output": output}, [{"cannot": "The file is missing."}])
    error = result.tasks[0].error
    assert (result.status, error.kind, error.message) == ("failed", "cannot", "The file is missing.")
    assert len(model.requests) == 1


def test_a_reply_cut_at_the_output_limit_is_never_passed_on():
    result, model = alone({"attempts": 2}, lambda request: "long " * 400, profile={"max_output_tokens": 50})
    assert (result.tasks[0].error.kind, result.tasks[0].output) == ("truncated", None)
    assert "Be much briefer" in said(model)[1]


def test_running_out_of_turns_names_the_setting_and_keeps_the_work():
    result, model = alone({"tools": [double], "max_turns": 3}, [call("double", n=n) for n in range(1, 9)])
    assert result.tasks[0].error.kind == "max_turns" and "max_turns" in result.tasks[0].error.message
    assert (result.tasks[0].partial, len(model.requests)) == (("2", "4"), 3)


def test_a_worker_sees_its_packet_and_nothing_of_other_tasks():
    model = ScriptedModel({"Task: do x": "from x", "Task: do y": "from y", "Task: do z": "from z"})
    packet = task("z", after=["x"], inputs={"n": 7}, constraints=["be kind"], done_criteria="it rhymes")
    Supervisor("team", workers=[Worker("a", "Does a.", model=model)]).run("goal", plan=[task("x"), task("y"), packet])
    [seen] = said(model, "Task: do z")
    assert all(part in seen for part in ("from x", '{"n":7}', "be kind", "it rhymes"))
    assert "from y" not in seen and "do y" not in seen and "do x" not in seen


def test_a_transcript_can_be_read_back():
    result, _ = alone({"tools": [double]}, [call("double", n=2), "Four."])
    lines = Runs().transcript(result.id, "t")
    assert lines[3:6] == [("assistant", 'double({"n":2})'), ("tool", "4"), ("assistant", "Four.")]
