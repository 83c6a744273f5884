"""The function workers of the `review` team, which a team file of your own can also use."""

from pathlib import Path
from typing import Any

import msgspec

from chargehand.contracts.errors import Cannot, ConfigError
from chargehand.team.builtin.review.change import read_change
from chargehand.team.builtin.review.findings import rank
from chargehand.team.builtin.review.markdown import markdown
from chargehand.team.builtin.review.merge import merge
from chargehand.team.builtin.review.pieces import split_diff
from chargehand.team.builtin.review.sarif import sarif
from chargehand.team.builtin.review.settings import read_settings
from chargehand.tools.task import Task
from chargehand.workspace.paging import some_of


def diff(task: Task) -> Any:
    """Takes the diff, and cuts it into pieces for the reviewers."""
    try:
        settings = read_settings(task.inputs)
        return msgspec.to_builtins(split_diff(read_change(task.folder or Path.cwd(), settings), settings.piece_size))
    except ConfigError as error:
        raise Cannot(str(error)) from None


def report(task: Task) -> Any:
    """Checks and merges the reviewers' findings, and writes them as Markdown or SARIF."""
    merged = merge(task.results)
    write = sarif if read_settings(task.inputs).format == "sarif" else markdown
    return {**msgspec.to_builtins(merged), "complete": merged.complete, "text": write(merged)}


def verdict(task: Task) -> str:
    """Fails if code went unread, or if a finding is as severe as `fail_on`."""
    merged, fail_on = merge(task.results), read_settings(task.inputs).fail_on
    unread = some_of([f"{gap.file} ({gap.reason})" for gap in merged.not_reviewed if gap.failed])
    causes = [] if merged.complete else [f"The review is incomplete. Not read: {unread}."]
    if unsent := task.results["diff"].get("unread"):
        causes.append(f"Check {'it' if len(unsent) == 1 else 'them'} by hand, and review the rest with --scope.")
    if fail_on and (count := sum(rank(each.severity) >= rank(fail_on) for each in merged.findings)):
        causes.append(f"{count:,} {'finding is' if count == 1 else 'findings are'} at or above {fail_on} severity.")
    if causes:
        raise Cannot(" ".join(causes))
    return "passed"
