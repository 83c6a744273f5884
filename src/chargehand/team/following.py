"""What a follow-up goal takes over from the run that it continues."""

from dataclasses import replace

from chargehand.contracts.errors import ConfigError
from chargehand.contracts.events import Origin
from chargehand.contracts.plans import Packet
from chargehand.contracts.policies import ROOT
from chargehand.core.jobs import recalled
from chargehand.core.state import TaskState
from chargehand.store import Store
from chargehand.team.hindsight import Finding, finding_of, stands

PREFIX = "earlier"
MOST_CARRIED = 20
CARRIED_BYTES = 32_000
"""Of what the earlier run had itself taken over, so that a long chain of follow-ups doesn't grow without end."""


class Earlier:
    def __init__(self, store: Store, id: str) -> None:
        """Raises ConfigError for a run that can't be continued."""
        journal = store.open(id)
        if journal.lease.held():
            raise ConfigError(f'Run "{id}" is live. Continue it when it has ended, or give it a note with `steer`.')
        self._state, self._values = journal.load(), journal.values
        self.folder = self._state.origin.folder
        root = self._state.root
        self._own = [task for task in self._state.work(root) if stands(task)]
        self._carried = [task for task in recalled(self._state, root) if task.id.startswith(f"@{PREFIX}")]
        self._answered = root.outcome is not None and root.status == "succeeded" and not root.rolled_back
        if not (self._own or self._carried or self._answered):
            advice = "Retry it" if self._state.ended else "Resume it"
            raise ConfigError(f'Run "{id}" has found nothing to continue from. {advice}, or start a new run.')

    def findings(self, origin: Origin, packet: Packet) -> list[Finding]:
        """`origin` and `packet` are the new run's."""
        state, root = self._state, self._state.root
        first = self._values.typed(root.packet, Packet)
        alike = (
            (state.origin.name, state.origin.folder) == (origin.name, origin.folder)
            and (first.inputs, list(first.constraints)) == (packet.inputs, list(packet.constraints))
            and not state.notes
        )
        unchanged = {key for key, outline in origin.outline.items() if state.origin.outline.get(key) == outline}
        changed = {key.partition("/")[0] for key in state.origin.outline.keys() - unchanged}
        found = []
        if root.outcome is not None and (self._answered or self._own) and not root.rolled_back:
            answer = finding_of(root, state, self._values)
            partly = "" if self._answered else ", partly done"
            found.append(replace(answer, asked=f"The earlier goal{partly}: {answer.asked}"))
        # A team's only function takes over its packet, and its output is the answer.
        own = (task for task in self._own if task.spec.packet is not None or not found)
        found += [self._finding(task, alike and task.worker not in changed) for task in own]
        told = {each.fingerprint for each in found if each.fingerprint}
        left = CARRIED_BYTES
        for task in [task for task in self._carried if task.spec.fingerprint not in told][:MOST_CARRIED]:
            # Which worker it came from is no longer known, so a change to any of them counts.
            if (each := self._finding(task, alike and changed <= {ROOT})).size <= left:
                found.append(each)
                left -= each.size
        return found

    def _finding(self, task: TaskState, reusable: bool) -> Finding:
        """A fingerprint covers the packet, and not the results that the task was given."""
        found = finding_of(task, self._state, self._values)
        if reusable and not task.after and not found.stale:
            return replace(found, fingerprint=task.spec.fingerprint)
        return found
