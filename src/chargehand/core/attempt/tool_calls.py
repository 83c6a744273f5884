"""The tool calls of one turn, which run side by side: each is refused, put to a person, answered or made."""

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.commands import CallTool
from chargehand.contracts.errors import Failure
from chargehand.contracts.plans import Outcome, digest
from chargehand.contracts.policies import ASK_TOOL, ToolPolicy, tool_name
from chargehand.core.apply import effects, taint
from chargehand.core.attempt import guardrails
from chargehand.core.jobs import job_of
from chargehand.core.limits import breakers
from chargehand.core.limits.deadlines import call_limit
from chargehand.core.recovery import at_most_once, retry
from chargehand.core.schedule import spawned
from chargehand.core.state import Attempt, TaskState, ToolCallState
from chargehand.core.step import Step, denial

MOST_AT_ONCE = 8


def advance(step: Step, task: TaskState, attempt: Attempt) -> None:
    for index, use in enumerate(attempt.uses):
        if task.attempt is not attempt or len(task.calls) >= MOST_AT_ONCE:
            return
        if use.entry is None and not use.running:
            _ToolCallDecision(step, task, attempt, index, use).make()


class _ToolCallDecision:
    def __init__(self, step: Step, task: TaskState, attempt: Attempt, index: int, use: ToolCallState) -> None:
        self.step, self.task, self.attempt, self.index, self.use = step, task, attempt, index, use
        self.slot = f"{task.attempts}:{attempt.turns}:{index}"
        self.tools = step.state.worker(task).tools
        self.doubts: list[str] = []
        """Reasons to ask a person first."""
        self.questioned = False
        """A guardrail is among them."""

    def make(self) -> None:
        asked, pending_failure = self.use.asked, self.use.pending_failure
        if asked.refusal:
            self._refuse(asked.refusal)
        elif asked.page is not None:
            self._answer("", asked.page, checked=True)
        elif self.use.held is not None:
            self._screen_result(self.use.held)
        elif pending_failure is not None and pending_failure.kind in ("timeout", "budget"):
            retry.fail_attempt(
                self.step,
                self.task,
                replace(pending_failure, message=f'In tool "{asked.tool}". {pending_failure.message}'),
            )
        elif asked.tool not in self.tools:
            self._answer(f'Error: there is no longer a tool "{asked.tool}".')
        elif asked.tool == ASK_TOOL:
            if self._screened():
                self._ask()
        elif self.use.wanted and not spawned.resolve_help_requests(self.step, self.task, self.use.wanted):
            return
        elif (
            pending_failure is not None
            and pending_failure.kind != "interrupted"
            and self.tools[asked.tool].effect != "once"
        ):
            self._answer(f"Error: {pending_failure.message}")
        elif self._screened() and (name := self._route(asked.tool)) and self._cleared(name, self.tools[name]):
            self._call(name, self.tools[name])

    def _answer(self, text: str, outcome: Outcome | None = None, *, checked: bool = False) -> None:
        result = outcome.output if outcome and isinstance(outcome.output, str) else None
        size = outcome.size if outcome else 0
        self.step.emit(e.ToolAnswered(self.task.id, self.index, text, result, size, checked=checked))

    def _refuse(self, why: str) -> None:
        self.step.emit(e.ToolAnswered(self.task.id, self.index, f"Error: {why}", refused=True))

    def _turn_down(self, failure: Failure) -> None:
        in_flight = self.step.state.in_flight
        if failure.kind != "blocked":
            self._refuse(failure.message)
        elif not any(in_flight[call].started.once for call in self.task.calls):
            # Cutting off a `once` call of the same turn would leave its outcome unknown.
            retry.fail_attempt(self.step, self.task, failure)

    def _screened(self) -> bool:
        """Whether the guardrails let the arguments through as they stand. A person's edit is put to them too."""
        asked = self.use.asked
        if "arguments" not in self.step.state.worker(self.task).checks:
            return True
        slot = f"arguments:{self.slot}:{self.use.edits}"
        ruled = guardrails.verdict(self.step, self.task, "arguments", slot, Outcome(asked.arguments), asked.tool)
        if ruled is None:
            return False
        if ruled.ruling in ("send_back", "block"):
            self._turn_down(guardrails.refusal(ruled))
            return False
        if ruled.outcome and isinstance(rewritten := ruled.outcome.output, str) and rewritten != asked.arguments:
            self.step.emit(e.ToolEdited(self.task.id, self.index, rewritten, by_guardrail=True))
            return False
        self.questioned = ruled.ruling == "ask"
        self.doubts += [ruled.reason] * self.questioned
        return True

    def _screen_result(self, held: e.ToolAnswered) -> None:
        subject = Outcome(held.result, held.size)
        cleared = guardrails.apply_guardrails(self.step, self.task, "result", self.slot, subject, self.use.asked.tool)
        if isinstance(cleared, Outcome):
            self._answer(held.text, cleared, checked=True)
        elif cleared is not None:
            self._turn_down(replace(cleared, message=f"The call was made, and its result withheld. {cleared.message}"))

    def _ask(self) -> None:
        answer = self.step.consult(
            self.task, f"ask:{self.slot}", "question", "The worker has a question.", detail=self.use.asked.arguments
        )
        if answer is not None:
            self._answer("" if answer.given else denial("to answer", answer).message, answer.given)

    def _route(self, name: str) -> str | None:
        """The tool to call: this one or, while its breaker is open, its fallback."""
        step, key, policy = self.step, f"tool:{name}", self.tools[name]
        if breakers.breaker_state(step, key) in ("closed", "probe") or self._on_record():
            return name
        if policy.fallback is not None:
            return self._route(policy.fallback)
        if last := step.state.last_good.get(digest(name, self.use.asked.arguments)):
            stale = f'a stale result of tool "{tool_name(name)}"'
            step.emit(e.WarningIssued(f'Task "{self.task.id}" used {stale}, whose breaker was open.'))
            self._answer("[STALE: the tool is failing, so this is its last good result.]\n", last)
        else:
            self._answer(f"Error: {breakers.circuit_open(step, key).message}")
        return None

    def _on_record(self) -> bool:
        """Whether the record answers this call, or holds it for a person, whatever the breaker says."""
        asked = self.use.asked
        if self.tools[asked.tool].effect != "once":
            return False
        key = effects.once_key(self.task, asked.tool)
        return effects.same_occurrence(self.step.state, self.task, key, digest(asked.arguments), self.use) is not None

    def _only_once(self, policy: ToolPolicy) -> bool:
        return "once" in (policy.effect, self.tools[self.use.asked.tool].effect)

    def _cleared(self, name: str, policy: ToolPolicy) -> bool:
        arguments = self.use.asked.arguments
        ruling: at_most_once.OnceDecision = "go"
        if self._only_once(policy):
            ruling = at_most_once.decide(self.step, self.task, digest(arguments), arguments, self.use, self.index)
        if isinstance(ruling, Outcome):
            self._answer("[Not run again. This is the outcome of the same call, made earlier.]\n", ruling)
            return False
        if isinstance(ruling, Failure):
            self._answer(f"Error: {ruling.message}")
            return False
        if ruling == "wait":
            return False
        return self._allowed(name, policy, ruling)

    def _allowed(self, name: str, policy: ToolPolicy, ruling: at_most_once.OnceDecision) -> bool:
        """A person who approved a call before it came to repeat another is asked again."""
        state, task, use = self.step.state, self.task, self.use
        first = self.tools[use.asked.tool]
        slot = f"approval:{self.slot}:{use.edits}" if use.edits else f"approval:{self.slot}"
        repeat_slot = f"{slot}:repeat"
        if ruling == "approve":
            self.doubts.append("An earlier attempt already called it, with other arguments.")
        if ruling == "repeat":
            key = effects.once_key(task, use.asked.tool)
            self.doubts.append(at_most_once.repeat_doubt(state, task, key, digest(use.asked.arguments)))
        needed = bool(self.doubts) or policy.approval or first.approval
        tainted = bool(task.guard.taint) and (policy.guarded or first.guarded) and name not in state.allowed
        if tainted:
            self.doubts.append(taint.doubt(task, tool_name(name)))
        elif ruling == "repeat":
            self.doubts.append(f'If {tool_name(name)} changes nothing, declare it `effect="read"`.')
        slots = [each for each in (slot, repeat_slot) if each in task.waits.requests or each in task.waits.answers]
        if ruling == "repeat" and repeat_slot not in slots:
            slots.append(repeat_slot)
        # Arguments that a person wrote need no approval, unless a guardrail has something to tell them.
        elif not slots and (self.questioned if use.edits else needed or tainted):
            slots.append(slot)
        return all(self._approved(name, each, allowable=not needed) for each in slots)

    def _approved(self, name: str, slot: str, *, allowable: bool) -> bool:
        arguments, message = (
            self.use.asked.arguments,
            " ".join([f'Allow this call to "{tool_name(name)}"?', *self.doubts]),
        )
        key = effects.once_key(self.task, self.use.asked.tool)
        earlier = at_most_once.earlier_calls(self.step.state, self.task, key, digest(arguments))
        answer = self.step.consult(
            self.task, slot, "approval", message, tool=name, detail=arguments, allowable=allowable, earlier=earlier
        )
        if answer is None:
            return False
        if not answer.approved:
            self._refuse(denial("this call", answer).message)
            return False
        edited = answer.given.output if answer.given else None
        if isinstance(edited, str) and edited != arguments:
            self.step.emit(e.ToolEdited(self.task.id, self.index, edited))
            return False
        return True

    def _call(self, name: str, policy: ToolPolicy) -> None:
        step, task, key = self.step, self.task, f"tool:{name}"
        if not retry.check_time_left(step, task) or not breakers.within_rate(step, task, key, policy.rate):
            return
        if breakers.breaker_state(step, key) == "probe":
            breakers.begin_probe(step, task, key)
        arguments = self.use.asked.arguments
        only_once = digest(arguments) if self._only_once(policy) else ""
        job, occurrence = (
            job_of(step.state, task),
            effects.occurrence(step.state, task, self.use, only_once=bool(only_once)),
        )
        job = replace(job, key=f"{job.key}:{occurrence}") if occurrence else job
        results = tuple(each for each in self.attempt.transcript if each.tool and each.message)
        model, written = step.state.model(task)[0], dict(task.guard.written or {})
        command = CallTool(step.next_call, job, name, arguments, model, results, task.began, written)
        started = e.CallStarted(task.id, command.call, "tool", name, self.index, once=only_once, occurrence=occurrence)
        step.start_call(started, command, call_limit(step.state, task, f'Tool "{tool_name(name)}"', policy.timeout))
