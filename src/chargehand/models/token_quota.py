"""Keeps each request within a per-minute token limit that counts the output limit too, as Groq's does."""

import re

from msgspec.structs import replace

from chargehand.contracts.messages import ModelError, ModelRequest

_TOO_LARGE = re.compile(r"tokens per min[^:]{0,20}: Limit (\d{1,12}), Requested (\d{1,12})", re.IGNORECASE)
_MIN_OUTPUT_TOKENS = 256
"""With less room than this for a reply, it is the prompt that has to shrink."""
_MAX_SAMPLES = 256


class TokenQuota:
    """Learns one account's limit from a refusal, and from then on lowers the output limit to fit beside the prompt."""

    def __init__(self) -> None:
        self.limit: int | None = None
        self._prompt_tokens: dict[int, int] = {}
        """The server's count for each recent size of prompt, in bytes."""

    def fit(self, request: ModelRequest) -> ModelRequest:
        if self.limit is None:
            return request
        size = _size(request)
        nearest = min(self._prompt_tokens, key=lambda each: abs(each - size))
        # Both rates err towards more tokens.
        prompt = self._prompt_tokens[nearest] + (size - nearest) // (3 if size > nearest else 6)
        room = max(_MIN_OUTPUT_TOKENS, self.limit - self.limit // 50 - max(0, prompt))
        return replace(request, max_output_tokens=min(request.max_output_tokens, room))

    def record(self, request: ModelRequest, prompt_tokens: int) -> None:
        if self.limit is not None:
            self._prompt_tokens[_size(request)] = prompt_tokens
            if len(self._prompt_tokens) > _MAX_SAMPLES:
                del self._prompt_tokens[next(iter(self._prompt_tokens))]

    def learn(self, request: ModelRequest, error: ModelError) -> ModelError:
        """The error to report: `adjusted` if a lower output limit would get the request through."""
        if error.kind not in ("context", "rate_limit") or not (found := _TOO_LARGE.search(str(error))):
            return error
        limit, requested = int(found[1]), int(found[2])
        prompt = requested - request.max_output_tokens
        if requested <= limit or prompt < 0:
            return error
        self.limit = limit
        self.record(request, prompt)
        if limit - prompt < _MIN_OUTPUT_TOKENS:
            return ModelError("context", str(error))
        return ModelError(
            "adjusted", f"The account allows {limit:,} tokens a minute, so later calls ask for fewer output tokens."
        )


def _size(request: ModelRequest) -> int:
    texts = [repr(request.tools), repr(request.output_schema)]
    for message in request.messages:
        texts += (message.content, *(call.arguments for call in message.tool_calls))
    return sum(len(text.encode(errors="replace")) for text in texts)
