"""Starts the command as a client or as a worker process, and reads what Temporal and the journal hold."""

import json

from chargehand import Runs
from chargehand.contracts.events import CoordinatorAttached
from chargehand.store import Store
from tests.cli.conftest import PATIENCE, Project


class Site(Project):
    def __init__(self, folder, name):
        super().__init__(folder)
        self.name = name

    def spawn(self, *args, **keywords):
        """A process whose `said()` is its stderr so far."""
        path = self.folder / f"said-{len(self.processes)}"
        with path.open("w") as file:
            process = self.start(*args, stderr=file, **keywords)
        process.said = path.read_text
        return process

    def work(self, *args, team="team.yaml", **keywords):
        process = self.spawn("work", team, *args, **keywords)
        self.hear(process, "serves team")
        return process

    def hear(self, process, text):
        self.until(lambda: text in process.said() or process.poll() is not None)
        assert text in process.said()

    def result(self, process, code=0):
        """Of a client that was given --json."""
        out = process.communicate(timeout=PATIENCE)[0]
        assert process.returncode == code, process.said()
        return json.loads(out)

    def reach(self, status, id="a"):
        self.until(lambda: Runs().list() and Runs().show(id).status == status)
        return Runs().show(id)

    def elsewhere(self):
        """The options of a command on a machine that has the store's URL and nothing else."""
        (self.folder / "team.yaml").rename(self.folder / "moved.yaml")
        (self.folder.parent / "elsewhere").mkdir()
        return {"cwd": self.folder.parent / "elsewhere", "env": {"CHARGEHAND_ENGINE": ""}}


def events(id="a"):
    with Store() as store:
        return [record.event for record in store.open(id).records()]


def supervisors(id="a"):
    """Their pids, in order."""
    return [int(event.by.rpartition(":")[2]) for event in events(id) if isinstance(event, CoordinatorAttached)]


async def histories(address, team):
    """Those of a team's workflows, once the server lists one of each kind and none is open."""
    import asyncio

    from temporalio.client import Client

    client = await Client.connect(address)
    async with asyncio.timeout(PATIENCE):
        while True:
            found = [each async for each in client.list_workflows(f"TaskQueue = 'chargehand/{team}'")]
            if len({each.workflow_type for each in found}) == 2 and all(each.close_time for each in found):
                handles = (client.get_workflow_handle(each.id, run_id=each.run_id) for each in found)
                return [await handle.fetch_history() for handle in handles]
            await asyncio.sleep(0.1)
