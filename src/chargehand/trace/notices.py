"""What a user should know of a team before it runs."""

from chargehand.contracts.policies import Policy, tool_name


def untrusted_notices(policy: Policy) -> list[str]:
    """Names the tools that will come to need approval because of untrusted content."""
    workers = policy.workers
    sources = [tool_name(name) for worker in workers.values() for name, tool in worker.tools.items() if tool.taints]
    sources += [key for key, worker in workers.items() if worker.taints]
    guarded = dict.fromkeys(
        tool_name(name)
        for worker in workers.values()
        for name, tool in worker.tools.items()
        if tool.guarded and not tool.approval and sources
    )
    if not guarded:
        return []
    names = ", ".join(f'"{name}"' for name in guarded)
    which, it = (f"Tool {names} has", "it") if len(guarded) == 1 else (f"Tools {names} have", "one")
    return [
        f'{which} effect "once", so each call will need approval after its task has read untrusted content '
        f'(from {", ".join(list(dict.fromkeys(sources))[:4])}). If {it} changes nothing, give it effect="read". '
        "If any call to it is safe, declare it harmless=True. "
        "If a source returns no text from strangers, declare it trusted=True."
    ]
