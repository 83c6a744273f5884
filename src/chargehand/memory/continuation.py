"""Chooses what a follow-up goal takes over from the run that it continues."""

from dataclasses import replace

from msgspec import structs

from chargehand.agent.evidence.citations import without_labels
from chargehand.contracts.attachments import Goal
from chargehand.contracts.conversations import History
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.events import Origin
from chargehand.contracts.ids import GENERATED
from chargehand.contracts.policies import ROOT, Policy
from chargehand.core.jobs import recalled_summaries
from chargehand.core.state import TaskState
from chargehand.memory.freshness import Basis, Provenance, ReadChecker, files_digest
from chargehand.memory.history import history_of, messages_of, turn_of
from chargehand.memory.results import CONTINUED_PREFIX, SavedResult, is_valid_result, saved_result_of
from chargehand.store import Store
from chargehand.store.redaction import Redactor

MAX_CARRIED = 20
CARRIED_BYTES = 32_000
"""The limit on what the earlier run had itself taken over, so that a chain of follow-ups can't grow without end."""
HISTORY = "(As it was then. Look up again whatever may have changed.) "
LEFT_OUT = "(Left out, since it may no longer be true. Find it again.)"
OTHER_INPUTS = "(Left out, since it was found under other inputs. Find it again.)"
AMONG_RESULTS = "(This was answered from sources that can change. What still holds is among the earlier results.)"


class PreviousRun:
    """The run that the `continues` option names."""

    def __init__(self, store: Store, id: str, user: str | None, redact: Redactor) -> None:
        """Raises ConfigError for a run that can't be continued.

        `redact` is the new run's. It learns the secrets in the results, and so keeps them out of the new journal.
        """
        journal = store.open(id)
        if journal.lease.held():
            raise ConfigError(f'Run "{id}" is live. Continue it when it has ended, or give it a note with `steer`.')
        journal.values.redact = redact
        self._state, self._redacted, self._values = journal.load(), journal.values, journal.values.exact
        if self._state.origin.user != user:
            whose = "has no user" if self._state.origin.user is None else "is another user's"
            advice = "Give the user that it was run for" if self._state.origin.user else "Continue it with no user"
            raise ConfigError(f'Run "{id}" {whose}, so it can\'t be continued here. {advice}, or start a new run.')
        self.folder, self.conversation = self._state.origin.folder, self._state.origin.conversation
        root = self._state.root
        self.files = self._values.typed(root.packet, Goal).files, self._values
        """The files that were attached to it, and the values that hold them."""
        self._own = [task for task in self._state.work(root) if is_valid_result(task)]
        self._carried = [
            task for task in recalled_summaries(self._state, root) if task.id.startswith(GENERATED + CONTINUED_PREFIX)
        ]
        self._answered = root.outcome is not None and root.status == "succeeded" and not root.end.rolled_back
        if not (self._own or self._carried or self._answered):
            advice = "Retry it" if self._state.ended else "Resume it"
            raise ConfigError(f'Run "{id}" has found nothing to continue from. {advice}, or start a new run.')

    def history(self, packet: Goal) -> tuple[History, bool]:
        """The goals and answers so far, and whether they are untrusted. Nothing said under other inputs is given.

        A history is never checked again, so it has only the answers that rest on nothing but a model.
        """
        state, values = self._state, self._redacted
        turn = turn_of(state, values)
        if self._inputs_differ(packet):
            return History(source="continues"), False
        basis = Provenance(state, values).bases()[ROOT]
        if basis.checkable is None or basis.checkable:
            turn = structs.replace(turn, answer=AMONG_RESULTS)
        earlier = history_of(state, values)
        return History((*earlier.messages, *messages_of([turn])), earlier.summary, source="continues"), turn.untrusted

    def _inputs_differ(self, packet: Goal) -> bool:
        first = self._values.typed(self._state.root.packet, Goal)
        return any(packet.inputs.get(name, value) != value for name, value in first.inputs.items())

    async def results(self, origin: Origin, packet: Goal, policy: Policy, checker: ReadChecker) -> list[SavedResult]:
        """The earlier answer, task results and carried results to give the new run, which the arguments describe."""
        state, root = self._state, self._state.root
        first = self._values.typed(root.packet, Goal)
        if self._inputs_differ(packet):
            asked = f"The earlier goal: {first.objective}"
            return [
                SavedResult(asked=asked, output=OTHER_INPUTS, stale=True, said=True, untrusted=bool(root.guard.taint))
            ]
        provenance = Provenance(state, self._redacted)
        bases = provenance.bases(await checker.check(provenance.reads))
        if files_digest(first) != files_digest(packet):  # "What is this?" now asks about another file.
            bases = {id: replace(each, unknown=True) for id, each in bases.items()}
        same_setup = (
            (state.origin.name, state.origin.folder) == (origin.name, origin.folder)
            and (first.inputs, list(first.constraints)) == (packet.inputs, list(packet.constraints))
            and not state.notes
        )
        unchanged = {key for key, outline in origin.outline.items() if state.origin.outline.get(key) == outline}
        changed = {key.partition("/")[0] for key in state.origin.outline.keys() - unchanged}
        rules = policy.workers[ROOT].team
        written = {spec.fingerprint for spec in rules.plan.specs if spec.fingerprint} if rules and rules.plan else set()
        same_goal = first.objective == packet.objective

        def asked_again(task: TaskState) -> bool:
            return same_goal or task.spec.fingerprint in written

        found = []
        if root.outcome is not None and (self._answered or self._own) and not root.end.rolled_back:
            again = same_goal or any(asked_again(task) and bases[task.id].unknown for task in self._own)
            answer = self._saved_result(root, bases[ROOT], reusable=False, again=again)
            partly = "" if self._answered else ", partly done"
            found.append(replace(answer, asked=f"The earlier goal{partly}: {answer.asked}"))
        # A team's only function takes over its packet, and its output is the answer.
        answered = bool(found) and (found[0].output != LEFT_OUT or not bases[ROOT].acted)
        own = (task for task in self._own if task.spec.packet is not None or not answered)
        found += [
            self._saved_result(
                task, bases[task.id], reusable=same_setup and task.worker not in changed, again=asked_again(task)
            )
            for task in own
        ]
        if len(found) == 2 and answered and self._answered and _is_repeated(*found):
            del found[0]
        included = {each.fingerprint for each in found if each.fingerprint}
        left = CARRIED_BYTES
        for task in [task for task in self._carried if task.spec.fingerprint not in included][:MAX_CARRIED]:
            # Which worker it came from is no longer known, so a change to any of them counts.
            each = self._saved_result(task, bases[task.id], reusable=same_setup and changed <= {ROOT}, again=False)
            if each.size <= left and each.output not in (LEFT_OUT, OTHER_INPUTS):
                found.append(each)
                left -= each.size
        return found

    def _saved_result(self, task: TaskState, basis: Basis, *, reusable: bool, again: bool) -> SavedResult:
        """One result as the new run gets it: whole, marked as history, or left out.

        A result that can't be verified is marked as history. It is left out if its sources have changed, or if it is
        asked for `again`. The result of an action is always given, so that nobody takes the action for undone.
        """
        found = saved_result_of(task, self._state, self._values)
        if (basis.changed or (basis.unknown and again)) and not (basis.acted and task.id != ROOT):
            return SavedResult(asked=found.asked, output=LEFT_OUT, stale=True, said=True, untrusted=found.untrusted)
        if basis.changed or basis.unknown:
            asked = found.asked if HISTORY in found.asked else HISTORY + found.asked
            unchecked = found.unchecked or found.said
            return replace(found, asked=asked, evidence=(), stale=True, unchecked=unchecked, reads=None)
        # A fingerprint covers the packet, and not the results that the task was given.
        fingerprint = task.spec.fingerprint if reusable and not task.after else ""
        return replace(found, fingerprint=fingerprint, reads=basis.checkable)


def _is_repeated(answer: SavedResult, task: SavedResult) -> bool:
    """Whether a run's answer is only the result of a task that was given the whole goal."""
    said, labels = answer.output, {each.label for each in answer.evidence}
    bare = without_labels(said, labels) if isinstance(said, str) else said
    return answer.asked.endswith(f": {task.asked}") and task.output in (said, bare)
