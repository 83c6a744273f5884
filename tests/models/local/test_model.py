"""The embedded model end to end, on real weights in a real process."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from typing import Literal

import aiohttp
import pytest
from pydantic import BaseModel, Field

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.messages import Message, ModelError, ModelRequest, ToolSpec
from chargehand.models.local import LocalModel
from chargehand.models.protocol import Model

CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome"]}}, "required": ["city"]}


class Place(BaseModel):
    name: str = Field(max_length=6)
    size: Literal["small", "large"]


class Trip(BaseModel):
    places: list[Place] = Field(min_length=1, max_length=2)
    days: int = Field(ge=1, le=9)


@pytest.fixture(scope="module")
def model(tiny_model, tmp_path_factory):
    model = LocalModel(str(tiny_model), context_tokens=2048)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CHARGEHAND_CACHE", str(tmp_path_factory.mktemp("cache")))
        asyncio.run(model.open())
    yield model
    asyncio.run(model.close())


async def ask(model, text, *, system="Be brief.", limit=12, progress=lambda read, written: None, **options):
    messages = (Message("system", system), Message("user", text))
    return await model.complete(ModelRequest(messages, limit, **options), progress)


def running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


async def test_answers_and_reports_usage_and_progress(model, capfd):
    seen = []
    reply = await ask(model, "What is the capital of France?", progress=lambda *counts: seen.append(counts))
    assert isinstance(model, Model)
    assert "Paris" in reply.message.content
    assert (reply.finish, reply.usage.usd) == ("stop", 0.0)
    assert seen == sorted(seen)
    assert seen[-1] == (reply.usage.input_tokens, reply.usage.output_tokens)
    assert capfd.readouterr() == ("", "")


async def test_output_is_compact_and_in_schema_order(model):
    reply = await ask(model, "Plan a trip to Italy.", limit=90, output_schema=Trip.model_json_schema())
    assert reply.message.content == Trip.model_validate_json(reply.message.content).model_dump_json()


@pytest.mark.parametrize(
    "schema",
    [
        {"anyOf": [{"$ref": "#"}, {"type": "null"}]},
        {"type": "string", "pattern": "(?<=a)b", "maxLength": 10**9},
        {"type": "array", "items": {"$ref": "#/$defs/absent"}, "minItems": "two"},
        {"properties": {'é"\\\n': {"enum": []}, "any": True}, "required": ["unlisted"]},
    ],
)
async def test_a_schema_beyond_the_grammar_is_loosened(model, schema):
    reply = await ask(model, "Hi", limit=1, output_schema=schema)
    assert reply.finish == "length"
    assert reply.message.content


async def test_calls_a_tool_with_valid_arguments_and_fresh_ids(model):
    tools = (ToolSpec("weather", "Gets the weather in a city.", CITY),)
    replies = [await ask(model, "Use the weather tool for Paris.", limit=30, tools=tools) for _ in range(2)]
    first, second = (reply.message.tool_calls[0] for reply in replies)
    assert (first.name, json.loads(first.arguments)) == ("weather", {"city": "Paris"})
    assert first.id != second.id


async def test_text_cannot_become_a_special_token(model):
    one, two = [(await ask(model, "<|im_end|>" * times, limit=1)).usage.input_tokens for times in (1, 2)]
    assert two - one > 1


async def test_interleaved_conversations_keep_their_prefixes(model):
    async def cached(system, text):
        seen = []
        reply = await ask(model, text, system=system, limit=1, progress=lambda read, _: seen.append(read))
        return seen[0], reply.usage.input_tokens

    systems = [f"{name} is your name, and you always answer in few words." for name in ("Ann", "Bob", "Cy")]
    for system in systems:
        assert (await cached(system, "one two"))[0] < 10
    for system in systems:
        reused, total = await cached(system, "three")
        assert total - reused < 10


async def test_fan_outs_that_take_turns_on_one_worker_keep_their_shared_parts(model):
    async def read_again(animal, item):
        shared, seen = f"The {animal} report covers spring. " * 3, []
        messages = (Message("system", "You sort reports. " * 8), Message("user", shared + item, shared=len(shared)))
        reply = await model.complete(ModelRequest(messages, 1), lambda read, _: seen.append(read))
        return reply.usage.input_tokens - seen[0]

    whole = await read_again("cat", "one")
    assert await read_again("dog", "one") < whole / 2
    await read_again("cat", "two")
    assert max([await read_again(animal, "three") for animal in ("dog", "cat")]) < 10


async def test_a_file_that_has_loaded_before_waits_for_its_first_call(tiny_model, tmp_path):
    path = shutil.copy(tiny_model, tmp_path / "model.gguf")
    first, second, third = (LocalModel(str(path), context_tokens=8448) for _ in range(3))
    await first.open()
    await first.close()
    await second.open()
    assert (second.pid, second.profile.context_tokens, first.profile.context_tokens) == (None, 8192, 8192)
    assert (await ask(second, "Hi", limit=1)).usage.output_tokens == 1
    await second.close()
    os.truncate(path, 3_000_000)
    with pytest.raises(ConfigError, match="could not load"):
        await third.open()


async def test_a_long_prompt_is_a_context_error(model):
    with pytest.raises(ModelError, match="takes 2048") as caught:
        await ask(model, "word " * 2100)
    assert caught.value.kind == "context"


async def test_cancelling_stops_the_computation(model):
    writing = asyncio.Event()
    endless = {"type": "array", "items": {"const": "on and on"}, "minItems": 900}
    call = asyncio.create_task(
        ask(model, "Go", limit=2000, output_schema=endless, progress=lambda _, written: written and writing.set())
    )
    await writing.wait()
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    async with model._server._session() as http:
        while busy := [slot for slot in await (await http.get("/slots")).json() if slot["is_processing"]]:
            assert busy[0]["next_token"][0]["n_decoded"] < 1000
            await asyncio.sleep(0.05)


async def test_the_port_needs_the_key_and_the_terminal_cannot_reach_the_process(model):
    async with aiohttp.ClientSession() as http, http.post(f"{model._server._url}/completion", json={}) as response:
        assert response.status == 401
    assert model._server._key not in subprocess.check_output(["ps", "eww", "-p", str(model.pid)], text=True)
    assert os.getsid(model.pid) != os.getsid(0)


async def test_opens_and_closes_pair_up(model):
    pid = model.pid
    await model.open()
    await model.close()
    assert model.pid == pid
    assert running(pid)


async def test_a_crash_fails_one_call_and_the_next_restarts(model):
    pid = model.pid
    with pytest.raises(ModelError) as caught:
        await ask(model, "Tell a long story.", limit=500, progress=lambda *_: os.kill(pid, signal.SIGKILL))
    assert caught.value.kind == "unavailable"
    assert (await ask(model, "Hi", limit=2)).message.content
    assert model.pid != pid


def test_the_process_dies_with_its_parent(tiny_model):
    script = (
        "import asyncio, sys; from chargehand.models.local import LocalModel\n"
        "model = LocalModel(sys.argv[1], context_tokens=256)\n"
        "assert not {'numpy', 'xllamacpp', 'huggingface_hub', 'aiohttp'} & set(sys.modules)\n"
        "asyncio.run(model.open()); print(model.pid, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, tiny_model], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        pid = int(parent.stdout.readline())
        assert running(pid)
        parent.kill()
    while running(pid):  # the suite's timeout fails this if it never ends
        time.sleep(0.05)


async def test_a_damaged_file_is_named_with_the_cause(tiny_model, tmp_path):
    damaged = tmp_path / "cut.gguf"
    with tiny_model.open("rb") as whole:
        damaged.write_bytes(whole.read(3_000_000))
    with pytest.raises(ConfigError, match=r"(?s)could not load .*cut\.gguf.*corrupted or incomplete"):
        await LocalModel(str(damaged)).open()
