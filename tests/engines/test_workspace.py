"""A run with a workspace goes from one machine to another through the store."""

import shutil

from tests.servers import ChatServer, Reply
from tests.workspace.test_workspaces import git, pytestmark, repo  # noqa: F401

TEAM = """
name: {name}
supervise: false
workers:
  coder:
    description: Codes.
    model: openai:stand-in
    tools: [{{workspace: {{root: repo, check: grep -x second a.txt}}}}]
plan: [{{id: a, worker: coder, objective: Add two lines}}]
"""


def test_a_second_worker_with_another_folder_goes_on_from_the_store(site, repo, tmp_path, monkeypatch):  # noqa: F811
    def respond(body):
        results = [each["content"] for each in body["messages"] if each["role"] == "tool"]
        if len(results) == 1:
            site.until((site.folder / "open").exists)
        commands = ["echo first >> a.txt", "echo second >> a.txt; cat new.txt"][len(results) :]
        return Reply(tool_calls=[("shell", {"command": commands[0]})]) if commands else results[-1]

    def machine(name):
        (folder := tmp_path / name).mkdir()
        git(folder, "clone", "-q", repo)
        (folder / "team.yaml").write_text(TEAM.format(name=site.name))
        return {"cwd": folder, "env": {"CHARGEHAND_CACHE": str(folder / "cache")}}

    here, there = machine("here"), machine("there")
    (here["cwd"] / "repo" / "new.txt").write_text("uncommitted\n")
    with ChatServer(respond) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        first = site.work(**here)
        client = site.spawn("run", "team.yaml", "Go", "--id", "a", "--json", **here)
        site.until(lambda: len(server.requests) == 2 or client.poll() is not None)
        first.terminate()
        site.hear(first, "Draining")
        site.touch("open")
        first.wait()
        shutil.rmtree(here["cwd"] / "repo")
        site.work(**there)
        result = site.result(client)

    assert result["patch"].endswith(" line 11\n+first\n+second\n")
    assert ("uncommitted" in result["output"]["a"], len(server.requests)) == (True, 3)
    site("apply", "a", "--repo", "repo", **there)
    assert git(there["cwd"] / "repo", "status", "--porcelain") == " M a.txt\n"
