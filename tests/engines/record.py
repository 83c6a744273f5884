"""Records workflow histories for `test_replay.py`: `python -m tests.engines.record LABEL`.

Keep the older ones, since they stand for the runs that are live during an upgrade.
"""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

from chargehand import Supervisor, worker
from chargehand.engines.local import after_commit
from chargehand.runtime.cluster_worker import serve_cluster_worker
from tests.backends import Temporal
from tests.engines.kit import histories

FOLDER = Path(__file__).parent / "histories"


async def echo(task):
    return task.id


async def record(temporal, store):
    """The first run's supervisor crashes once, so that its activity is delivered again."""
    crashes = [RuntimeError("This crash is part of the recording.")]

    def crash():
        if crashes:
            raise crashes.pop()

    for name, committed in (("redelivered", crash), ("plain", lambda: None)):
        team = Supervisor(name, workers=[worker(echo)])
        token = after_commit.set(committed)
        async with serve_cluster_worker(team, engine=temporal.url, store=store):
            after_commit.reset(token)
            await team.arun("Go", id=name, engine=temporal.url, store=store)
            for history in await histories(temporal.address, name):
                kind = history.events[0].workflow_execution_started_event_attributes.workflow_type.name
                if name == "plain" or kind.endswith("run"):
                    yield f"{kind.removeprefix('chargehand.')}-{name}", history


def anonymous(value):
    if isinstance(value, dict):
        hidden = {"identity": "process", "stackTrace": ""}
        return {key: hidden[key] if key in hidden else anonymous(each) for key, each in value.items()}
    return list(map(anonymous, value)) if isinstance(value, list) else value


async def main(label):
    FOLDER.mkdir(exist_ok=True)
    with Temporal() as temporal, tempfile.TemporaryDirectory() as store:
        async for name, history in record(temporal, store):
            path = FOLDER / f"{label}-{name}.json"
            with path.open("x") as file:
                file.write(json.dumps(anonymous(history.to_json_dict()), indent=1) + "\n")
            print(path.name)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1]))
