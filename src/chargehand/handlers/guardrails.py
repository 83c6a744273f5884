"""Handles `RunCheck`: runs the user's guardrails on a goal, plan, tool call, result, output or answer."""

import inspect
import json
import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from chargehand.agent.context import RunContext
from chargehand.agent.evidence import quotes
from chargehand.agent.messages import MIN_PAGE_CHARS
from chargehand.agent.output import ExpectedOutput, output_data
from chargehand.agent.plans.build import build_proposal, check_plan
from chargehand.agent.schema import InvalidValue
from chargehand.contracts import events as e
from chargehand.contracts.attachments import Goal
from chargehand.contracts.commands import RunCheck
from chargehand.contracts.errors import ConfigError, StoreError
from chargehand.contracts.messages import Message, Passage
from chargehand.contracts.plans import Outcome
from chargehand.contracts.policies import ROOT, Verdict, local_name
from chargehand.contracts.tools import ToolError
from chargehand.core.attempt.guardrails import packets_of
from chargehand.handlers.conditions import read_condition
from chargehand.handlers.function import describe_error, run_code
from chargehand.handlers.tool import checked_arguments, result_size
from chargehand.process.callables import name_of
from chargehand.process.errors import ProcessCrashed, UserCodeError

KEYWORDS = ("task", "worker", "tool", "deps")
_WITHHELD = "(A guardrail withheld this message.)"
_ACTION_TEXT = {"send_back": "sent it back", "block": "blocked it", "ask": "asks"}


async def check(run_ctx: RunContext, command: RunCheck) -> e.GuardrailsChecked:
    """Runs the guardrails of one point or, with no point, compares a team's results for conflicts."""
    job, subject = command.job, command.subject
    if command.condition is not None:
        return read_condition(run_ctx, command, command.condition)
    if command.merge:
        from chargehand.handlers.workspace import merge_changes

        return await merge_changes(run_ctx.exact, command)
    if command.shape:
        return _check_shape(run_ctx, command)
    if command.point is None:
        conflicts = run_ctx.disagreements(job.standings)
        return e.GuardrailsChecked(job.task, command.call, "send_back" if conflicts else "pass", conflicts)
    if command.reason:
        return e.GuardrailsChecked(job.task, command.call, "pass", await _cleared_reason(run_ctx, command))
    items = run_ctx.values.get(subject.output) if command.each else None
    checked = await (
        _check_items(run_ctx, command, items) if isinstance(items, list) else _run_chain(run_ctx, command, subject)
    )
    if command.point == "goal" and job.task == ROOT and checked.ruling in ("pass", "ask"):
        return await _check_history(run_ctx, command, checked)
    if command.point == "answer" and run_ctx.member(job).voter and checked.ruling in ("pass", "ask"):
        # A team with no model has no other step in which its answer can be made into a vote.
        cleared = checked.outcome or subject
        gist = run_ctx.outcome(job, run_ctx.values.get(cleared.output)).gist
        return checked if gist == cleared.gist else replace(checked, outcome=replace(cleared, gist=gist))
    return checked


async def _check_history(run_ctx: RunContext, command: RunCheck, checked: e.GuardrailsChecked) -> e.GuardrailsChecked:
    """Runs the goal's guardrails on the user's messages in a caller's history, and leaves out those that don't pass.

    A chat client sends a message again with every later one, even if it was blocked.
    """
    history, packet = run_ctx.history(command.job), (checked.outcome or command.subject).output
    if history is None or history.source != "caller" or not isinstance(packet, str):
        return checked
    values, messages = run_ctx.values, []
    for message in history.messages:
        text = message.text
        if message.role == "user":
            subject = Outcome(run_ctx.store(Goal(id=ROOT, objective=text)))
            ruled = await _run_chain(run_ctx, command, subject)
            passed = ruled.ruling == "pass"
            text = values.get((ruled.outcome or subject).output)["objective"] if passed else _WITHHELD
        messages.append(replace(message, text=text))
    if tuple(messages) == history.messages:
        return checked
    cleared = run_ctx.store(replace(history, messages=tuple(messages)))
    return replace(checked, outcome=Outcome(run_ctx.store(replace(values.exact.typed(packet, Goal), history=cleared))))


def _check_shape(run_ctx: RunContext, command: RunCheck) -> e.GuardrailsChecked:
    """Checks the outputs that stand for a team's answer where no model writes one."""
    job, schema = command.job, run_ctx.member(command.job).output
    assert schema is not None
    try:
        schema.normal(run_ctx.values.get(command.subject.output))
    except InvalidValue as error:
        reason = (
            f"The tasks' outputs don't fit the team's `output`: {error} "
            "Change what the last tasks return, or give the team a model to write the answer."
        )
        return e.GuardrailsChecked(job.task, command.call, "block", run_ctx.redact_error(reason))
    return e.GuardrailsChecked(job.task, command.call, "pass")


def keywords_of(guardrail: Callable[..., Any]) -> list[str]:
    """The `KEYWORDS` that a guardrail takes after its first argument. Raises ConfigError if it needs any other."""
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


def guardrail_input(run_ctx: RunContext, command: RunCheck, subject: Outcome) -> Any:
    """The value that a guardrail is shown. It is a copy, so only a rewrite can change the original."""
    if subject.proposal is not None:
        return run_ctx.values.get(packets_of(subject.proposal))["tasks"]
    value = run_ctx.values.get(subject.output)
    if command.point == "goal":
        return value["objective"]
    return value.get("content", "") if command.point == "result" else value


def apply_rewrite(run_ctx: RunContext, command: RunCheck, subject: Outcome, value: Any) -> Outcome:
    """Stores a rewrite, which must pass the same checks as the original. Raises InvalidValue or a ChargehandError."""
    job, values = command.job, run_ctx.values
    if subject.proposal is not None:
        team = run_ctx.member(job)
        packets = check_plan(value, run_ctx.compiled, team, job.standings)
        proposal = build_proposal(packets, team, values, job.standings, experience=run_ctx.compiled.experience)
        return Outcome(proposal=replace(subject.proposal, specs=proposal.specs))
    if command.point == "arguments":
        return Outcome(checked_arguments(run_ctx, job, command.tool, json.dumps(output_data(value))))
    if command.point in ("output", "answer"):
        return _rewritten_output(run_ctx, command, subject, value)
    if command.point == "result" and isinstance(value, str) and not value.strip():
        value = "(no output)"
    if not isinstance(value, str) or not value.strip():
        raise InvalidValue(f"a rewritten {command.point} that is not text, or is empty.")
    assert isinstance(subject.output, str)
    if command.point == "goal":
        return Outcome(run_ctx.store(replace(values.typed(subject.output, Goal), objective=value)))
    old = values.typed(subject.output, Message)
    size = old.page_size or max(MIN_PAGE_CHARS, len(old.content))
    passages, page_size = _surviving_passages(value, old, command.tool), size if len(value) > size else 0
    # An image may show the very words that the rewrite took out.
    images = old.attachments if old.content in value else ()
    result = replace(old, content=value, passages=passages, page_size=page_size, attachments=images)
    return Outcome(run_ctx.store(result), result_size(run_ctx, job, result))


async def _cleared_reason(run_ctx: RunContext, command: RunCheck) -> str:
    """A worker's reason for declining, as its guardrails pass it, or "" if they don't.

    Guardrails that were written for structured output can't vouch for text, so they are not asked.
    """
    if run_ctx.member(command.job).read_first or not ExpectedOutput(run_ctx, command.job).text:
        return ""
    subject = Outcome(run_ctx.store(command.reason), said=True)
    checked = await _run_chain(run_ctx, command, subject)
    if checked.ruling != "pass":
        return ""
    return run_ctx.redact_error(run_ctx.values.get((checked.outcome or subject).output))


async def _check_items(run_ctx: RunContext, command: RunCheck, items: list[Any]) -> e.GuardrailsChecked:
    asks, outputs = [], []
    for item in items:
        subject = Outcome(run_ctx.store(item))
        checked = await _run_chain(run_ctx, command, subject)
        if checked.ruling in ("send_back", "block"):
            return checked
        if checked.ruling == "ask":
            asks.append(checked.reason)
        outputs.append(run_ctx.values.get((checked.outcome or subject).output))
    return _passed(command, asks, None if outputs == items else run_ctx.outcome(command.job, outputs))


async def _run_chain(run_ctx: RunContext, command: RunCheck, original: Outcome) -> e.GuardrailsChecked:
    """Each guardrail sees the rewrites of those before it. The rest still run after one asks for a person."""
    assert command.point is not None
    subject, asks = original, []
    for guardrail in run_ctx.member(command.job).guardrails.get(command.point, ()):
        verdict, detail = None, ""
        try:
            verdict = await _call_guardrail(run_ctx, command, guardrail, guardrail_input(run_ctx, command, subject))
            if verdict is not None and verdict.action == "rewrite":
                subject = apply_rewrite(run_ctx, command, subject, verdict.value)
        except StoreError:
            raise
        except Exception as error:  # Users' validators run on a rewrite, and may raise anything.
            verdict, detail = (
                _on_error(error, rewriting=verdict is not None),
                run_ctx.redact_error(describe_error(error)),
            )
        if verdict is None or verdict.action == "rewrite":
            continue
        reason = run_ctx.redact_error(
            f'Guardrail "{name_of(guardrail)}" on the {command.point} {_ACTION_TEXT[verdict.action]}: {verdict.value}'
        )
        if verdict.action != "ask":
            return e.GuardrailsChecked(command.job.task, command.call, verdict.action, reason, detail=detail)
        asks.append(reason)
    return _passed(command, asks, None if subject == original else subject)


def _passed(command: RunCheck, asks: list[str], changed: Outcome | None) -> e.GuardrailsChecked:
    return e.GuardrailsChecked(
        command.job.task, command.call, "ask" if asks else "pass", " ".join(dict.fromkeys(asks)), changed
    )


def _on_error(error: Exception, *, rewriting: bool) -> Verdict:
    """The verdict for a guardrail that failed.

    Other tasks see the reason, so it leaves out the error's message, which often repeats the checked value.
    """
    if rewriting and isinstance(error, ToolError):
        return Verdict.send_back(f"It rewrote them, and then the call was refused: {error}")
    if isinstance(error, ProcessCrashed) or (isinstance(error, ToolError | ConfigError) and not rewriting):
        return Verdict.block(f"It could not be run: {describe_error(error)}")
    kind = error.type_name if isinstance(error, UserCodeError) else type(error).__name__
    what = "What it rewrote is not valid" if rewriting else f"It raised {kind}"
    return Verdict.block(f"{what}. The task's transcript says more.")


async def _call_guardrail(
    run_ctx: RunContext, command: RunCheck, guardrail: Callable[..., Any], value: Any
) -> Verdict | None:
    job = command.job
    known = {"task": job.task, "worker": local_name(job.worker), "tool": command.tool or None, "deps": run_ctx.deps}
    verdict = await run_code(run_ctx, command, guardrail, (value,), {key: known[key] for key in keywords_of(guardrail)})
    if verdict is None or verdict is True:
        return None
    if isinstance(verdict, Verdict) and verdict.action in ("rewrite", *_ACTION_TEXT):
        return verdict
    wrong = f"It returned a {type(verdict).__name__}, where it must return None or a Verdict."
    return Verdict.block("It returned False." if verdict is False else wrong)


def _surviving_passages(text: str, old: Message, tool: str) -> tuple[Passage, ...]:
    """Lines that the rewrite left alone keep their place in their file. Text that it removed can't be quoted."""
    kept, lines = [], set(text.split("\n"))
    for passage in old.passages:
        if passage.text in text:
            kept.append(passage)
        elif passage.line or passage.page:
            numbered = enumerate(passage.text.split("\n"))
            same = ((index, line) for index, line in numbered if line.strip() and line in lines)
            kept += [replace(passage, text=line, line=passage.line and passage.line + index) for index, line in same]
    return (*kept, Passage(tool, text))


def _rewritten_output(run_ctx: RunContext, command: RunCheck, subject: Outcome, value: Any) -> Outcome:
    """Drops the evidence that has words which the rewrite removed, so they don't come back as a citation."""
    job, values = command.job, run_ctx.values
    bundled = run_ctx.member(job).kind == "team" and job.role == "work"
    value = value if bundled else ExpectedOutput(run_ctx, job).from_code(value)
    gone = _words(values.get(subject.output)) - _words(values.get(run_ctx.store(value)))
    found = quotes.load_evidence(values, subject.evidence)
    kept = [each for each in found if gone.isdisjoint(_words(each.text))]
    evidence_ref = subject.evidence if len(kept) == len(found) else run_ctx.store(kept) if kept else None
    unchecked = subject.unchecked or (subject.said and bool(found) and not kept)
    return run_ctx.outcome(job, value, evidence_ref, said=subject.said, unchecked=unchecked)


def _words(value: Any) -> set[str]:
    """A value's words, without the short ones, which any rewording may drop."""
    if isinstance(value, dict | list):
        return set().union(*map(_words, value.values() if isinstance(value, dict) else value))
    words = re.findall(r"\w+", quotes.normalize_quote(str(value)).casefold())
    return {word for word in words if len(word) > 3 or not word.isalpha()}
