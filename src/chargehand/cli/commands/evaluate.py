"""The subcommand `eval`."""

from argparse import Namespace
from typing import Any

from chargehand import judging
from chargehand.cli.driving import offering_download, options_of
from chargehand.cli.evaluated import evaluated
from chargehand.cli.signals import Stop
from chargehand.cli.stored import Stored
from chargehand.cli.streams import Streams
from chargehand.contracts.errors import ConfigError
from chargehand.contracts.limits import Budget, amount, count
from chargehand.team.finding import load_team

EXIT_CODES = {"passed": 0, "regressed": 1, "failed": 1, "waiting": 3}


def evaluate(args: Namespace, streams: Streams) -> int:
    if args.tolerance and args.against is None:
        raise ConfigError("--tolerance is for a comparison with saved results. Name them with --against.")
    options, stored, team = options_of(args), Stored(args.store), load_team(args.team)
    total = Budget(
        tokens=None if args.total_tokens is None else count("--total-tokens", args.total_tokens),
        usd=None if args.total_usd is None else amount("--total-usd", args.total_usd),
    )
    same = (
        *("scorers", "scorer_timeout", "judge_model", "baseline", "baseline_model", "allow_effects"),
        *("min_score", "against", "tolerance", "match_baseline", "save", "plan", "parallel"),
    )
    keywords: dict[str, Any] = {name: getattr(args, name) for name in same} | dict(options)
    keywords |= {"id": args.new_id, "total": total, "store": stored.location, "progress": streams.tell}
    try:
        evaluation = offering_download(streams, lambda: judging.evaluate(team, args.cases, **keywords))
    except Stop as stop:
        streams.tell("Interrupted. The same command goes on from here.")
        return stop.code
    if args.json:
        streams.print_json(evaluation.to_dict())
    else:
        streams.print(*evaluated(evaluation, stored))
    gated = args.min_score is not None or args.against is not None or args.match_baseline
    if not gated and evaluation.status == "passed" and evaluation.team.score < 1:
        streams.tell(f"To exit 1 on a regression, give --min-score X, --against {evaluation.id} or --match-baseline.")
    return EXIT_CODES[evaluation.status]
