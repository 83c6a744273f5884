"""Drives a run for the command: shows its progress, handles a signal, and prints the result."""

import asyncio
import json
import os
from argparse import Namespace
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from chargehand.cli.live.lines import LineView
from chargehand.cli.live.progress import RunProgress
from chargehand.cli.live.prompt import Prompt
from chargehand.cli.live.screen import Screen
from chargehand.cli.output import Streams
from chargehand.cli.report import report, summary
from chargehand.cli.signals import StopSignal
from chargehand.contracts.errors import ChargehandError, ConfigError, StoreError
from chargehand.contracts.limits import Budget, amount, count, seconds
from chargehand.contracts.results import Result
from chargehand.models.settings import checked_effort
from chargehand.process.loop import block_on
from chargehand.spec.imports import is_reference, look_up
from chargehand.spec.model_resolver import NoModel
from chargehand.store.blobs import encode
from chargehand.team.builtin.printing import Printer, Printout
from chargehand.team.runs import StoredRun
from chargehand.team.supervisor import Options

T = TypeVar("T")

EXIT_CODES = {"succeeded": 0, "waiting": 3, "running": 3}
MAX_LISTED = 20
MAX_RELOADED_TASKS = 3000
"""Reading back more tasks than this would keep a person waiting after Ctrl-C."""


class Driver:
    """Runs or resumes one run in the foreground, with the options that its flags give."""

    def __init__(self, args: Namespace, streams: Streams, printer: Printer | None = None) -> None:
        self.streams = streams
        self.printer = printer
        """A built-in team's own way to print its result."""
        self.stored = StoredRun(args.store)
        self._options = options_of(args) | Options(cache=args.cache, engine=args.engine, otel=args.otel)
        self._options["user"] = getattr(args, "user", None)
        self._json: bool = args.json
        self._wait: bool = args.wait

    def drive(self, launch: Callable[[Options], Awaitable[Result[Any]]], id: str | None = None) -> int:
        """Calls `launch` under the live view, prints the result and returns the exit code.

        `id` names the run if it already exists.
        """
        progress = RunProgress()
        try:
            result = with_download_prompt(self.streams, lambda: self._watch(launch, progress))
        except StopSignal as stop:
            if not (id := progress.run or id):
                raise
            with suppress(StoreError):
                if self.stored.posted(id):
                    self.streams.print_stderr(f"Run {id} goes on.", f"Follow it: {self.stored.command('resume', id)}")
                    if self._json:
                        self.streams.print_json(self.stored.show(id).to_dict())
                    return stop.code
                if self._json or len(progress.nodes) <= MAX_RELOADED_TASKS:
                    self.print(self.stored.abandoned(id))
                    return stop.code
            self.streams.print_stderr(f"Run {id} is waiting.", f"Next: {self.stored.command('resume', id)}")
            return stop.code
        except ChargehandError as error:
            if not progress.run:
                raise
            self.streams.print_stderr(f"error: {error}", f"Next: {self.stored.command('resume', progress.run)}")
            return 1
        return self.print(result or self.stored.abandoned(progress.run))

    def print(self, result: Result[Any]) -> int:
        """Prints the output on stdout and the report on stderr, and returns the exit code."""
        if self.printer is not None:
            return self._print_as(self.printer(result), result)
        if self._json:
            self.streams.print_json(result.to_dict())
        elif isinstance(result.output, str):
            self.streams.print_exactly(result.output)
        elif result.status == "succeeded" or result.output not in (None, {}):
            self.streams.print_json(json.loads(encode(result.output)))
        self.streams.print_stderr(*report(result, self.stored, MAX_LISTED))
        return EXIT_CODES.get(result.status, 1)

    def _print_as(self, printout: Printout, result: Result[Any]) -> int:
        if self._json:
            self.streams.print_json({**result.to_dict(), **printout.json})
        elif printout.text:
            self.streams.print_exactly(printout.text, "utf-8")
        if printout.before_summary is None:
            self.streams.print_stderr(*printout.before_report, *report(result, self.stored, MAX_LISTED))
        else:
            self.streams.print_stderr(*printout.before_summary, summary(result), *printout.after_summary)
        return EXIT_CODES.get(result.status, 1) or int(printout.incomplete)

    def _watch(self, launch: Callable[[Options], Awaitable[Result[Any]]], progress: RunProgress) -> Result[Any] | None:
        """Returns None if a person postponed every request that the run waits for."""
        can_ask = self.streams.interactive and _can_draw(self.streams)
        prompt = Prompt(self.stored, progress) if can_ask else None

        async def until_postponed(options: Options) -> Result[Any] | None:
            loop, task = asyncio.get_running_loop(), asyncio.ensure_future(launch(options))
            if prompt is not None and not self._wait:
                prompt.give_up = lambda: loop.call_soon_threadsafe(task.cancel)
            try:
                return await task
            except asyncio.CancelledError:
                return None
            finally:
                if prompt is not None:
                    prompt.give_up = None

        with view_of(self.streams, progress, prompt) as view:
            more = Options(store=self.stored.location, wait=self._wait or can_ask, watch=view.watch)
            return block_on(until_postponed(self._options | more))


def options_of(args: Namespace) -> Options:
    """The budget, model and folder that the flags give. Paths are made absolute, since resuming changes directory."""
    budget = Budget(
        tokens=None if args.max_tokens is None else count("--max-tokens", args.max_tokens),
        usd=None if args.max_usd is None else amount("--max-usd", args.max_usd),
        calls=None if args.max_calls is None else count("--max-calls", args.max_calls),
        seconds=None if args.max_time is None else seconds("--max-time", args.max_time),
    )
    provider, _, source = (args.model or "").partition(":")
    model = f"local:{os.path.abspath(source)}" if provider == "local" and os.path.exists(source) else args.model
    files = None if args.files is None else os.path.abspath(os.path.expanduser(args.files))
    return Options(budget=budget, model=model, files=files) | model_settings_of(args)


def model_settings_of(args: Namespace) -> Options:
    """The options for --reasoning and --max-output-tokens, where they are given."""
    options = Options()
    if (effort := getattr(args, "reasoning", None)) is not None:
        options["reasoning"] = checked_effort("--reasoning", effort)
    if (tokens := getattr(args, "max_output_tokens", None)) is not None:
        options["max_output_tokens"] = count("--max-output-tokens", tokens)
    return options


def deps_of(args: Namespace) -> Any:
    """The object that --deps names, or None without the flag."""
    if args.deps is None:
        return None
    if not is_reference(args.deps):
        raise ConfigError("--deps must be module:name, naming the object that tools and workers get as `deps`.")
    return look_up(args.deps, Path.cwd())


def view_of(streams: Streams, progress: RunProgress, prompt: Prompt | None = None) -> Screen | LineView:
    """The live tree for a terminal, and plain lines for anything else."""
    return Screen(streams, progress, prompt) if _can_draw(streams) else LineView(streams, progress)


def with_download_prompt(streams: Streams, work: Callable[[], T]) -> T:
    """Calls `work`. If that fails for lack of a model, offers a person the local model and calls `work` again."""
    try:
        return work()
    except NoModel:
        if not streams.interactive or not _wants_download(streams):
            raise
    # Sets the default model. Passing --model would also put a supervisor over a written plan.
    os.environ["CHARGEHAND_MODEL"] = "local"
    return work()


def _can_draw(streams: Streams) -> bool:
    return streams.err.terminal and os.environ.get("TERM") != "dumb"


def _wants_download(streams: Streams) -> bool:
    from chargehand.models.local import DEFAULT_REPO, DOWNLOAD_GB

    streams.print_stderr(
        f"No model is named. {DEFAULT_REPO} runs on this machine with no key.",
        f"Download it now ({DOWNLOAD_GB:g} GB)? [y/N] ",
        end="",
    )
    return os.read(0, 1024).strip().lower() in (b"y", b"yes")
