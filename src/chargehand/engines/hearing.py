"""Turns a word from the inbox into the event that the core acts on."""

from collections.abc import Mapping

from chargehand.contracts import events as e
from chargehand.contracts.words import Word
from chargehand.core import State
from chargehand.core.jobs import job_of
from chargehand.steps.desk import Desk
from chargehand.steps.shapes import Invalid
from chargehand.steps.vetting import vet

REOPENING = ("fork", "retry", "rollback")
"""The words that open ended tasks again."""


def hear_all(words: Mapping[int, Word], state: State, desk: Desk) -> tuple[list[int], list[e.Event]]:
    """The numbers of the words that one step can take, and their events."""
    heard, events, reopened = [], [], False
    for number, word in words.items():
        if reopened and word.request:
            break  # An answer is checked against its request, which the words before it may withdraw.
        heard.append(number)
        reopened |= word.kind in REOPENING
        if (event := hear(word, state, desk)) is not None:
            events.append(event)
    return heard, events


def hear(word: Word, state: State, desk: Desk) -> e.Event | None:
    """None for an answer to a request that is no longer open."""
    note = desk.values.redact(word.note)
    if not word.request:
        return order_of(word, note)
    request = state.requests.get(word.request)
    if request is None:
        return None
    given = None
    if word.kind == "answer":
        task = state.tasks.get(request.about or request.task) or state.tasks[request.task]
        try:
            given = vet(desk, request, job_of(state, task), word.value)
        except Invalid as error:
            return e.AnswerRefused(word.request, desk.values.redact(str(error)))
    value = desk.values.put(word.value) if given and request.kind == "unknown_outcome" and request.tool else None
    return e.Answered(word.request, word.kind != "deny", given, note, word.by, word.at, word.for_run, value)


def order_of(word: Word, note: str) -> e.Event:
    """For a word that answers no request."""
    match word.kind:
        case "steer":
            return e.Steered(note, word.by)
        case "retry":
            return e.RetryAsked(word.tasks, word.by)
        case "rollback":
            return e.RollbackAsked(word.by)
        case "undone":
            return e.UndoneElsewhere(word.value, word.by)
        case "fork":
            return e.Forked(word.note, word.tasks[0])
    return e.CancelAsked(word.by)
