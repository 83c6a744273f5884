"""The subcommand `stats`: the metrics of many runs, pooled."""

import time
from argparse import Namespace

import msgspec

from chargehand.cli.measured import measured
from chargehand.cli.stored import Stored
from chargehand.cli.streams import Streams
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.contracts.limits import count, seconds


def stats(args: Namespace, streams: Streams) -> int:
    stored = Stored(args.store)
    metrics = stored.metrics(_chosen(args, stored))
    if args.json:
        streams.print_json(msgspec.to_builtins(metrics))
    elif metrics.runs:
        streams.print(*measured(metrics))
    else:
        streams.tell(f"There are no {'such ' * bool(args.team or args.since)}runs in {stored.name}.")
    return 0


def _chosen(args: Namespace, stored: Stored) -> list[str]:
    oldest = 0.0 if args.since is None else time.time() - seconds("--since", args.since)
    most = None if args.last is None else count("--last", args.last)
    runs, named = stored.list(), set(args.ids)
    for kind, wanted, known in (
        ("run", args.ids, {each.id for each in runs}),
        ("run of team", [args.team] if args.team and runs else [], {each.team for each in runs}),
    ):
        if missing := next((each for each in wanted if each not in known), None):
            raise ConfigError(f'There is no {kind} "{missing}" in {stored.name}. {suggest(missing, known)}')
    chosen = (each for each in runs if each.created >= oldest and args.team in (None, each.team))
    return [each.id for each in chosen if not named or each.id in named][:most]
