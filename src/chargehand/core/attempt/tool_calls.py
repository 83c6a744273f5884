"""The tool calls of one turn, which run side by side: each is refused, put to a person, answered or made."""

from msgspec.structs import replace

from chargehand.contracts import events as e
from chargehand.contracts.changes import SHELL_TOOL, WORKSPACE
from chargehand.contracts.commands import CallTool
from chargehand.contracts.errors import Failure
from chargehand.contracts.ids import make_slot, resource_key
from chargehand.contracts.plans import Outcome, digest
from chargehand.contracts.policies import ASK_TOOL, LOAD_SKILL_TOOL, RUN_SKILL_TOOL, ToolPolicy, tool_name
from chargehand.contracts.tools import error_result
from chargehand.core.apply import effects, taint
from chargehand.core.attempt import billed_tools, guardrails, made_tools
from chargehand.core.jobs import job_of
from chargehand.core.limits import breakers
from chargehand.core.limits.deadlines import call_limit
from chargehand.core.recovery import at_most_once, retry
from chargehand.core.schedule import peers
from chargehand.core.state import Attempt, TaskState, ToolCallState
from chargehand.core.step import Step, denial

MOST_AT_ONCE = 8
_FILE_TOOLS = (RUN_SKILL_TOOL, "write_file", "read_file", "list_files", "search_files")


def advance(step: Step, task: TaskState, attempt: Attempt) -> None:
    """Takes the next decision for each tool call of the turn that is neither finished nor running."""
    tools, busy = step.state.worker(task).tools, set[str]()
    # A script may read what the calls before it write, and write what those after it read.
    in_order = _FILE_TOOLS if any(use.asked.tool == RUN_SKILL_TOOL for use in attempt.uses) else ()
    for index, use in enumerate(attempt.uses):
        if use.entry is not None or (use.made and use.made.waits_for):
            continue
        if task.attempt is not attempt or task.status != "running" or len(task.calls) >= MOST_AT_ONCE:
            return
        policy = tools.get(use.asked.tool, ToolPolicy())
        # In a run with a workspace, a write may build on the snapshot that the last one made.
        waits = use.asked.tool in in_order or (policy.repeatable and step.state.workspace is not None)
        environment = policy.environment or (RUN_SKILL_TOOL if waits else "")
        if use.entry is None and not use.running and environment not in busy:
            _ToolCallDecision(step, task, attempt, index, use).make()
        if environment and use.entry is None:
            busy.add(environment)
        if use.asked.tool == LOAD_SKILL_TOOL and use.entry is None:
            return  # The skill's rules hold for the calls after it.


class _ToolCallDecision:
    """Decides what happens next to one tool call. `make` lists the cases in order."""

    def __init__(self, step: Step, task: TaskState, attempt: Attempt, index: int, use: ToolCallState) -> None:
        self.step, self.task, self.attempt, self.index, self.use = step, task, attempt, index, use
        self.position = f"{task.attempts}:{attempt.turns}:{index}" + (f"+{use.follow_ups}" if use.follow_ups else "")
        """Tells this tool call from all the task's others, in slots."""
        if attempt.answer is not None:
            self.position += f"~{attempt.final_turns}"
        self.tools = step.state.worker(task).tools
        self.approval_reasons = [use.asked.approval_reason] if use.asked.approval_reason else []
        """Reasons to ask a person first."""
        self.guardrail_asks = False
        """True if a guardrail is among the reasons."""

    def make(self) -> None:
        asked, failure = self.use.asked, self.use.pending_failure
        if failure is not None and failure.kind in billed_tools.REPEATED:
            failure = None
        if asked.refusal:
            self._refuse(asked.refusal)
        elif asked.page is not None:
            self._answer("", asked.page, checked=True)
        elif self.use.held is not None:
            self._check_result(self.use.held)
        elif failure is not None and failure.kind in ("timeout", "budget"):
            retry.fail_attempt(
                self.step, self.task, replace(failure, message=f'In tool "{asked.tool}". {failure.message}')
            )
        elif failure is not None and failure.kind in billed_tools.FATAL:
            if not self.task.calls:
                retry.fail_attempt(self.step, self.task, failure)
        elif asked.tool not in self.tools:
            self._answer(error_result(f'there is no longer a tool "{asked.tool}".'))
        elif self._follows_failed_step():
            self._answer(error_result("Not done, because an earlier call of this turn failed or changed nothing."))
        elif asked.tool == ASK_TOOL:
            if self._passed_guardrails():
                self._ask()
        elif self.use.help_needed and not peers.resolve_help_requests(self.step, self.task, self.use.help_needed):
            return
        elif failure is not None and failure.kind != "interrupted" and self.tools[asked.tool].effect != "once":
            self._answer(error_result(failure.message))
        elif (
            self._passed_guardrails()
            and (name := self._choose_tool(asked.tool))
            and self._may_run(name, self.tools[name])
        ):
            self._call(name, self.tools[name])

    def _follows_failed_step(self) -> bool:
        name = self.tools[self.use.asked.tool].environment
        environment = (self.attempt.environments or {}).get(name)
        if environment is None or environment.unfinished is None or not environment.unfinished.step_failed:
            return False
        if self.use.parent is not None or self.use.follow_ups:  # A made tool's code has seen the error.
            return False
        earlier = (self.tools.get(each.asked.tool) for each in self.attempt.uses[: self.index])
        return any(each is not None and each.environment == name for each in earlier)

    def _answer(self, text: str, outcome: Outcome | None = None, *, checked: bool = False) -> None:
        result = outcome.output if outcome and isinstance(outcome.output, str) else None
        size = outcome.size if outcome else 0
        self.step.emit(e.ToolAnswered(self.task.id, self.index, text, result, size, checked=checked))

    def _refuse(self, why: str) -> None:
        if self.use.follow_ups:  # The model asked for another call, and may well take that to have worked.
            self.step.warn(f'In task "{self.task.id}", a call to "{tool_name(self.use.asked.tool)}" was refused. {why}')
        self.step.emit(e.ToolAnswered(self.task.id, self.index, error_result(why), refused=True))

    def _reject(self, failure: Failure) -> None:
        """Refuses the call or, if a guardrail blocked it, fails the attempt."""
        in_flight = self.step.state.in_flight
        if failure.kind != "blocked":
            self._refuse(failure.message)
        elif not any(in_flight[call].started.once for call in self.task.calls):
            # Cutting off a `once` call of the same turn would leave its outcome unknown.
            retry.fail_attempt(self.step, self.task, failure)

    def _passed_guardrails(self) -> bool:
        """Whether the guardrails pass the arguments as they stand. A person's edit is checked too."""
        asked = self.use.asked
        is_final = self.attempt.answer is not None and not self.use.follow_ups
        if is_final or "arguments" not in self.step.state.worker(self.task).checks:
            return True
        slot = make_slot("arguments", self.position, self.use.edits)
        ruled = guardrails.verdict(self.step, self.task, "arguments", slot, Outcome(asked.arguments), asked.tool)
        if ruled is None:
            return False
        if ruled.ruling in ("send_back", "block"):
            self._reject(guardrails.refusal(ruled))
            return False
        if ruled.outcome and isinstance(rewritten := ruled.outcome.output, str) and rewritten != asked.arguments:
            self.step.emit(e.ToolEdited(self.task.id, self.index, rewritten, by_guardrail=True))
            return False
        self.guardrail_asks = ruled.ruling == "ask"
        if self.guardrail_asks:
            self.approval_reasons.append(ruled.reason)
        return True

    def _check_result(self, held: e.ToolAnswered) -> None:
        subject = Outcome(held.result, held.size)
        cleared = guardrails.apply_guardrails(
            self.step, self.task, "result", self.position, subject, self.use.asked.tool
        )
        if isinstance(cleared, Outcome):
            self._answer(held.text, cleared, checked=True)
        elif cleared is not None:
            self._reject(replace(cleared, message=f"The call was made, and its result withheld. {cleared.message}"))

    def _ask(self) -> None:
        answer = self.step.consult(
            self.task,
            make_slot("ask", self.position),
            "question",
            "The worker has a question.",
            detail=self.use.asked.arguments,
        )
        if answer is not None:
            self._answer("" if answer.given else denial("to answer", answer).message, answer.given)

    def _choose_tool(self, name: str) -> str | None:
        """The tool to call: `name` or, while its breaker is open, its fallback. None if the call was answered."""
        step, key, policy = self.step, resource_key("tool", name), self.tools[name]
        if breakers.breaker_state(step, key) in ("closed", "probe") or self._on_record():
            return name
        if policy.fallback is not None:
            return self._choose_tool(policy.fallback)
        if last := step.state.last_good.get(digest(name, self.use.asked.arguments)):
            stale = f'a stale result of tool "{tool_name(name)}"'
            step.emit(e.WarningIssued(f'Task "{self.task.id}" used {stale}, whose breaker was open.'))
            self._answer("[STALE: the tool is failing, so this is its last good result.]\n", last)
        else:
            self._answer(error_result(breakers.circuit_open(step, key).message))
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

    def _may_run(self, name: str, policy: ToolPolicy) -> bool:
        """Whether the call may start now. If not, the record has answered it or it waits."""
        arguments = self.use.asked.arguments
        decision: at_most_once.OnceDecision = "go"
        if self._only_once(policy):
            decision = at_most_once.decide(self.step, self.task, digest(arguments), arguments, self.use, self.index)
        if isinstance(decision, Outcome):
            self._answer("[Not run again. This is the outcome of the same call, made earlier.]\n", decision)
            return False
        if isinstance(decision, Failure):
            self._answer(error_result(decision.message))
            return False
        if decision == "wait":
            return False
        return self._has_approvals(name, policy, decision)

    def _has_approvals(self, name: str, policy: ToolPolicy, decision: at_most_once.OnceDecision) -> bool:
        """Whether the call has every approval that it needs.

        A person who approved a call before it came to repeat another call is asked again.
        """
        state, task, use = self.step.state, self.task, self.use
        first = self.tools[use.asked.tool]
        slot = make_slot("approval", self.position, use.edits) if use.edits else make_slot("approval", self.position)
        repeat_slot = f"{slot}:repeat"
        if decision == "approve":
            self.approval_reasons.append("An earlier attempt already called it, with other arguments.")
        if decision == "repeat":
            key = effects.once_key(task, use.asked.tool)
            self.approval_reasons.append(at_most_once.repeat_warning(state, task, key, digest(use.asked.arguments)))
        if (name, policy.environment) == (SHELL_TOOL, WORKSPACE) and state.workspace and state.workspace.no_sandbox:
            self.approval_reasons.append(f"It would run with no sandbox: {state.workspace.no_sandbox}")
        needed = bool(self.approval_reasons) or policy.approval or first.approval
        tainted = bool(task.guard.taint) and (policy.guarded or first.guarded) and name not in state.allowed
        if tainted:
            self.approval_reasons.append(taint.approval_reason(task, tool_name(name)))
        elif decision == "repeat":
            self.approval_reasons.append(f'If {tool_name(name)} changes nothing, declare it `effect="read"`.')
        slots = [each for each in (slot, repeat_slot) if each in task.waits.requests or each in task.waits.answers]
        if decision == "repeat" and repeat_slot not in slots:
            slots.append(repeat_slot)
        # Arguments that a person wrote need no approval, unless a guardrail has something to tell them.
        elif not slots and (self.guardrail_asks if use.edits else needed or tainted):
            slots.append(slot)
        return all(self._approved(name, each, allowable=not needed) for each in slots)

    def _approved(self, name: str, slot: str, *, allowable: bool) -> bool:
        arguments = self.use.asked.arguments
        message = " ".join([f'Allow this call to "{tool_name(name)}"?', *self.approval_reasons])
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
        step, task, key = self.step, self.task, resource_key("tool", name)
        continues = self.use.made is not None
        rate = None if continues else policy.rate
        if not retry.check_time_left(step, task) or not breakers.within_rate(step, task, key, rate):
            return
        billed = billed_tools.reserve_call(step, task, tool_name(name), policy) if policy.costs else ("", None)
        if billed is None:
            return
        billed_model, reserved = billed
        if breakers.breaker_state(step, key) == "probe":
            breakers.begin_probe(step, task, key)
        arguments = self.use.asked.arguments
        only_once = digest(arguments) if self._only_once(policy) else ""
        job = job_of(step.state, task)
        occurrence = effects.occurrence(step.state, task, self.use, only_once=bool(only_once))
        job = replace(job, key=f"{job.key}:{occurrence}") if occurrence else job
        results = tuple(each for each in self.attempt.transcript if each.tool and each.message)
        if self.use.parent is not None and policy.effect != "read":  # A made tool may write what it has read.
            results += tuple(
                each.entry
                for each in self.attempt.uses
                if each.parent is not None and each.entry and each.entry.message
            )
        model, written = step.state.model(task)[0], dict(task.guard.written or {})
        command = CallTool(
            step.next_call, job, name, arguments, model, results, task.began, written, billed_model=billed_model
        )
        if policy.environment and self.attempt.environments:
            command = replace(command, environment=self.attempt.environments.get(policy.environment))
        if self.use.parent is not None:
            command = replace(command, for_code=True)
        if policy.toolsmith:
            command = replace(command, toolsmith=made_tools.toolsmith_job(step.state, self.attempt, self.use))
        started = e.CallStarted(
            task.id,
            command.call,
            "tool",
            name,
            self.index,
            reserved,
            only_once,
            occurrence=occurrence,
            billed_model=billed_model,
            continues=continues,
        )
        step.start_call(started, command, call_limit(step.state, task, f'Tool "{tool_name(name)}"', policy.timeout))
