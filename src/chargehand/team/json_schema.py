"""The schema of a team file.

The pieces that the schemas are put together from.

The schema of a plan file.

The schema of an entry of `tools`.

JSON Schemas of team files and plan files, for editors. The loaders accept a little more, and check much more.
"""

from typing import Any, get_args

from chargehand.agent.context import CiteBy, EvidenceMode
from chargehand.contracts.policies import ContextMode, GuardrailPoint, OnFailure, OnUntrusted, Strategy
from chargehand.contracts.tools import Effect
from chargehand.tools.definition import ScopeKind
from chargehand.tools.mcp.toolset import PER_TOOL_SETTINGS, SHARED_SETTINGS

Schema = dict[str, Any]
Keys = dict[str, tuple[Schema, str]]
"""For each key of a mapping: its schema, and what an editor says of it."""
DRAFT = "http://json-schema.org/draft-07/schema#"
EXTENSION_KEYS: Schema = {r"^(x-|\$schema$)": {}}
ANYTHING: Schema = {}
TEXT: Schema = {"type": "string"}
FLAG: Schema = {"type": "boolean"}
MAPPING: Schema = {"type": "object"}
NUMBER: Schema = {"type": "number", "minimum": 0}
COUNT: Schema = {"type": "integer", "minimum": 1}
ZERO_OR_MORE: Schema = {"type": "integer", "minimum": 0}
CODE: Schema = {"type": "string", "pattern": r"^.+:[\w.]+$"}
DURATION: Schema = {"type": ["number", "string"], "minimum": 0, "pattern": r"^[\d.]+ *(ms|s|m|h|d)?$"}
_ID: Schema = {"type": ["string", "integer"]}
_TIMEOUT: Keys = {"timeout": (DURATION, "For one call.")}
_ROOT: Keys = {"root": (TEXT, "The folder, relative to this file.")}
_MAX_BYTES: Keys = {"max_bytes": (COUNT, "The most for one call.")}
_CLASSIFIER: Keys = {
    "model": (TEXT, "An embedding model: a repository or a folder."),
    "similarity": (NUMBER, "The least that counts as a match."),
    "margin": (NUMBER, "How far the best worker must be ahead."),
}
_RECORD: Keys = {
    "by": ({"enum": ["success", "cost", "latency"]}, "What to go by."),
    "min_attempts": (ZERO_OR_MORE, "A worker with fewer is tied with the best."),
    "tolerance": (NUMBER, "Workers within this share of the best are tied."),
}


def mapping(keys: Keys, *required: str) -> Schema:
    properties = {key: {**schema, "description": said} for key, (schema, said) in keys.items()}
    whole = {"type": "object", "properties": properties, "additionalProperties": False}
    return {**whole, "required": list(required)} if required else whole


def either(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}


def one_or_list(schema: Schema) -> Schema:
    """One value stands for a list of it."""
    return either(schema, {"type": "array", "items": schema})


def by_name(schema: Schema) -> Schema:
    return {"type": "object", "additionalProperties": schema}


def choice(literal: object) -> Schema:
    return {"enum": list(get_args(literal))}


def schema_ref(name: str) -> Schema:
    # Draft 7 ignores whatever stands beside a `$ref`, such as a description.
    return {"allOf": [{"$ref": f"#/definitions/{name}"}]}


TEXTS = one_or_list(TEXT)
BUDGET = mapping(
    {
        "tokens": (COUNT, "Input plus output."),
        "usd": (NUMBER, "US dollars."),
        "calls": (COUNT, "Model calls."),
        "seconds": (DURATION, "Running time, pauses left out."),
    }
)
RATE = mapping({"calls": (COUNT, "How many may start."), "per": (DURATION, "In any time this long.")}, "calls")
BREAKER = mapping(
    {
        "failures": (COUNT, "It opens after this many in a row."),
        "cooldown": (DURATION, "Until it lets one call through."),
        "last_good": (FLAG, "While open, it serves the latest result for the same input."),
    }
)


PACKET: Keys = {
    "id": (_ID, "The task's name in this plan."),
    "worker": (TEXT, "The worker or nested team that does it."),
    "capability": (TEXT, "In place of a worker: it is routed to one that has this."),
    "objective": (TEXT, "What to do."),
    "inputs": (MAPPING, "Data for the worker."),
    "after": (one_or_list(_ID), "The tasks that it waits for, and gets the outputs of."),
    "for_each": (_ID, "One task for each of: TASK.FIELD, TASK, or files."),
    "scope": (TEXTS, "The paths, hosts or ids that its tools are held to."),
    "allowed_tools": (TEXTS, "Which of its worker's tools it may use."),
    "constraints": (TEXTS, "Rules for the worker to read."),
    "done_criteria": (TEXT, "When it is done, for the worker to read."),
    "expected_output": (ANYTHING, "A shape, which is checked, or words, which are not."),
    "replaces": (_ID, "In a review, the failed task that this one stands in for."),
    "priority": ({"type": "integer"}, "Higher goes first."),
    "estimate": (DURATION, "How long it takes. The longest remaining path goes first."),
    "optional": (FLAG, "Its failure does not count against the run."),
    "timeout": (DURATION, "For one attempt, in place of its worker's."),
    "attempts": (COUNT, "In all, in place of its worker's."),
    "budget": (BUDGET, "Caps for this task."),
}

_PACKET = mapping(PACKET, "id", "objective") | either({"required": ["worker"]}, {"required": ["capability"]})
_TASKS: Schema = {"type": "array", "items": schema_ref("packet")}

DEFINITIONS = {"packet": _PACKET}
PLAN = either(
    mapping({"tasks": (_TASKS, "A packet for each task.")}, "tasks") | {"patternProperties": EXTENSION_KEYS}, _TASKS
)
PLAN_FILE = {"$schema": DRAFT, "title": "A chargehand plan", **PLAN, "definitions": DEFINITIONS}


_SETTINGS: Keys = {
    "name": (TEXT, "What the model calls it."),
    "description": (TEXT, "What the model is told."),
    "approval": (FLAG, "A person must approve each call."),
    "trusted": (FLAG, "What it returns is free of strangers' text."),
    "harmless": (FLAG, "It needs no approval on account of untrusted content."),
    "breaker": (schema_ref("breaker"), "Stops calling it after repeated failures."),
    "rate": (schema_ref("rate"), "Limits its calls."),
}
_HEADERS: Keys = {"headers": (by_name(TEXT), "Sent with each request. ${NAME} is read from the environment.")}

TOOL: Keys = {
    "function": (CODE, "module:name, found beside this file."),
    **_SETTINGS,
    **_TIMEOUT,
    "effect": (choice(Effect), "A `once` call is never repeated without a person's word."),
    "scope": (by_name(choice(ScopeKind)), "The arguments that a packet's scope applies to."),
    "thread": (FLAG, "Runs it in a thread, which can't be killed."),
    "undo": (CODE, "Reverses a call on rollback."),
    "fallback": (either(CODE, MAPPING), "Is called in its place when it is out of order."),
}
MCP: Keys = {
    "file": (TEXT, "A config file of Claude, Cursor or VS Code."),
    "servers": (TEXTS, "Only these."),
    "tools": (TEXTS, "Only those that match: TOOL or SERVER/TOOL, with * for any text."),
    "exclude": (TEXTS, "None that match."),
    "settings": (
        by_name(mapping({key: TOOL[key] for key in PER_TOOL_SETTINGS})),
        "For the tools that match each pattern.",
    ),
    "trust_hints": (FLAG, "Whether a read-only hint gives the effect `read`. By default, a local server's does."),
    "start_timeout": (DURATION, "For a server to answer."),
    "restarts": (ZERO_OR_MORE, "How often in five minutes a server that died is started again."),
    **{key: TOOL[key] for key in SHARED_SETTINGS},
}


def _built_in(lone: Schema, keys: Keys) -> Schema:
    return either(lone, {"type": "null"}, mapping(keys | _SETTINGS))


BUILT_IN: Keys = {
    "files": (TEXT, "Lists, reads and searches this folder."),
    "mcp": (either(TEXT, mapping(MCP, "file")), "The tools of the MCP servers in a config file."),
    "git": (_built_in(TEXT, _ROOT), "Reads a repository's diffs and history."),
    "write_file": (_built_in(TEXT, _ROOT | _MAX_BYTES), "Writes files under a folder."),
    "fetch": (
        _built_in(TEXTS, {"hosts": (TEXTS, "Those that it may reach.")} | _HEADERS | _MAX_BYTES | _TIMEOUT),
        "Reads web pages of these hosts.",
    ),
    "web_search": (
        _built_in(TEXT, {"url": (TEXT, "A SearXNG server.")} | _HEADERS | _TIMEOUT),
        "Searches the web.",
    ),
    "python": (
        _built_in({"type": "null"}, {"max_memory": (COUNT, "In bytes.")} | _TIMEOUT),
        "Runs Python in a sandbox.",
    ),
}

ENTRY = either({"enum": ["files", "git", "python"]}, CODE, mapping(BUILT_IN), mapping(TOOL, "function"))


_RATE, _BREAKER, _MODEL = schema_ref("rate"), schema_ref("breaker"), schema_ref("model")
_PRICE = mapping(dict.fromkeys(("input", "output"), (NUMBER, "US dollars for a million tokens.")))
_LIMITS: Keys = {"concurrency": (COUNT, "Calls in flight."), "rate": (_RATE, "Limits its calls.")}

MODEL: Keys = {
    "name": (TEXT, "provider:model, or local."),
    "price": (_PRICE, "In place of the known price."),
    "context_tokens": (COUNT, "The size of its context."),
    "max_output_tokens": (COUNT, "For one reply."),
    "timeout": (DURATION, "For one call."),
    "breaker": (_BREAKER, "Stops calling it after repeated failures."),
    **_LIMITS,
}
_RULE: Keys = {
    "to": (TEXTS, "Workers or capabilities."),
    "objective": (TEXT, "A regular expression to find in the objective or goal."),
    "inputs": (MAPPING, "The values that inputs must have."),
    "item": (ANYTHING, "The same for the item of a for_each."),
    "scope": (TEXTS, "Paths that the task's scope must be within."),
}
ROUTERS: Keys = {
    "rule": (either(TEXTS, mapping(_RULE, "to")), "Goes by conditions on the packet."),
    "classifier": (either(TEXT, mapping(_CLASSIFIER)), "Goes by the meaning of the text."),
    "affinity": (either(TEXT, mapping({"key": (TEXT, "inputs.NAME or item.FIELD.")})), "Goes by one value."),
    "track_record": (either(TEXT, mapping(_RECORD)), "Goes by earlier runs."),
    "least_loaded": ({"type": ["null", "object"]}, "Goes by the tasks in hand."),
}
_ROUTER = either({"enum": ["classifier", "track_record", "least_loaded"]}, CODE, mapping(ROUTERS))
_GUARDRAILS = mapping(
    {point: (one_or_list(CODE), f"Functions that check each {point}.") for point in get_args(GuardrailPoint)}
)

_SHARED: Keys = {
    "name": (TEXT, "By default its key or, for the file's team, the file's stem."),
    "description": (TEXT, "What a planner chooses it by."),
    "instructions": (TEXT, "Added to its prompts."),
    "rules": (TEXTS, "Standing rules, shown with each task."),
    "model": (_MODEL, "provider:model, or local."),
    "fallback_models": (one_or_list(_MODEL), "Tried in order when the model fails."),
    "tiers": (one_or_list(_MODEL), "Models from cheap to dear, each tried after a failed check."),
    "cache": (FLAG, "Keeps its model's replies for later runs."),
    "output": (ANYTHING, "Its result's shape: shorthand, JSON Schema, or module:Class."),
    "verifier": (either(FLAG, _MODEL), "A model that judges outputs."),
    "guardrails": (_GUARDRAILS, "Functions that check what passes."),
    "on_untrusted": (choice(OnUntrusted), "Whether `once` tools need approval after untrusted content."),
    "capabilities": (TEXTS, "What a packet may ask for in place of its name."),
    "examples": (TEXTS, "Work that suits it, for routing."),
    "concurrency": (COUNT, "Tasks in flight."),
    "timeout": (DURATION, "For one attempt."),
    "attempts": (COUNT, "In all, the first included."),
    "budget": (BUDGET, "Caps for each of its tasks or, for the file's team, for the run."),
    "pool": (TEXT, "On many machines, the processes that make its calls."),
}
WORKER: Keys = {
    **_SHARED,
    "tools": (one_or_list(schema_ref("tool")), "What its model may call."),
    "evidence": (either(choice(EvidenceMode), {"const": False}), "Whether it must quote what its tools returned."),
    "cite_by": (choice(CiteBy), "Whether it copies its quotes or names sentences."),
    "context": (choice(ContextMode), "How much of the run it sees."),
    "search_first": (FLAG, "Code searches its files for the objective before its first turn."),
    "read_first": (FLAG, "Fills its output from the one file that is its item."),
    "ask": (FLAG, "It may put a question to a person."),
    "max_turns": (COUNT, "Model calls in one attempt."),
    "function": (CODE, "module:name, found beside this file."),
    "agent": (CODE, "module:name of a Pydantic AI agent, an OpenAI Agents SDK agent or a LangGraph graph."),
    "command": (either(TEXT, {"type": "array"}), "A program that reads the task and prints the output."),
    "env": (MAPPING, "Variables for its command. ${NAME} is read from the environment."),
    "a2a": (TEXT, "The URL of a remote A2A agent."),
    "headers": (by_name(TEXT), "Sent to its remote agent. ${NAME} is read from the environment."),
    "agent_file": (TEXT, "A Claude sub-agent's Markdown file."),
    "person": (FLAG, "Its tasks wait for a person's answer."),
    "effect": (choice(Effect), "A `once` function is not retried without a person's word."),
    "trusted": (FLAG, "Its result is free of strangers' text."),
    "heartbeat": (DURATION, "The attempt is stopped after this long with no sign of life."),
    "thread": (FLAG, "Runs its code in a thread, which can't be killed."),
    "setup": (CODE, "Runs once for each instance."),
    "warm": (ZERO_OR_MORE, "Instances to keep ready."),
    "idle": (DURATION, "Until a spare instance is stopped."),
    "batch": (COUNT, "Its function takes a list of up to this many tasks."),
    "backoff": (DURATION, "The longest wait before the first retry."),
    "fallback": (TEXTS, "Teammates that take over a failed task, in order."),
    "undo": (CODE, "Reverses a task on rollback."),
    "breaker": (_BREAKER, "Stops giving it tasks after repeated failures."),
    "rate": (_RATE, "Limits how often its attempts start."),
    "on": (TEXTS, "Events that give it a task, such as task.succeeded."),
    "peers": (TEXTS, "Teammates that it may ask for help."),
}
TEAM: Keys = {
    **_SHARED,
    "workers": (by_name(schema_ref("member")), "Workers and nested teams, by name."),
    "planning": (TEXT, "Added to the prompts that plan and review."),
    "plan": (either(TEXT, PLAN), "A written plan, or its path."),
    "supervise": (FLAG, "With false, nothing reviews the written plan or writes an answer."),
    "approve_plan": (FLAG, "Waits for a person before it runs a plan."),
    "routers": (one_or_list(_ROUTER), "Choose the worker for a capability, or for a whole goal."),
    "memory": (FLAG, "Remembers what its runs found."),
    "cite": (FLAG, "Gives each statement of the answer a citation or a mark."),
    "vote": (either(FLAG, TEXT), "Gives its task to every worker, and takes the majority."),
    "strategy": (choice(Strategy), "What restarts with a task that is tried again."),
    "intensity": (_RATE, "The team stops when its restarts exceed this rate."),
    "on_failure": (choice(OnFailure), "What to do about tasks that are still failed at the end."),
    "providers": (by_name(mapping(_LIMITS)), "Limits on each provider's calls."),
    "adaptive": (FLAG, "Slows down after 429s and rising latency."),
    "warm_up": (FLAG, "In a wide fan-out, one call goes first to fill the provider's cache."),
    "max_packets": (COUNT, "In one plan or review from a model."),
    "max_replans": (ZERO_OR_MORE, "Reviews."),
    "max_hops": (ZERO_OR_MORE, "Times that one piece of work is passed on."),
    "max_requests": (COUNT, "Requests for a peer's help from one task."),
    "max_depth": (COUNT, "Levels of teams."),
    "max_tasks": (COUNT, "Tasks in the run."),
    "max_queued": (COUNT, "Items of a fan-out that wait as tasks."),
}
_NESTED = mapping({**TEAM, "team": (TEXT, "A team file, module:name or a built-in team, to nest here.")})

TEAM_FILE = {
    "$schema": DRAFT,
    "title": "A chargehand team",
    **mapping(TEAM, "workers"),
    "patternProperties": EXTENSION_KEYS,
    "definitions": {
        "member": either(mapping(WORKER), _NESTED | either({"required": ["workers"]}, {"required": ["team"]})),
        "model": either(TEXT, mapping(MODEL, "name")),
        "tool": ENTRY,
        "rate": RATE,
        "breaker": BREAKER,
        **DEFINITIONS,
    },
}


SCHEMAS = {"team": TEAM_FILE, "plan": PLAN_FILE}
