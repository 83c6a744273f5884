"""The subcommands that drive a run: `run`, `resume`, `retry`, `rollback`, `fork` and `cancel`."""

import asyncio
import os
from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import Any

from chargehand.cli.driver import Driver, model_settings_of
from chargehand.cli.output import Streams
from chargehand.cli.patch_review import reviewed_run, with_review
from chargehand.cli.signals import StopSignal
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.events import Origin
from chargehand.contracts.results import Result
from chargehand.engines.base import engine_of
from chargehand.runtime.launch import resume_without_team
from chargehand.store.lease import RunBusy
from chargehand.team.builtin import printer_of
from chargehand.team.loader import load_team
from chargehand.team.runs import has_derived_team
from chargehand.team.supervisor import Options, Supervisor


def run(args: Namespace, streams: Streams) -> int:
    if args.web and args.team != "research":
        raise ConfigError("--web is for the `research` team. Give your own workers the tools `web_search` and `fetch`.")
    name = args.team if not args.web else "research-files-web" if args.files else "research-web"
    driver, team = Driver(args, streams, printer_of(name)), load_team(name)
    follows = Options(continues=args.continues, conversation=args.conversation, attach=args.attach)
    return driver.drive(lambda options: team.arun(args.goal, id=args.new_id, plan=args.plan, **(options | follows)))


def resume(args: Namespace, streams: Streams) -> int:
    return _resume(_driver(args, streams), args, args.id)


def retry(args: Namespace, streams: Streams) -> int:
    driver = _driver(args, streams)
    driver.stored.retry(args.id, args.tasks)
    return _act_on(driver, args, args.id, "retry")


def rollback(args: Namespace, streams: Streams) -> int:
    driver = _driver(args, streams)
    applied = driver.stored.is_applied(args.id)
    driver.stored.rollback(args.id)
    if applied:
        streams.print_stderr(f"Took the patch of run {args.id} out again.")
        if driver.stored.finished(args.id):
            return 0
    return _act_on(driver, args, args.id, "rollback")


def fork(args: Namespace, streams: Streams) -> int:
    driver = _driver(args, streams)
    id = driver.stored.fork(args.id, args.task, args.new_id)
    streams.print_stderr(f"Forked {args.id} as {id}.")
    return _act_on(driver, args, id, "fork")


def cancel(args: Namespace, streams: Streams) -> int:
    driver = _driver(args, streams)
    driver.stored.cancel(args.id)
    code = _act_on(driver, args, args.id, "cancellation")
    # A cancelled run exits 1 elsewhere, but here it is what was asked for.
    return 0 if code == 1 and driver.stored.finished(args.id) else code


def find_team(streams: Streams, id: str, origin: Origin, named: str | None) -> Supervisor:
    """Loads the team of a run, and changes to the run's directory, which its workers' relative paths depend on."""
    if named is None and has_derived_team(origin):
        raise ConfigError(f'Run "{id}" has no team of its own. Repeat the `compare` or `eval` that started it.')
    # A file is loaded by its full path, which the run then records. A module is looked for from here.
    team = None if named is None or os.path.isfile(named) else load_team(named)
    name = origin.team if named is None else os.path.abspath(named)
    if name is None:
        raise ConfigError(f'Run "{id}" was started from Python. Name its team with --team module:name.')
    try:
        os.chdir(origin.directory or ".")
    except OSError as error:
        streams.print_stderr(f"warning: The run began in {origin.directory} ({error.strerror}), and goes on here.")
    try:
        return team or load_team(name)
    except ConfigError as error:
        if named is not None:
            raise
        raise ConfigError(f"{error}\nIf the run's team has moved, name it with --team.") from None


def _driver(args: Namespace, streams: Streams) -> Driver:
    """A driver for an existing run, with the printer of the built-in team that started the run, if one did."""
    driver = Driver(args, streams)
    # Reading a run's origin loads the run, so it is read only if the team has the name of a built-in one.
    if any(each.id == args.id and printer_of(each.team) for each in driver.stored.list()):
        driver.printer = printer_of(driver.stored.origin(args.id).team)
    return driver


def _act_on(driver: Driver, args: Namespace, id: str, action: str) -> int:
    """Resumes the run so that it acts on the control message just recorded, unless another process drives it."""
    stored = driver.stored
    try:
        if stored.posted(id) or not stored.live(id):
            return _resume(driver, args, id)
    except RunBusy:
        pass
    except ConfigError as error:
        next_ = stored.command("resume", id)
        raise ConfigError(f"{error}\nThe {action} is recorded, and `{next_}` will act on it.") from None
    driver.streams.print_stderr(f"Run {id} is live in another process, which will act on the {action}.")
    if args.json:
        driver.streams.print_json(stored.show(id).to_dict())
    return 0


def _resume(driver: Driver, args: Namespace, id: str) -> int:
    if reviewed := reviewed_run(driver.stored, id):
        id = reviewed
    if (finished := driver.stored.finished(id)) and not reviewed:
        return driver.print(driver.stored.show(id))
    try:
        launch = (lambda _: asyncio.to_thread(driver.stored.show, id)) if finished else _launcher(driver, args, id)
    except StopSignal as stop:
        driver.print(driver.stored.show(id))
        return stop.code
    return driver.drive(with_review(driver, launch) if reviewed else launch, id)


def _launcher(driver: Driver, args: Namespace, id: str) -> Callable[[Options], Awaitable[Result[Any]]]:
    """How to resume the run. A run on Temporal can resume without its team, but takes up changes to one that loads."""
    origin = driver.stored.origin(id)
    as_recorded = (
        origin.engine and (args.team, args.model, args.files) == (None, None, None) and not model_settings_of(args)
    )
    address = engine_of(args.engine, origin.engine) if as_recorded else None
    if address is None:
        team = find_team(driver.streams, id, origin, args.team)
        return lambda options: team.aresume(id, **options)
    if not driver.stored.live(id) and os.path.isdir(origin.directory or "."):
        try:
            team = find_team(driver.streams, id, origin, None)
            return lambda options: team.aresume(id, **options)
        except ConfigError as error:
            driver.streams.print_stderr(f"The run keeps the team that it recorded. {str(error).splitlines()[0]}")
    return lambda options: resume_without_team(id, address, **options)
