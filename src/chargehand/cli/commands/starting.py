"""The subcommands that give a new team its start: `init` and `schema`."""

import os
import shlex
from argparse import Namespace
from importlib.resources import files
from pathlib import Path

from chargehand.cli.streams import Streams
from chargehand.contracts.errors import ConfigError

STARTER = ("team.yaml", "plan.yaml", "jobs.py")


def init(args: Namespace, streams: Streams) -> int:
    folder = Path(args.folder)
    if taken := [str(folder / name) for name in STARTER if os.path.lexists(folder / name)]:
        raise ConfigError(f"Nothing was written, so as to keep {', '.join(taken)}. Name another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in STARTER:
            with (folder / name).open("xb") as file:
                file.write((files("chargehand.cli.starter") / name).read_bytes())
            streams.print(str(folder / name))
    except OSError as error:
        raise ConfigError(f"Can't write to {folder}: {error.strerror}.") from None
    run = ["chargehand", "run", str(folder / "team.yaml"), "Count the words", "--plan", str(folder / "plan.yaml")]
    streams.tell(f"Next: {shlex.join(run)}")
    return 0
