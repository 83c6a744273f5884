"""Puts a goal, a plan, a tool call, a result, an output or an answer to the user's guardrails."""

import inspect
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import Check
from chargehand.contracts.errors import ChargehandError, ConfigError, StoreError
from chargehand.contracts.guardrails import Verdict
from chargehand.contracts.policies import local
from chargehand.steps import conflicts
from chargehand.steps.calls import LONGEST_ERROR, describe, run_code
from chargehand.steps.desk import Desk
from chargehand.steps.shapes import Invalid
from chargehand.steps.subjects import rewritten, shown
from chargehand.steps.wording import preview
from chargehand.tools.callables import name_of

KEYWORDS = ("task", "worker", "tool", "deps")
_DID = {"send_back": "sent it back", "block": "blocked it", "ask": "asks"}


async def check(desk: Desk, command: Check) -> e.Checked:
    """Each guardrail sees what those before it left. One that asks a person doesn't spare it from the rest."""
    job, subject = command.job, command.subject
    passed = e.Checked(job.task, command.call)
    if command.point is None:
        told = conflicts.told(conflicts.among(desk.values, job.standings))
        return replace(passed, ruling="send_back", reason=told) if told else passed
    asks = []
    for guardrail in desk.member(job).guardrails.get(command.point, ()):
        try:
            verdict = await _consult(desk, command, guardrail, shown(desk, command, subject))
            if verdict is not None and verdict.action == "rewrite":
                subject = rewritten(desk, command, subject, verdict.value)
        except StoreError:
            raise
        except (ChargehandError, Invalid) as error:
            verdict = Verdict.block(f"It failed with {describe(error)}")
        if verdict is None or verdict.action == "rewrite":
            continue
        said = f'Guardrail "{name_of(guardrail)}" on the {command.point} {_DID[verdict.action]}: {verdict.value}'
        reason = preview(desk.values.redact(said).encode(errors="replace").decode(), LONGEST_ERROR)
        if verdict.action != "ask":
            return replace(passed, ruling=verdict.action, reason=reason)
        asks.append(reason)
    changed = None if subject == command.subject else subject
    return replace(passed, ruling="ask" if asks else "pass", reason=" ".join(asks), outcome=changed)


def keywords_of(guardrail: Callable[..., Any]) -> list[str]:
    """Those of the `KEYWORDS` that it takes after its first argument. Raises ConfigError if it needs any other."""
    try:
        signature = inspect.signature(guardrail)
    except ValueError:
        return []
    rest = list(signature.parameters.values())[1:]
    wanted = [key for key in KEYWORDS if any(each.name == key or each.kind is each.VAR_KEYWORD for each in rest)]
    try:
        signature.bind(None, **dict.fromkeys(wanted))
    except TypeError:
        message = f"must take what it checks, and after that only any of {', '.join(KEYWORDS)}."
        raise ConfigError(f'guardrail "{name_of(guardrail)}" {message}') from None
    return wanted


async def _consult(desk: Desk, command: Check, guardrail: Callable[..., Any], value: Any) -> Verdict | None:
    job = command.job
    known = {"task": job.task, "worker": local(job.worker), "tool": command.tool or None, "deps": desk.deps}
    said = await run_code(desk, command, guardrail, (value,), {key: known[key] for key in keywords_of(guardrail)})
    if said is None or said is True:
        return None
    if isinstance(said, Verdict):
        return said
    wrong = f"It returned a {type(said).__name__}, where it must return None or a Verdict."
    return Verdict.block("It returned False." if said is False else wrong)
