"""A provider's error is classified by its body, since one status can mean several things."""

import time
from email.utils import formatdate

import pytest

from tests.models.calls import failure
from tests.servers import Reply

GOOGLE_QUOTA = "You exceeded your current quota, please check your plan and billing details."


def google(quota):
    return {"message": GOOGLE_QUOTA, "details": [{"violations": [{"quotaId": quota}]}, {"retryDelay": "31s"}]}


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"message": "Rate limit reached. Add a payment method at /account/billing."}, "rate_limit"),
        (429, {"message": GOOGLE_QUOTA, "code": "insufficient_quota"}, "quota"),
        (429, google("GenerateRequestsPerMinutePerProjectPerModel"), "rate_limit"),
        (429, google("GenerateRequestsPerDayPerProjectPerModel"), "quota"),
        (429, {"message": "Rate limit reached on tokens per day (TPD). Please try again in 1h2m3.5s."}, "quota"),
        (429, {"message": "Request too large for gpt-4o on tokens per min: Limit 30000, Requested 45000."}, "context"),
        (429, {"message": "Too many tokens, please wait before trying again."}, "rate_limit"),
        (400, {"message": "Your credit balance is too low to access the Anthropic API."}, "quota"),
        (400, {"message": "API key not valid. Please pass a valid API key."}, "auth"),
        (400, {"message": "prompt is too long: 210000 tokens > 200000 maximum"}, "context"),
        (400, {"message": "Too long.", "code": "context_length_exceeded"}, "context"),
        (400, {"message": "the request exceeds the available context size"}, "context"),
        (400, {"message": "The input token count exceeds the maximum number of tokens allowed."}, "context"),
        (400, {"message": "The response was filtered.", "code": "content_filter"}, "refusal"),
        (400, {"message": "No.", "failed_generation": "the context window"}, "bad_request"),
        (401, {"message": "No."}, "auth"),
        (402, {"message": "No."}, "quota"),
        (403, {"message": "Your input was flagged for violence."}, "refusal"),
        (404, "model 'qwen3' not found", "bad_request"),
        (413, {"message": "No."}, "context"),
        (500, {"message": "error parsing tool call: unexpected end of JSON input"}, "bad_reply"),
        (503, {"message": "Loading model"}, "unavailable"),
        (529, {"message": "Overloaded"}, "unavailable"),
        (200, {"message": "Slow down.", "code": 429}, "rate_limit"),
        (200, {"message": "Upstream went away."}, "unavailable"),
    ],
)
async def test_an_error_is_classified_by_its_body_and_never_retried(serve, status, error, kind):
    server = serve("vllm", Reply(status=status, body={"error": error}))
    raised = await failure("vllm:m")
    assert raised.kind == kind
    assert (error if isinstance(error, str) else error["message"]) in str(raised)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("headers", "message", "wait"),
    [
        ({"retry-after": "7"}, "", 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, "", 0.25),
        ({"retry-after": "0"}, "Try again in 9s.", 0),
        ({}, "Please try again in 1m2.5s.", 62.5),
        ({}, "Please try again in 20ms.", 0.02),
        ({"retry-after": "soon"}, "", None),
        ({"retry-after": "inf"}, "", None),
        ({"retry-after": "-3"}, "", None),
    ],
)
async def test_the_wait_is_passed_on(serve, headers, message, wait):
    serve("vllm", Reply(message, status=429, headers=headers))
    error = await failure("vllm:m")
    assert (error.kind, error.retry_after, error.billed) == ("rate_limit", wait, False)


async def test_the_wait_can_be_a_date(serve):
    until = int(time.time()) + 600
    serve("vllm", Reply(status=503, headers={"retry-after": formatdate(until, usegmt=True)}))
    assert (await failure("vllm:m")).retry_after == pytest.approx(until - time.time(), abs=2)
