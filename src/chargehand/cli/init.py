"""The subcommands that start a new team: `init` and `schema`."""

import json
import os
import shlex
from argparse import Namespace
from pathlib import Path

from chargehand.cli import starters
from chargehand.cli.flags import DEFAULT_STARTER, STARTERS
from chargehand.cli.output import Streams
from chargehand.contracts.errors import ConfigError, suggest
from chargehand.team.json_schema import SCHEMAS

_SUFFIXES = (".yaml", ".py", ".md", ".html", ".json")


def init(args: Namespace, streams: Streams) -> int:
    name, folder = _chosen(args.name, args.folder)
    contents = _contents(name)
    if taken := [str(folder / path) for path in contents if os.path.lexists(folder / path)]:
        raise ConfigError(f"Nothing was written, so as to keep {', '.join(taken)}. Name another folder.")
    try:
        for path, text in contents.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with (folder / path).open("x", encoding="utf-8") as file:
                file.write(text)
            streams.print(str(folder / path))
    except OSError as error:
        raise ConfigError(f"Can't write to {folder}: {error.strerror}.") from None
    if "server.py" in contents:
        streams.print_stderr(f"First, in another terminal: {shlex.join(['python', str(folder / 'server.py')])}")
    plan = ["--plan", str(folder / "plan.yaml")] if "plan.yaml" in contents else []
    streams.print_stderr(
        f"Next: {shlex.join(['chargehand', 'run', str(folder / 'team.yaml'), *STARTERS[name], *plan])}"
    )
    return 0


def schema(args: Namespace, streams: Streams) -> int:
    streams.print_json(SCHEMAS[args.kind])
    return 0


def _chosen(name: str | None, folder: str | None) -> tuple[str, Path]:
    if name is None:
        return DEFAULT_STARTER, Path()
    if name.lower() in STARTERS:
        return name.lower(), Path(folder or name)
    if folder is not None:
        raise ConfigError(f'There is no example "{name}". {suggest(name, STARTERS)}')
    return DEFAULT_STARTER, Path(name)


def _contents(name: str) -> dict[str, str]:
    """The files of a starter by path, with the JSON Schemas that their first lines point an editor to."""
    source = Path(starters.__file__).with_name(name)
    paths = (path for path in sorted(source.rglob("*")) if path.suffix in _SUFFIXES)
    contents = {str(path.relative_to(source)): path.read_text("utf-8") for path in paths}
    for kind, whole in SCHEMAS.items():
        if f"{kind}.yaml" in contents:
            contents[f"{kind}.yaml"] = f"# yaml-language-server: $schema={kind}.schema.json\n{contents[f'{kind}.yaml']}"
            contents[f"{kind}.schema.json"] = json.dumps(whole, indent=1) + "\n"
    return contents
