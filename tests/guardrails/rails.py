"""Small guardrails, tools and workers to build teams from."""

import json

from chargehand import Verdict, tool, worker

SECRET = "swordfish"


def saying(verdict, seen=None):
    """A guardrail that gives this verdict on anything with the secret in it."""

    async def rail(value):
        if seen is not None:
            seen.append(value)
        return verdict if SECRET in json.dumps(value) else None

    return rail


block = saying(Verdict.block("No secrets."))
send_back = saying(Verdict.send_back("No secrets."))
ask = saying(Verdict.ask("A secret."))


async def redact(value):
    return Verdict.rewrite(json.loads(json.dumps(value).replace(SECRET, "***")))


def giving(value, name="give", **settings):
    async def give(task):
        return value

    return worker(give, name=name, **{"backoff": 0, **settings})


def sender(sent, name="send", **settings):
    async def send(text: str) -> str:
        """Sends a message."""
        sent.append(text)
        return "sent"

    return tool(send, name=name, **{"effect": "once", **settings})


def reader(text, name="look", **settings):
    async def look() -> str:
        """Looks something up."""
        return text

    return tool(look, name=name, **{"effect": "read", **settings})


def heard(model):
    return "\n".join(message.content for request in model.requests for message in request.messages)


def leaks(result):
    return SECRET in json.dumps(result.to_dict())
