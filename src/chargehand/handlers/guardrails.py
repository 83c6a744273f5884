"""Puts a goal, a plan, a tool call, a result, an output or an answer to the user's guardrails.

What a guardrail is shown at each point, and how what it writes back is checked and stored.

Checks what a person has supplied in answer to a request, as strictly as if a model had.
"""

import inspect
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.agent.evidence import quotes
from chargehand.agent.messages import MIN_PAGE_CHARS
from chargehand.agent.output import ExpectedOutput, accept_object, output_data
from chargehand.agent.plans.build import build_proposal, check_plan
from chargehand.agent.schema import InvalidValue
from chargehand.agent.templates import as_text
from chargehand.contracts import events as e
from chargehand.contracts.commands import Job, RunCheck
from chargehand.contracts.errors import ConfigError, StoreError
from chargehand.contracts.events import RequestOpened
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.plans import Outcome, Packet, PlanError
from chargehand.contracts.policies import Verdict, local_name
from chargehand.contracts.tools import ToolError
from chargehand.core.attempt.guardrails import packets_of
from chargehand.handlers.function import describe_error, run_code
from chargehand.handlers.tool import checked_arguments, result_size
from chargehand.process.callables import name_of
from chargehand.process.errors import ProcessCrashed, UserCodeError

KEYWORDS = ("task", "worker", "tool", "deps")
_DID = {"send_back": "sent it back", "block": "blocked it", "ask": "asks"}


async def check(run_ctx: RunContext, command: RunCheck) -> e.GuardrailsChecked:
    job, subject = command.job, command.subject
    if command.point is None:
        told = run_ctx.disagreements(job.standings)
        return e.GuardrailsChecked(job.task, command.call, "send_back" if told else "pass", told)
    items = run_ctx.values.get(subject.output) if command.each else None
    ruled = await (_each(run_ctx, command, items) if isinstance(items, list) else _chain(run_ctx, command, subject))
    if command.point == "answer" and run_ctx.member(job).voter and ruled.ruling in ("pass", "ask"):
        # A team with no model has no other step in which its answer can be made into a vote.
        cleared = ruled.outcome or subject
        gist = run_ctx.outcome(job, run_ctx.values.get(cleared.output)).gist
        return ruled if gist == cleared.gist else replace(ruled, outcome=replace(cleared, gist=gist))
    return ruled


async def _each(run_ctx: RunContext, command: RunCheck, items: list[Any]) -> e.GuardrailsChecked:
    asks, outputs = [], []
    for item in items:
        subject = Outcome(run_ctx.store(item))
        ruled = await _chain(run_ctx, command, subject)
        if ruled.ruling in ("send_back", "block"):
            return ruled
        asks += [ruled.reason] * (ruled.ruling == "ask")
        outputs.append(run_ctx.values.get((ruled.outcome or subject).output))
    return _let_through(command, asks, None if outputs == items else run_ctx.outcome(command.job, outputs))


async def _chain(run_ctx: RunContext, command: RunCheck, original: Outcome) -> e.GuardrailsChecked:
    """Each guardrail sees what those before it left. One that asks a person doesn't spare it from the rest."""
    assert command.point is not None
    subject, asks = original, []
    for guardrail in run_ctx.member(command.job).guardrails.get(command.point, ()):
        said, detail = None, ""
        try:
            said = await _consult(run_ctx, command, guardrail, guardrail_input(run_ctx, command, subject))
            if said is not None and said.action == "rewrite":
                subject = apply_rewrite(run_ctx, command, subject, said.value)
        except StoreError:
            raise
        except Exception as error:  # Users' validators run on a rewrite, and may raise anything.
            said, detail = _on_error(error, rewriting=said is not None), run_ctx.redact_error(describe_error(error))
        if said is None or said.action == "rewrite":
            continue
        reason = run_ctx.redact_error(
            f'Guardrail "{name_of(guardrail)}" on the {command.point} {_DID[said.action]}: {said.value}'
        )
        if said.action != "ask":
            return e.GuardrailsChecked(command.job.task, command.call, said.action, reason, detail=detail)
        asks.append(reason)
    return _let_through(command, asks, None if subject == original else subject)


def _let_through(command: RunCheck, asks: list[str], changed: Outcome | None) -> e.GuardrailsChecked:
    return e.GuardrailsChecked(
        command.job.task, command.call, "ask" if asks else "pass", " ".join(dict.fromkeys(asks)), changed
    )


def _on_error(error: Exception, *, rewriting: bool) -> Verdict:
    """An error's own words often repeat the value, so they are not in the reason, which other tasks are told."""
    if rewriting and isinstance(error, ToolError):
        return Verdict.send_back(f"It rewrote them, and then the call was refused: {error}")
    if isinstance(error, ProcessCrashed) or (isinstance(error, ToolError | ConfigError) and not rewriting):
        return Verdict.block(f"It could not be run: {describe_error(error)}")
    kind = error.type_name if isinstance(error, UserCodeError) else type(error).__name__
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


async def _consult(run_ctx: RunContext, command: RunCheck, guardrail: Callable[..., Any], value: Any) -> Verdict | None:
    job = command.job
    known = {"task": job.task, "worker": local_name(job.worker), "tool": command.tool or None, "deps": run_ctx.deps}
    said = await run_code(run_ctx, command, guardrail, (value,), {key: known[key] for key in keywords_of(guardrail)})
    if said is None or said is True:
        return None
    if isinstance(said, Verdict) and said.action in ("rewrite", *_DID):
        return said
    wrong = f"It returned a {type(said).__name__}, where it must return None or a Verdict."
    return Verdict.block("It returned False." if said is False else wrong)


def guardrail_input(run_ctx: RunContext, command: RunCheck, subject: Outcome) -> Any:
    """A fresh copy, so that a guardrail changes nothing unless it says so."""
    if subject.proposal is not None:
        return run_ctx.values.get(packets_of(subject.proposal))["tasks"]
    value = run_ctx.values.get(subject.output)
    if command.point == "goal":
        return value["objective"]
    return value.get("content", "") if command.point == "result" else value


def apply_rewrite(run_ctx: RunContext, command: RunCheck, subject: Outcome, value: Any) -> Outcome:
    """A rewrite must meet all that the original had to. Raises Invalid or a ChargehandError."""
    job, values = command.job, run_ctx.values
    if subject.proposal is not None:
        team = run_ctx.member(job)
        packets = check_plan(value, run_ctx.compiled, team, job.standings)
        proposal = build_proposal(packets, team, values, job.standings, experience=run_ctx.compiled.experience)
        return Outcome(proposal=replace(proposal, review=subject.proposal.review))
    if command.point == "arguments":
        return Outcome(checked_arguments(run_ctx, job, command.tool, json.dumps(output_data(value))))
    if command.point in ("output", "answer"):
        return _output(run_ctx, command, subject, value)
    if command.point == "result" and isinstance(value, str) and not value.strip():
        value = "(no output)"
    if not isinstance(value, str) or not value.strip():
        raise InvalidValue(f"a rewritten {command.point} that is not text, or is empty.")
    assert isinstance(subject.output, str)
    if command.point == "goal":
        return Outcome(run_ctx.store(replace(values.typed(subject.output, Packet), objective=value)))
    old = values.typed(subject.output, Message)
    size = old.page_size or max(MIN_PAGE_CHARS, len(old.content))
    result = replace(
        old, content=value, passages=_still_in(value, old, command.tool), page_size=size * (len(value) > size)
    )
    return Outcome(run_ctx.store(result), result_size(run_ctx, job, result))


def _still_in(text: str, old: Message, tool: str) -> tuple[Passage, ...]:
    """Lines that the rewrite left alone keep their place in their file. What it took out can't be quoted."""
    kept, lines = [], set(text.split("\n"))
    for passage in old.passages:
        if passage.text in text:
            kept.append(passage)
        elif passage.line or passage.page:
            numbered = enumerate(passage.text.split("\n"))
            same = ((index, line) for index, line in numbered if line.strip() and line in lines)
            kept += [replace(passage, text=line, line=passage.line and passage.line + index) for index, line in same]
    return (*kept, Passage(tool, text))


def _output(run_ctx: RunContext, command: RunCheck, subject: Outcome, value: Any) -> Outcome:
    """Evidence that the rewrite took out of the output must not come back as a citation."""
    job, values = command.job, run_ctx.values
    bundled = run_ctx.member(job).kind == "team" and job.role == "work"
    value = value if bundled else ExpectedOutput(run_ctx, job).from_code(value)
    gone = _words(values.get(subject.output)) - _words(values.get(run_ctx.store(value)))
    found = quotes.load_evidence(values, subject.evidence)
    kept = [each for each in found if gone.isdisjoint(_words(each.text))]
    grounds = subject.evidence if len(kept) == len(found) else run_ctx.store(kept) if kept else None
    unchecked = subject.unchecked or (subject.said and bool(found) and not kept)
    return run_ctx.outcome(job, value, grounds, said=subject.said, unchecked=unchecked)


def _words(value: Any) -> set[str]:
    """Short words are left out, since any rewording drops some."""
    if isinstance(value, dict | list):
        return set().union(*map(_words, value.values() if isinstance(value, dict) else value))
    words = re.findall(r"\w+", quotes.normalize_quote(str(value)).casefold())
    return {word for word in words if len(word) > 3 or not word.isalpha()}


def validate_answer(run_ctx: RunContext, request: RequestOpened, job: Job, value: Any) -> Outcome:
    """`job` is that of the task concerned. Raises Invalid."""
    run_ctx, member = run_ctx.exact, run_ctx.member(job)
    if request.kind in ("plan", "approval"):
        listed = request.kind == "plan" and isinstance(value, list)
        value = run_ctx.values.restored({"tasks": value} if listed else value, request.detail)
    if request.kind == "plan":
        try:
            packets = check_plan(value, run_ctx.compiled, member, job.standings)
        except PlanError as error:
            raise InvalidValue(str(error)) from None
        return Outcome(
            proposal=build_proposal(
                packets, member, run_ctx.values, job.standings, experience=run_ctx.compiled.experience
            )
        )
    if request.kind == "approval" and request.tool:
        try:
            return Outcome(checked_arguments(run_ctx, job, request.tool, json.dumps(value)))
        except ToolError as error:
            raise InvalidValue(str(error)) from None
    if request.kind in ("approval", "undo_failed"):
        raise InvalidValue("This request can only be approved or denied.")
    if request.kind == "question" and member.kind == "function":
        return Outcome(run_ctx.store(value))
    if request.kind == "question" or request.tool:
        text = as_text(value)
        return Outcome(
            run_ctx.store(Message("tool", text, passages=(Passage("(a person)", text),))), len(text.encode())
        )
    errors = []
    for reading in _readings(value):
        try:
            return accept_object(run_ctx, job, reading)
        except InvalidValue as error:
            errors.append(error)
    raise errors[0]


def _readings(value: Any) -> Iterator[Any]:
    """Typed at a terminal, `42` reads as a number, and may be meant as text."""
    yield value
    if isinstance(value, bool | int | float):
        yield as_text(value)
