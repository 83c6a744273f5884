"""The teams that come with chargehand. Each is loaded only when it is asked for."""

from importlib import import_module

from chargehand.team.supervisor import Supervisor


def built_in(name: str) -> Supervisor:
    team: Supervisor = getattr(import_module(f"{__name__}.{name}"), name)()
    return team
