"""The subcommands `chat`, which holds a conversation in the terminal, and `conversations`."""

import secrets
import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import msgspec

from chargehand.cli.driver import MAX_LISTED, Driver
from chargehand.cli.live.progress import RunProgress
from chargehand.cli.output import Streams
from chargehand.cli.report import report, summary
from chargehand.cli.signals import StopSignal
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.results import Result
from chargehand.memory.conversation import checked_conversation
from chargehand.team.conversations import Conversations
from chargehand.team.loader import load_team
from chargehand.team.supervisor import Options, Supervisor
from chargehand.text.format import pluralize
from chargehand.text.terminal import hanging_indent

_SIGNALLED = 128


class _ChatDriver(Driver):
    """Leaves out the tree and the summary of each run that went well, so that the screen reads as a conversation."""

    def _watch(self, launch: Callable[[Options], Awaitable[Result[Any]]], progress: RunProgress) -> Result[Any] | None:
        progress.transient = True
        return super()._watch(launch, progress)

    def print(self, result: Result[Any]) -> int:
        if self._json or result.status != "succeeded" or not isinstance(result.output, str):
            return super().print(result)
        self.streams.print_exactly(result.output)
        self.streams.print_stderr(
            *(line for line in report(result, self.stored, MAX_LISTED) if line != summary(result))
        )
        return 0


def chat(args: Namespace, streams: Streams) -> int:
    """Takes each line of stdin as a turn. The exit code is the worst of the turns'."""
    driver, team = _ChatDriver(args, streams), load_team(args.team)
    id = f"{time.strftime('%m%d')}-{secrets.token_hex(3)}" if args.conversation is None else args.conversation
    checked_conversation(id)
    if streams.interactive:
        streams.print_stderr(f"Conversation {id} with {team.name}. /attach FILE adds a file, and /exit or Ctrl-D ends.")
    files: list[str] = list(args.attach or ())
    codes: list[int] = []
    try:
        for line in _lines(streams):
            if line.partition(" ")[0] == "/attach":
                files += filter(None, [line.removeprefix("/attach").strip().strip("'\"")])
                streams.print_stderr(f"The next message has {pluralize(len(files), 'file')}.")
                continue
            try:
                codes.append(_take_turn(driver, team, line, Options(conversation=id, attach=files)))
            except ConfigError as error:
                if not (files and streams.interactive):  # A mistyped path needn't end the conversation.
                    raise
                streams.print_stderr(f"error: {error}", "The message was not sent.")
            files = []
            if codes and codes[-1] > _SIGNALLED:
                break
    except StopSignal as stop:
        codes.append(stop.code)
    if codes:
        user = [] if args.user is None else ["--user", args.user]
        streams.print_stderr(f"To go on: {driver.stored.command('chat', args.team, '--conversation', id, *user)}")
    return max(codes, default=0)


def conversations(args: Namespace, streams: Streams) -> int:
    stored = Conversations(args.store)
    if (args.id is None) != (args.action == "list"):
        raise ConfigError("Use `conversations`, `conversations show ID` or `conversations delete ID`, with any --user.")
    found: object
    if args.action == "delete":
        found = runs = stored.delete(args.id, user=args.user)
        lines = []
        streams.print_stderr(f"Deleted the conversation {shlex.quote(args.id)} and {pluralize(len(runs), 'run')}.")
    elif args.action == "show":
        found = turns = stored.turns(args.id, user=args.user)
        lines = [
            f"{each.number}  {_time(each.at)}  run {each.run}  {each.status}\n"
            f"  > {hanging_indent(each.goal)}\n    {hanging_indent(each.answer)}"
            for each in turns
        ]
    else:
        found = listed = stored.list(args.user)
        lines = [
            f"{each.id}  {each.team}  {pluralize(each.turns, 'turn')}  {_time(each.updated)}"
            + (f"  user {each.user}" if each.user else "")
            for each in listed
        ]
        if not listed:
            streams.print_stderr("There are no conversations.")
    if args.json:
        streams.print_json(msgspec.to_builtins(found))
    else:
        streams.print(*lines)
    return 0


def _take_turn(driver: Driver, team: Supervisor, goal: str, turn: Options) -> int:
    return driver.drive(lambda options: team.arun(goal, **(options | turn)))


def _lines(streams: Streams) -> Iterator[str]:
    while sys.stdin is not None:
        if streams.interactive:
            streams.print_stderr("\n> ", end="")
        data = sys.stdin.buffer.readline()
        if not data and streams.interactive:
            streams.print_stderr("")
        try:
            line = data.decode("utf-8-sig").strip()
        except UnicodeDecodeError:
            raise ConfigError("A line of the input is not UTF-8 text. Convert it, and send the rest again.") from None
        if not data or line in ("/exit", "/quit"):
            return
        if line:
            yield line


def _time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))
