"""The schema of a plan file."""

from chargehand.team.schemas import parts as p

_ID: p.Schema = {"type": ["string", "integer"]}

PACKET: p.Keys = {
    "id": (_ID, "The task's name in this plan."),
    "worker": (p.TEXT, "The worker or nested team that does it."),
    "capability": (p.TEXT, "In place of a worker: it is routed to one that has this."),
    "objective": (p.TEXT, "What to do."),
    "inputs": (p.MAPPING, "Data for the worker."),
    "after": (p.several(_ID), "The tasks that it waits for, and gets the outputs of."),
    "for_each": (_ID, "One task for each of: TASK.FIELD, TASK, or files."),
    "scope": (p.TEXTS, "The paths, hosts or ids that its tools are held to."),
    "allowed_tools": (p.TEXTS, "Which of its worker's tools it may use."),
    "constraints": (p.TEXTS, "Rules for the worker to read."),
    "done_criteria": (p.TEXT, "When it is done, for the worker to read."),
    "expected_output": (p.ANYTHING, "A shape, which is checked, or words, which are not."),
    "replaces": (_ID, "In a review, the failed task that this one stands in for."),
    "priority": ({"type": "integer"}, "Higher goes first."),
    "estimate": (p.DURATION, "How long it takes. The longest remaining path goes first."),
    "optional": (p.FLAG, "Its failure does not count against the run."),
    "timeout": (p.DURATION, "For one attempt, in place of its worker's."),
    "attempts": (p.COUNT, "In all, in place of its worker's."),
    "budget": (p.BUDGET, "Caps for this task."),
}

_PACKET = p.mapping(PACKET, "id", "objective") | p.either({"required": ["worker"]}, {"required": ["capability"]})
_TASKS: p.Schema = {"type": "array", "items": p.defined("packet")}

DEFINITIONS = {"packet": _PACKET}
PLAN = p.either(
    p.mapping({"tasks": (_TASKS, "A packet for each task.")}, "tasks") | {"patternProperties": p.PASSED_OVER}, _TASKS
)
PLAN_FILE = {"$schema": p.DRAFT, "title": "A chargehand plan", **PLAN, "definitions": DEFINITIONS}
