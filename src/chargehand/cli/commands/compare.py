"""The subcommand `compare`: two runs, or several workers or models on one recorded task."""

import json
from argparse import Namespace
from functools import partial

from chargehand.cli import compared
from chargehand.cli.commands.running import find_team
from chargehand.cli.driving import offering_download, options_of
from chargehand.cli.signals import Stop
from chargehand.cli.stored import Stored
from chargehand.cli.streams import Streams
from chargehand.contracts.errors import ConfigError
from chargehand.store import Store
from chargehand.store.values import encode
from chargehand.team.blocking import block_on
from chargehand.trace import comparing
from chargehand.trace.tracing import trace_of

_FOR_TRIALS = ("workers", "models", "team", "allow_effects", "new_id", "max_tokens", "max_usd", "max_calls", "max_time")


def compare(args: Namespace, streams: Streams) -> int:
    if (args.other is None) == (args.task is None):
        raise ConfigError(
            "Name two runs, as in `compare A B`, or one and its task, as in `compare A --task T --model M`."
        )
    if args.task is not None:
        return _try_out(args, streams)
    if any(getattr(args, name) for name in _FOR_TRIALS):
        raise ConfigError("Two runs are compared as they were recorded. To run something, name one run and a --task.")
    with Store(args.store) as store:
        comparison = comparing.compare(trace_of(store.open(args.id)), trace_of(store.open(args.other)))
    if args.json:
        streams.print_json(json.loads(encode(comparison)))
    else:
        streams.print(*compared.runs(comparison))
    return 0


def _try_out(args: Namespace, streams: Streams) -> int:
    from chargehand.judging.trials import try_out

    stored, budget = Stored(args.store), options_of(args)["budget"]
    models = [options_of(Namespace(**vars(args) | {"model": each}))["model"] for each in args.models]
    team = find_team(streams, args.id, stored.origin(args.id), args.team)
    terms = {"id": args.new_id, "budget": budget, "allow_effects": args.allow_effects, "store": stored.location}
    work = partial(try_out, team, args.id, args.task, args.workers, models, progress=streams.tell, **terms)
    try:
        trials = offering_download(streams, lambda: block_on(work()))
    except Stop as stop:
        streams.tell("Interrupted. The same command goes on from here.")
        return stop.code
    if args.json:
        streams.print_json(json.loads(encode(trials)))
    else:
        streams.print(*compared.trials(trials, stored))
    return 3 if any(each.status == "waiting" for each in trials.trials) else 0
