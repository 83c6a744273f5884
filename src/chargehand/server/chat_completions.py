"""The service as a model of OpenAI's Chat Completions API. Each completion is a run."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from chargehand.contracts.errors import ChargehandError, ConfigError
from chargehand.contracts.messages import Usage
from chargehand.contracts.results import PREAMBLE, Update
from chargehand.server.auth import openai_error
from chargehand.server.bodies import Answer, Note, Submission, parse_body
from chargehand.server.errors import STATUSES, NotFound
from chargehand.server.feed import START, FeedCursor
from chargehand.server.http import CallersService, event_stream
from chargehand.server.service import QUESTIONS, ServedRun, Service
from chargehand.server.turns import ChatMessage, RunFailure, conclude, decode_image, output_text, read_chat, shortfall
from chargehand.store.blobs import encode
from chargehand.trace.result import describe_earlier

BY = "chat"
PATH = "/v1/chat/completions"
WITHDRAWN = "\n\n[The text above was withdrawn.]\n\n"
RUN_FAILED = 424
"""Clients repeat a request that gets a 5xx status, which would pay for the run again."""
_PAUSED = re.compile(r"\[Run ([0-9a-f]{20}) is waiting\.\]\s*\Z")
_DECISION = re.compile(r"(approve|deny)(?: (r[0-9]+))?[.!]?")
_Key = Annotated[str | None, Header(min_length=1, max_length=255)]


class _ImageUrl(BaseModel):
    url: str


class _Part(BaseModel):
    type: str
    text: str = ""
    image_url: _ImageUrl | None = None


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[_Part] | None = None

    def read(self) -> ChatMessage:
        parts = self.content if isinstance(self.content, list) else [_Part(type="text", text=self.content or "")]
        for part in parts:
            if part.type not in ("text", "refusal") and part.image_url is None:
                raise ConfigError(f"A message can have text and image_url parts, but not {part.type[:40]!r}.")
        text = "\n".join(part.text for part in parts if part.text)
        if self.role == "assistant":
            text = text.rpartition(WITHDRAWN.strip())[2].strip()
        images = [decode_image(part.image_url.url) for part in parts if part.image_url]
        return ChatMessage("user" if self.role in ("tool", "function") else self.role, text, images)


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _ResponseFormat(BaseModel):
    type: str


class _Request(BaseModel):
    """Sampling settings and other fields are ignored, since front ends always send some and a team has its own."""

    model: str
    messages: list[_Message] = Field(min_length=1)
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    user: str | None = None
    n: Literal[1] | None = None
    tool_choice: Any = None
    response_format: _ResponseFormat | None = None


def routes() -> APIRouter:
    router, started = APIRouter(), int(time.time())

    def model_of(service: Service, name: str) -> dict[str, Any]:
        if name != service.team.name:
            raise NotFound(f"There is no model {name[:80]!r}. This server has {service.team.name!r}.")
        return {"id": name, "object": "model", "created": started, "owned_by": "chargehand"}

    @router.get("/v1/models")
    async def list_models(service: CallersService) -> Response:
        return JSONResponse({"object": "list", "data": [model_of(service, service.team.name)]})

    @router.get("/v1/models/{name:path}")
    async def show_model(service: CallersService, name: str) -> Response:
        return JSONResponse(model_of(service, name))

    @router.post(PATH)
    async def complete(
        service: CallersService, request: Request, body: _Request, idempotency_key: _Key = None
    ) -> Response:
        model_of(service, body.model)
        if body.tool_choice not in (None, "auto", "none"):
            raise ConfigError("A team calls its own tools, and never the client's. Leave `tool_choice` out.")
        if body.response_format and body.response_format.type != "text" and service.team.output is None:
            raise ConfigError("This team answers in text. Leave `response_format` out, or give the team an `output`.")
        completion = await _begin(service, body, idempotency_key)
        if body.stream:
            return event_stream(completion.chunks(bool(body.stream_options and body.stream_options.include_usage)))
        # A handler is not cancelled when its caller leaves, so it has to listen for that.
        replying, left = asyncio.create_task(completion.response()), asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([replying, left], return_when=asyncio.FIRST_COMPLETED)
            return replying.result() if replying.done() else Response()
        finally:
            replying.cancel()
            left.cancel()

    return router


async def _begin(service: Service, body: _Request, key: str | None) -> "_Completion":
    """Starts a run, or gives the last message to the run that asked for it."""
    messages, user = [each.read() for each in body.messages], service.acting_for(body.user or None)
    goal, chat = read_chat(messages)
    if len(messages) > 1 and messages[-2].role == "assistant" and (paused := _PAUSED.search(messages[-2].text)):
        with suppress(NotFound):
            run = await service.show(paused[1])
            if run.row.user == user and await _respond(service, run, messages[-2].text, messages[-1]):
                return _Completion(service, run.row.id, FeedCursor(run.row.seq, 0), run.result.usage, abandons=False)
    submission = parse_body(Submission, {"goal": goal, "user": user})
    id, _ = await service.submit(submission, key and f"{BY} {key}", chat=chat)
    return _Completion(service, id, START, Usage(), abandons=key is None)


async def _respond(service: Service, run: ServedRun, shown: str, reply: ChatMessage) -> bool:
    """Answers the run's requests, if the reply is an answer. Returns whether the reply was meant for the run.

    Only requests that the person was `shown` word for word are answered. A model can write a message that names a run,
    and a run's requests can change.
    """
    decision = _DECISION.fullmatch(reply.text.strip().lower())
    words = _requests_text(run).split() if run.requests else []
    if not words or shown.split()[-len(words) :] != words:  # A preamble may come first.
        return decision is not None
    id, first = run.row.id, run.requests[0]
    if first.kind in QUESTIONS and not reply.images and not (decision and decision[2]):
        await service.respond(id, first.id, "answer", parse_body(Answer, {"value": reply.text}), by=BY)
        return True
    if decision is None:
        return False
    approvals = [each.id for each in run.requests if each.kind not in QUESTIONS]
    for request in [decision[2]] if decision[2] else approvals:
        await service.respond(id, request, "approve" if decision[1] == "approve" else "deny", Note(note=""), by=BY)
    return True


def _requests_text(run: ServedRun) -> str:
    """The reply of a run that waits for its caller. What a model chose is indented, which Markdown shows as code."""
    blocks = []
    for request in run.requests:
        lines = request.message.splitlines() + ([encode(request.detail)] if request.detail is not None else [])
        lines += describe_earlier(request)
        blocks += [f"Request {request.id} ({request.kind}):", "\n".join(f"    {line}" for line in lines)]
    if run.requests[0].kind in QUESTIONS:
        blocks.append(f"Reply with your answer to {run.requests[0].id}.")
    else:
        one = f", or name one request, as in `approve {run.requests[0].id}`" if run.requests[1:] else ""
        blocks.append(f"Reply `approve` or `deny`{one}.")
    return "\n\n".join([*blocks, f"[Run {run.row.id} is waiting.]"])


class _SentText:
    """What a client has been sent of the answer. The protocol can't take text back, so a notice withdraws it.

    After a reset, nothing is sent while the new draft repeats the old, so a retry that says the same leaves no mark.
    """

    def __init__(self) -> None:
        self._sent: list[str] = []
        self._repeated: list[str] = []
        self._unconfirmed = ""

    def take(self, update: Update) -> str:
        """What to send for an `answer.delta` or an `answer.reset`."""
        if update.kind == "answer.delta":
            return self._add(update.text)
        if update.message == PREAMBLE:
            return self._end_preamble()
        self._unconfirmed, self._repeated = "".join(self._sent), []
        return ""

    def _end_preamble(self) -> str:
        """What to send after words that led up to a tool call. They stay, as they would in any chat."""
        text = self._replace("".join(self._repeated)) if self._unconfirmed else ""
        self._sent, self._repeated = [], []
        return f"{text}\n\n"

    def _add(self, text: str) -> str:
        if self._unconfirmed.startswith(text):
            self._unconfirmed = self._unconfirmed[len(text) :]
            self._repeated.append(text)
            return ""
        if not text.startswith(self._unconfirmed):
            return self._replace("".join(self._repeated) + text)
        text, self._unconfirmed = text[len(self._unconfirmed) :], ""
        self._sent.append(text)
        return text

    def finish(self, reply: str) -> str:
        """What to send so that the text after the last notice is `reply`."""
        sent = "".join(self._sent)
        return reply.removeprefix(sent) if reply.startswith(sent) else self._replace(reply)

    def _replace(self, text: str) -> str:
        self._sent, self._unconfirmed = [text], ""
        return WITHDRAWN + text


class _Completion:
    """One request's part of a run: from `after`, when it had `spent` so much, until it ends or pauses."""

    def __init__(self, service: Service, id: str, after: FeedCursor, spent: Usage, *, abandons: bool) -> None:
        """With `abandons`, a caller that leaves cancels the run, as a front end's Stop button means to."""
        self._service, self._id, self._after, self._spent, self._abandons = service, id, after, spent, abandons
        self._head = {"id": f"chatcmpl-{id}", "created": int(time.time()), "model": service.team.name}

    async def response(self) -> Response:
        async for _ in self._drafts():
            pass
        run, failure = await conclude(self._service, self._id, by=BY)
        if failure:
            headers = {"X-Should-Retry": "false"}
            headers |= {"Retry-After": str(failure.retry_seconds)} if failure.retry_seconds else {}
            return JSONResponse(_error(failure) | _standing(run), _status(failure), headers)
        message = {"role": "assistant", "content": _reply(run), "refusal": None}
        choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}
        body = {"object": "chat.completion", "choices": [choice], "usage": self._usage(run)}
        return JSONResponse(self._head | body | _standing(run))

    async def chunks(self, with_usage: bool) -> AsyncIterator[dict[str, str]]:
        def chunk(delta: dict[str, str] | None, finish: str | None = None, **more: object) -> dict[str, str]:
            choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
            return {"data": encode(self._head | {"object": "chat.completion.chunk", "choices": choices} | more)}

        sent = _SentText()
        try:
            async with aclosing(self._drafts()) as drafts:
                async for update in drafts:
                    if update is None:
                        yield chunk({"role": "assistant", "content": ""})
                    # Data is sent once it has been checked, since a notice in the middle would break it.
                    elif self._service.team.output is None and (text := sent.take(update)):
                        yield chunk({"content": text})
            run, failure = await conclude(self._service, self._id, by=BY)
        except ChargehandError as error:
            yield {"data": encode(openai_error(STATUSES.get(type(error), 400), f"{error} The run is {self._id}."))}
            return
        if text := sent.finish("" if failure else _reply(run)):
            yield chunk({"content": text})
        if failure:
            yield {"data": encode(_error(failure) | _standing(run))}
            return
        yield chunk({}, "stop", **_standing(run))
        if with_usage:
            yield chunk(None, usage=self._usage(run))
        yield {"data": "[DONE]"}

    async def _drafts(self) -> AsyncGenerator[Update | None]:
        """Yields None at once, and then the updates of the answer."""
        try:
            yield None
            async with aclosing(self._service.follow(self._id, self._after, past_waits=False)) as updates:
                async for _, update in updates:
                    if update.kind in ("answer.delta", "answer.reset"):
                        yield update
        except (asyncio.CancelledError, GeneratorExit):
            if self._abandons:
                self._service.abandon(self._id, by=BY)
            raise

    def _usage(self, run: ServedRun) -> dict[str, int]:
        read = run.result.usage.input_tokens - self._spent.input_tokens
        written = run.result.usage.output_tokens - self._spent.output_tokens
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _reply(run: ServedRun) -> str:
    return _requests_text(run) if run.requests else output_text(run) + shortfall(run)


def _standing(run: ServedRun) -> dict[str, Any]:
    """The field that tells a program what the protocol has no words for."""
    waiting = run.to_dict()["waiting"]
    return {
        "chargehand": {"run": run.row.id, "status": run.status, "declined": run.result.declined, "waiting": waiting}
    }


def _status(failure: RunFailure) -> int:
    return 429 if failure.code == "insufficient_quota" else RUN_FAILED


def _error(failure: RunFailure) -> dict[str, object]:
    return openai_error(_status(failure), failure.message, failure.code)
