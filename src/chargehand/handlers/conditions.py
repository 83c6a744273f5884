"""Reads the `when` of a task, or the `until` of a loop, in an output."""

from typing import Any

from chargehand.agent.context import RunContext
from chargehand.agent.templates import compact_json, preview
from chargehand.contracts import events as e
from chargehand.contracts.commands import RunCheck
from chargehand.contracts.plans import Condition, Outcome

_FOR_LISTS = (
    "A condition can't look inside a list. To test each element, add a task with `for_each` that returns the boolean, "
    "and name that task in `for_each` and `when`."
)


def read_condition(run_ctx: RunContext, command: RunCheck, condition: Condition) -> e.GuardrailsChecked:
    """Only `true` and `false` decide. For a fan-out, the condition must hold in the output of every item."""
    output = run_ctx.values.get(command.subject.output)
    holds = True
    for each in output if command.each and isinstance(output, list) else [output]:
        if not isinstance(value := _value_at(each, condition.field), bool):
            in_list = any(isinstance(_value_at(each, condition.field[:at]), list) for at in range(len(condition.field)))
            advice = _FOR_LISTS if in_list else "Have its worker return a boolean there."
            reason = (
                f'"{condition.name}" must be true or false, but the output of "{condition.source}" is '
                f"{preview(compact_json(each), 200)}. {advice}"
            )
            return e.GuardrailsChecked(command.job.task, command.call, "block", run_ctx.redact_error(reason))
        holds &= value != condition.negated
    return e.GuardrailsChecked(command.job.task, command.call, outcome=Outcome(compact_json(holds)))


def _value_at(output: Any, field: tuple[str, ...]) -> Any:
    for key in field:
        output = output.get(key) if isinstance(output, dict) else None
    return output
