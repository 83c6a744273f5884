"""Lays a request out as chat turns, keeping the markup apart from the text that came from outside."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chargehand.contracts.messages import Message, ModelRequest
from chargehand.models.local import calls

# Splits after the "<" of a tag that llama.cpp would make one token even in plain text.
_INSIDE_TAG = re.compile(r"(?<=<)(?=/?(?:think|tool_call|tool_response)>)")
# Enough for an id or a path, which a result may not repeat. A longer one is mostly the question again.
_SHORT_ARGUMENTS = 48
_PLACEHOLDER = re.compile(r"@@turn(\d+)@@")


class Piece(NamedTuple):
    """Text that is tokenized by itself. Only markup may yield special tokens."""

    text: str
    markup: bool = False


class Turn(NamedTuple):
    role: str
    pieces: list[Piece]


def to_turns(request: ModelRequest) -> list[Turn]:
    """Only system, user and assistant turns, with neighbours of one role joined, which every template takes."""
    system = [message.content for message in request.messages if message.role == "system" and message.content]
    if request.tools:
        system.append(calls.describe(request))
    turns = [Turn("system", _plain("\n\n".join(system)))] if system else []
    for role, pieces in _conversation(request):
        if turns and turns[-1].role == role:
            turns[-1].pieces.extend([Piece("\n\n"), *pieces])
        else:
            turns.append(Turn(role, pieces))
    return turns


def is_smollm3(template: str) -> bool:
    return "/system_override" in template and "<|im_start|>" in template


def smollm3_frame(turns: Sequence[Turn]) -> str:
    """SmolLM3's format with thinking off, less the dated preamble that its own template adds."""
    heads = {"assistant": "<think>\n\n</think>\n"}
    frame = [
        f"<|im_start|>{turn['role']}\n{heads.get(turn['role'], '')}{turn['content']}<|im_end|>\n"
        for turn in placeholders(turns)
    ]
    return f"{''.join(frame)}<|im_start|>assistant\n{heads['assistant']}"


def placeholders(turns: Sequence[Turn]) -> list[dict[str, str]]:
    """Messages for a chat template to frame. It never sees their text, so no text can steer it."""
    return [{"role": turn.role, "content": f"@@turn{index}@@"} for index, turn in enumerate(turns)]


def fill(frame: str, turns: Sequence[Turn], *, start_call: bool) -> list[Piece]:
    pieces = []
    for index, part in enumerate(_PLACEHOLDER.split(frame)):
        pieces += turns[int(part)].pieces if index % 2 else [Piece(part, markup=True)]
    if start_call:
        pieces += [Piece(calls.OPEN, markup=True), Piece(calls.CALL_START)]
    return [piece for piece in pieces if piece.text]


def _conversation(request: ModelRequest) -> Iterator[Turn]:
    arguments: dict[str, str] = {}
    for message in request.messages:
        arguments |= {call.id: call.arguments for call in message.tool_calls}
        if message.role == "user":
            yield Turn("user", _plain(message.content))
        elif message.role == "tool" and request.tools:
            yield Turn("user", _tagged("<tool_response>\n", message.content, "\n</tool_response>"))
        elif message.role == "tool":
            shown = arguments.get(message.tool_call_id, "")
            shown = f" {shown}" if len("{}") < len(shown) <= _SHORT_ARGUMENTS else ""
            yield Turn("user", _plain(f"Result of {message.tool_name or 'a tool'}{shown}:\n{message.content}"))
        elif message.role == "assistant" and (pieces := _assistant(message, bool(request.tools))):
            yield Turn("assistant", pieces)


def _assistant(message: Message, with_calls: bool) -> list[Piece]:
    """With no tool on offer, calls are left out: they would cost tokens and invite the model to write another."""
    pieces = _plain(message.content)
    for call in message.tool_calls if with_calls else ():
        pieces += _tagged(calls.OPEN, calls.write_call(call), calls.CLOSE)
    return pieces


def _tagged(before: str, text: str, after: str) -> list[Piece]:
    return [Piece(before, markup=True), *_plain(text), Piece(after, markup=True)]


def _plain(text: str) -> list[Piece]:
    text = text.encode(errors="replace").decode()  # a lone surrogate is not valid JSON to the server
    return [Piece(part) for part in _INSIDE_TAG.split(text) if part]
