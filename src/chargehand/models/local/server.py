"""The client of one llama.cpp process: tokenizes a request, picks its cache slot and streams the reply."""

import asyncio
import json
import secrets
from typing import Any

import aiohttp

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.messages import ModelError, ModelReply, ModelRequest, Usage
from chargehand.models.local import template
from chargehand.models.protocol import Progress, Write
from chargehand.process.child import ChildProcess

# By default OpenMP's threads spin for so long that one busy core slows the model several times over.
_ENVIRONMENT = {"GOMP_SPINCOUNT": "3000"}
SLOTS = 4
_MAX_SEEN = 256


class Server:
    """One llama.cpp process. It takes one call at a time, from any event loop."""

    def __init__(self, path: str, context_tokens: int) -> None:
        self._path = path
        self._key = secrets.token_urlsafe(32)
        self._url = ""
        self._template = ""
        self._slots = CacheSlots()
        self.context_tokens = context_tokens
        job = {"path": path, "key": self._key, "context": context_tokens, "slots": SLOTS}
        self.child = ChildProcess("chargehand.models.local.serve", job, _ENVIRONMENT)

    async def load(self) -> None:
        report = await self.child.receive()
        if report is None:
            raise ConfigError(
                f"llama.cpp could not load {self._path}. If the file is damaged, delete it and get it again. "
                f"{self.child.stderr_tail}"
            )
        self._url = report["url"]
        try:
            async with self._session() as http, http.get("/props") as response:
                properties = await response.json()
        except aiohttp.ClientError as error:
            raise ConfigError(f"llama.cpp loaded {self._path}, but does not answer: {error}") from error
        self._template = properties.get("chat_template", "")
        self.context_tokens = min(self.context_tokens, properties["default_generation_settings"]["n_ctx"])

    async def complete(self, request: ModelRequest, progress: Progress, write: Write | None = None) -> ModelReply:
        if not self.child.alive:  # its port may be someone else's by now
            raise self._crashed()
        try:
            # Leaving the session closes the connection, which is what makes llama.cpp drop a cancelled call.
            async with self._session() as http:
                return await self._complete(http, request, progress, write and template.reply_writer(request, write))
        except aiohttp.ClientError as error:
            await asyncio.sleep(0.1)  # a dying process closes its sockets before its status can be read
            self.child.stop()
            raise self._crashed() from error

    def _crashed(self) -> ModelError:
        return ModelError(
            "unavailable", f"The local model stopped, and will be started again. {self.child.stderr_tail}"
        )

    def _session(self) -> aiohttp.ClientSession:
        headers = {"Authorization": f"Bearer {self._key}"}
        return aiohttp.ClientSession(self._url, headers=headers, timeout=aiohttp.ClientTimeout(), read_bufsize=2**22)

    async def _complete(
        self, http: aiohttp.ClientSession, request: ModelRequest, progress: Progress, write: Write | None
    ) -> ModelReply:
        turns = template.to_turns(request)
        if not turns:
            raise ModelError("bad_request", "The request holds no messages.")
        tokens = await self._tokenize(http, turns, bool(request.tools))
        room = self.context_tokens - len(tokens)
        if room <= 0:
            raise ModelError(
                "context", f"The prompt has {len(tokens)} tokens, and the local model takes {self.context_tokens}."
            )
        body = {
            "prompt": tokens,
            "n_predict": min(request.max_output_tokens, room),
            "temperature": 0,
            "samplers": ["top_k"],
            "top_k": 1,
            "stop": request.stop,
            "id_slot": self._slots.choose(repr(turns[0]) if turns[0].role == "system" else "", request),
            "stream": True,
            "return_progress": True,
        }
        try:
            text, last = await _stream(http, body, template.reply_grammar(request), progress, write)
        except ModelError as error:
            if "grammar" not in str(error).lower():
                raise
            text, last = await _stream(http, body, template.reply_grammar(request, loose=True), progress, write)
        usage = Usage(last["tokens_evaluated"], last["tokens_predicted"], 0.0)
        message = template.read_reply(text, request)
        cut = last["stop_type"] == "limit" and not message.tool_calls
        return ModelReply(message, "length" if cut else "stop", usage)

    async def _tokenize(self, http: aiohttp.ClientSession, turns: list[template.Turn], start_call: bool) -> list[int]:
        if template.is_smollm3(self._template):
            frame = template.smollm3_frame(turns)
        else:
            body = {"messages": template.placeholders(turns), "chat_template_kwargs": {"enable_thinking": False}}
            frame = (await _post(http, "/apply-template", body))["prompt"]
        tokens: list[int] = []
        for piece in template.fill(frame, turns, start_call=start_call):
            options = {"content": piece.text, "parse_special": piece.markup, "add_special": not tokens}
            tokens += (await _post(http, "/tokenize", options))["tokens"]
        return tokens


async def _post(http: aiohttp.ClientSession, path: str, body: object) -> Any:
    async with http.post(path, json=body) as response:
        await _check(response)
        return await response.json()


async def _stream(
    http: aiohttp.ClientSession, body: dict[str, Any], grammar: str | None, progress: Progress, write: Write | None
) -> tuple[str, dict[str, Any]]:
    """The reply's text, and the last event, which holds the counts."""
    text = []
    async with http.post("/completion", json={**body, "grammar": grammar or ""}) as response:
        await _check(response)
        async for line in response.content:
            if not line.startswith(b"data:"):
                continue
            event = json.loads(line[5:])
            if "error" in event:
                raise _classify(event["error"])
            text.append(event["content"])
            if write:
                write(event["content"])
            if reading := event.get("prompt_progress"):
                progress(reading["processed"], 0)
            else:
                progress(event["tokens_evaluated"], event["tokens_predicted"])
            if event["stop"]:
                return "".join(text), event
    raise aiohttp.ClientPayloadError("the reply broke off")


async def _check(response: aiohttp.ClientResponse) -> None:
    if not response.ok:
        raise _classify((await response.json())["error"])


def _classify(error: dict[str, Any]) -> ModelError:
    message = f"llama.cpp: {error.get('message')}"
    if error.get("type") == "exceed_context_size_error":
        return ModelError("context", message)
    return ModelError("bad_request" if error.get("code") == 400 else "unavailable", message)


class CacheSlots:
    """Chooses which of llama.cpp's token caches a call uses.

    Each system prompt keeps a slot. A new shared prefix takes over its system prompt's slot, since in another slot the
    model would have to read that prompt again. A prefix that comes back after losing its slot gets the slot that has
    been idle longest.
    """

    def __init__(self) -> None:
        self._held: dict[int, tuple[int, int] | None] = dict.fromkeys(range(SLOTS))
        """The hashes of each slot's system prompt and shared part, idlest first."""
        self._seen: dict[tuple[int, int], None] = {}

    def choose(self, system: str, request: ModelRequest) -> int:
        marked = (message for message in request.messages if message.shared > 0 and message.role != "system")
        shared = "".join(message.content[: message.shared] for message in marked)
        key = hash(system), hash(shared)
        fitting = [slot for slot, held in self._held.items() if held == key]
        if not (fitting or (shared and key in self._seen)):
            fitting = [slot for slot, held in self._held.items() if held and held[0] == key[0]]
        slot = next(iter(fitting or self._held))
        del self._held[slot]
        self._held[slot] = key
        self._seen[key] = None
        if len(self._seen) > _MAX_SEEN:
            del self._seen[next(iter(self._seen))]
        return slot
