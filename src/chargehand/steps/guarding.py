"""Puts a goal, a plan, a tool call, a result, an output or an answer to the user's guardrails."""

import inspect
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import Check
from chargehand.contracts.errors import ConfigError, StoreError
from chargehand.contracts.guardrails import Verdict
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import local
from chargehand.contracts.tooling import ToolError
from chargehand.steps.calls import describe, run_code
from chargehand.steps.desk import Desk
from chargehand.steps.subjects import rewritten, shown
from chargehand.tools.callables import name_of
from chargehand.tools.pool import Crashed, Raised

KEYWORDS = ("task", "worker", "tool", "deps")
_DID = {"send_back": "sent it back", "block": "blocked it", "ask": "asks"}


async def check(desk: Desk, command: Check) -> e.Checked:
    job, subject = command.job, command.subject
    if command.point is None:
        told = desk.disagreements(job.standings)
        return e.Checked(job.task, command.call, "send_back" if told else "pass", told)
    items = desk.values.get(subject.output) if command.each else None
    ruled = await (_each(desk, command, items) if isinstance(items, list) else _chain(desk, command, subject))
    if command.point == "answer" and desk.member(job).voter and ruled.ruling in ("pass", "ask"):
        # A team with no model has no other step in which its answer can be made into a vote.
        cleared = ruled.outcome or subject
        gist = desk.outcome(job, desk.values.get(cleared.output)).gist
        return ruled if gist == cleared.gist else replace(ruled, outcome=replace(cleared, gist=gist))
    return ruled


async def _each(desk: Desk, command: Check, items: list[Any]) -> e.Checked:
    asks, outputs = [], []
    for item in items:
        subject = Outcome(desk.store(item))
        ruled = await _chain(desk, command, subject)
        if ruled.ruling in ("send_back", "block"):
            return ruled
        asks += [ruled.reason] * (ruled.ruling == "ask")
        outputs.append(desk.values.get((ruled.outcome or subject).output))
    return _let_through(command, asks, None if outputs == items else desk.outcome(command.job, outputs))


async def _chain(desk: Desk, command: Check, original: Outcome) -> e.Checked:
    """Each guardrail sees what those before it left. One that asks a person doesn't spare it from the rest."""
    assert command.point is not None
    subject, asks = original, []
    for guardrail in desk.member(command.job).guardrails.get(command.point, ()):
        said, detail = None, ""
        try:
            said = await _consult(desk, command, guardrail, shown(desk, command, subject))
            if said is not None and said.action == "rewrite":
                subject = rewritten(desk, command, subject, said.value)
        except StoreError:
            raise
        except Exception as error:  # Users' validators run on a rewrite, and may raise anything.
            said, detail = _on_error(error, rewriting=said is not None), desk.tellable(describe(error))
        if said is None or said.action == "rewrite":
            continue
        reason = desk.tellable(
            f'Guardrail "{name_of(guardrail)}" on the {command.point} {_DID[said.action]}: {said.value}'
        )
        if said.action != "ask":
            return e.Checked(command.job.task, command.call, said.action, reason, detail=detail)
        asks.append(reason)
    return _let_through(command, asks, None if subject == original else subject)


def _let_through(command: Check, asks: list[str], changed: Outcome | None) -> e.Checked:
    return e.Checked(command.job.task, command.call, "ask" if asks else "pass", " ".join(dict.fromkeys(asks)), changed)


def _on_error(error: Exception, *, rewriting: bool) -> Verdict:
    """An error's own words often repeat the value, so they are not in the reason, which other tasks are told."""
    if rewriting and isinstance(error, ToolError):
        return Verdict.send_back(f"It rewrote them, and then the call was refused: {error}")
    if isinstance(error, Crashed) or (isinstance(error, ToolError | ConfigError) and not rewriting):
        return Verdict.block(f"It could not be run: {describe(error)}")
    kind = error.type_name if isinstance(error, Raised) else type(error).__name__
    what = "What it rewrote is not valid" if rewriting else f"It raised {kind}"
    return Verdict.block(f"{what}. The task's transcript says more.")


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
    if isinstance(said, Verdict) and said.action in ("rewrite", *_DID):
        return said
    wrong = f"It returned a {type(said).__name__}, where it must return None or a Verdict."
    return Verdict.block("It returned False." if said is False else wrong)
