"""The schema of a team file."""

from typing import get_args

from chargehand.contracts.guardrails import Point
from chargehand.contracts.policies import Context, OnFailure, OnUntrusted, Strategy
from chargehand.contracts.tooling import Effect
from chargehand.steps.crew import CiteBy, Evidence
from chargehand.team.schemas import parts as p
from chargehand.team.schemas import plans, tools

_RATE, _BREAKER, _MODEL = p.defined("rate"), p.defined("breaker"), p.defined("model")
_PRICE = p.mapping(dict.fromkeys(("input", "output"), (p.NUMBER, "US dollars for a million tokens.")))
_LIMITS: p.Keys = {"concurrency": (p.COUNT, "Calls in flight."), "rate": (_RATE, "Limits its calls.")}

MODEL: p.Keys = {
    "name": (p.TEXT, "provider:model, or local."),
    "price": (_PRICE, "In place of the known price."),
    "context_tokens": (p.COUNT, "The size of its context."),
    "max_output_tokens": (p.COUNT, "For one reply."),
    "timeout": (p.DURATION, "For one call."),
    "breaker": (_BREAKER, "Stops calling it after repeated failures."),
    **_LIMITS,
}
_RULE: p.Keys = {
    "to": (p.TEXTS, "Workers or capabilities."),
    "objective": (p.TEXT, "A regular expression to find in the objective or goal."),
    "inputs": (p.MAPPING, "The values that inputs must have."),
    "item": (p.ANYTHING, "The same for the item of a for_each."),
    "scope": (p.TEXTS, "Paths that the task's scope must be within."),
}
_CLASSIFIER: p.Keys = {
    "model": (p.TEXT, "An embedding model: a repository or a folder."),
    "similarity": (p.NUMBER, "The least that counts as a match."),
    "margin": (p.NUMBER, "How far the best worker must be ahead."),
}
_RECORD: p.Keys = {
    "by": ({"enum": ["success", "cost", "latency"]}, "What to go by."),
    "min_attempts": (p.ZERO_OR_MORE, "A worker with fewer is tied with the best."),
    "tolerance": (p.NUMBER, "Workers within this share of the best are tied."),
}
ROUTERS: p.Keys = {
    "rule": (p.either(p.TEXTS, p.mapping(_RULE, "to")), "Goes by conditions on the packet."),
    "classifier": (p.either(p.TEXT, p.mapping(_CLASSIFIER)), "Goes by the meaning of the text."),
    "affinity": (p.either(p.TEXT, p.mapping({"key": (p.TEXT, "inputs.NAME or item.FIELD.")})), "Goes by one value."),
    "track_record": (p.either(p.TEXT, p.mapping(_RECORD)), "Goes by earlier runs."),
    "least_loaded": ({"type": ["null", "object"]}, "Goes by the tasks in hand."),
}
_ROUTER = p.either({"enum": ["classifier", "track_record", "least_loaded"]}, p.CODE, p.mapping(ROUTERS))
_GUARDRAILS = p.mapping(
    {point: (p.several(p.CODE), f"Functions that check each {point}.") for point in get_args(Point)}
)

_SHARED: p.Keys = {
    "name": (p.TEXT, "By default its key or, for the file's team, the file's stem."),
    "description": (p.TEXT, "What a planner chooses it by."),
    "instructions": (p.TEXT, "Added to its prompts."),
    "rules": (p.TEXTS, "Standing rules, shown with each task."),
    "model": (_MODEL, "provider:model, or local."),
    "fallback_models": (p.several(_MODEL), "Tried in order when the model fails."),
    "tiers": (p.several(_MODEL), "Models from cheap to dear, each tried after a failed check."),
    "cache": (p.FLAG, "Keeps its model's replies for later runs."),
    "output": (p.ANYTHING, "Its result's shape: shorthand, JSON Schema, or module:Class."),
    "verifier": (p.either(p.FLAG, _MODEL), "A model that judges outputs."),
    "guardrails": (_GUARDRAILS, "Functions that check what passes."),
    "on_untrusted": (p.choice(OnUntrusted), "Whether `once` tools need approval after untrusted content."),
    "capabilities": (p.TEXTS, "What a packet may ask for in place of its name."),
    "examples": (p.TEXTS, "Work that suits it, for routing."),
    "concurrency": (p.COUNT, "Tasks in flight."),
    "timeout": (p.DURATION, "For one attempt."),
    "attempts": (p.COUNT, "In all, the first included."),
    "budget": (p.BUDGET, "Caps for each of its tasks or, for the file's team, for the run."),
    "pool": (p.TEXT, "On many machines, the processes that make its calls."),
}
WORKER: p.Keys = {
    **_SHARED,
    "tools": (p.several(p.defined("tool")), "What its model may call."),
    "evidence": (p.either(p.choice(Evidence), {"const": False}), "Whether it must quote what its tools returned."),
    "cite_by": (p.choice(CiteBy), "Whether it copies its quotes or names sentences."),
    "context": (p.choice(Context), "How much of the run it sees."),
    "search_first": (p.FLAG, "Code searches its files for the objective before its first turn."),
    "read_first": (p.FLAG, "Fills its output from the one file that is its item."),
    "ask": (p.FLAG, "It may put a question to a person."),
    "max_turns": (p.COUNT, "Model calls in one attempt."),
    "function": (p.CODE, "module:name, found beside this file."),
    "agent": (p.CODE, "module:name of a Pydantic AI agent, an OpenAI Agents SDK agent or a LangGraph graph."),
    "command": (p.either(p.TEXT, {"type": "array"}), "A program that reads the task and prints the output."),
    "env": (p.MAPPING, "Variables for its command. ${NAME} is read from the environment."),
    "a2a": (p.TEXT, "The URL of a remote A2A agent."),
    "headers": (p.by_name(p.TEXT), "Sent to its remote agent. ${NAME} is read from the environment."),
    "agent_file": (p.TEXT, "A Claude sub-agent's Markdown file."),
    "person": (p.FLAG, "Its tasks wait for a person's answer."),
    "effect": (p.choice(Effect), "A `once` function is not retried without a person's word."),
    "trusted": (p.FLAG, "Its result is free of strangers' text."),
    "heartbeat": (p.DURATION, "The attempt is stopped after this long with no sign of life."),
    "thread": (p.FLAG, "Runs its code in a thread, which can't be killed."),
    "setup": (p.CODE, "Runs once for each instance."),
    "warm": (p.ZERO_OR_MORE, "Instances to keep ready."),
    "idle": (p.DURATION, "Until a spare instance is stopped."),
    "batch": (p.COUNT, "Its function takes a list of up to this many tasks."),
    "backoff": (p.DURATION, "The longest wait before the first retry."),
    "fallback": (p.TEXTS, "Teammates that take over a failed task, in order."),
    "undo": (p.CODE, "Reverses a task on rollback."),
    "breaker": (_BREAKER, "Stops giving it tasks after repeated failures."),
    "rate": (_RATE, "Limits how often its attempts start."),
    "on": (p.TEXTS, "Events that give it a task, such as task.succeeded."),
    "peers": (p.TEXTS, "Teammates that it may ask for help."),
}
TEAM: p.Keys = {
    **_SHARED,
    "workers": (p.by_name(p.defined("member")), "Workers and nested teams, by name."),
    "planning": (p.TEXT, "Added to the prompts that plan and review."),
    "plan": (p.either(p.TEXT, plans.PLAN), "A written plan, or its path."),
    "supervise": (p.FLAG, "With false, nothing reviews the written plan or writes an answer."),
    "approve_plan": (p.FLAG, "Waits for a person before it runs a plan."),
    "routers": (p.several(_ROUTER), "Choose the worker for a capability, or for a whole goal."),
    "memory": (p.FLAG, "Remembers what its runs found."),
    "cite": (p.FLAG, "Gives each statement of the answer a citation or a mark."),
    "vote": (p.either(p.FLAG, p.TEXT), "Gives its task to every worker, and takes the majority."),
    "strategy": (p.choice(Strategy), "What restarts with a task that is tried again."),
    "intensity": (_RATE, "The team stops when its restarts exceed this rate."),
    "on_failure": (p.choice(OnFailure), "What to do about tasks that are still failed at the end."),
    "providers": (p.by_name(p.mapping(_LIMITS)), "Limits on each provider's calls."),
    "adaptive": (p.FLAG, "Slows down after 429s and rising latency."),
    "warm_up": (p.FLAG, "In a wide fan-out, one call goes first to fill the provider's cache."),
    "max_packets": (p.COUNT, "In one plan or review from a model."),
    "max_replans": (p.ZERO_OR_MORE, "Reviews."),
    "max_hops": (p.ZERO_OR_MORE, "Times that one piece of work is passed on."),
    "max_requests": (p.COUNT, "Requests for a peer's help from one task."),
    "max_depth": (p.COUNT, "Levels of teams."),
    "max_tasks": (p.COUNT, "Tasks in the run."),
    "max_queued": (p.COUNT, "Items of a fan-out that wait as tasks."),
}
_NESTED = p.mapping({**TEAM, "team": (p.TEXT, "A team file, module:name or a built-in team, to nest here.")})

TEAM_FILE = {
    "$schema": p.DRAFT,
    "title": "A chargehand team",
    **p.mapping(TEAM, "workers"),
    "patternProperties": p.PASSED_OVER,
    "definitions": {
        "member": p.either(p.mapping(WORKER), _NESTED | p.either({"required": ["workers"]}, {"required": ["team"]})),
        "model": p.either(p.TEXT, p.mapping(MODEL, "name")),
        "tool": tools.ENTRY,
        "rate": p.RATE,
        "breaker": p.BREAKER,
        **plans.DEFINITIONS,
    },
}
