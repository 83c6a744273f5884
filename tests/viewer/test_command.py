"""`view` and `show --html`, as they are typed."""

import json
import re
import shlex
import signal
import subprocess
import sys

from chargehand import load_team
from chargehand.viewer import report
from tests import warm
from tests.cli.conftest import cli, terminal  # noqa: F401
from tests.viewer.kit import PATIENCE, Viewer, research, wide

COMMAND = [sys.executable, "-P", "-m", "chargehand"]
TEAM = "name: office\nworkers:\n  chief: {description: Signs., person: true}\n"


def run(*words, **options):
    return subprocess.run([*warm.command(), *words], capture_output=True, text=True, timeout=PATIENCE, **options)


def inlined(page):
    return json.loads(re.search(r'<script id="report" type="application/json">(.*?)</script>', page)[1])


def test_view_prints_its_link_and_gives_a_command_that_works_in_any_directory(tmp_path, monkeypatch):
    (tmp_path / "team.yaml").write_text(TEAM)
    monkeypatch.chdir(tmp_path)
    assert load_team("team.yaml").run("Sign it", id="my run", store="kept").status == "waiting"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*COMMAND, "view", "--store", "kept"], **pipes) as process:
        try:
            viewer = Viewer(process.stdout.readline().strip())
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/#/\?token=[0-9a-f]+", viewer.link)
            said = viewer.act(run="my run", kind="answer", request="r1", text="Signed")
            taken = run("view", "--port", str(viewer.port))
        finally:
            process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=PATIENCE)[0] and process.returncode == 130
    assert taken.returncode == 2 and f"Can't listen on port {viewer.port}" in taken.stderr
    resumed = run(*shlex.split(said["command"])[1:], cwd="/")
    assert resumed.returncode == 0 and "Signed" in resumed.stdout


def test_show_writes_a_report_or_prints_it(tmp_path):
    research(tmp_path / "docs", "r", said="Malm\xf6")
    assert run("show", "r", "--html", str(tmp_path / "r.html")).stdout == ""
    page = (tmp_path / "r.html").read_text("utf-8")
    assert inlined(page)["left_out"] == [] and str(tmp_path) not in page
    assert inlined(run("show", "r", "--html", "-").stdout)["data"] == inlined(page)["data"]
    assert inlined(run("show", "r", "--html").stdout)["data"] == inlined(page)["data"]
    refused = run("show", "r", "--html", str(tmp_path / "absent" / "r.html"))
    assert refused.returncode == 2 and "Can't write the report" in refused.stderr


def test_on_a_terminal_a_report_is_named_after_its_run_and_replaces_only_a_report(cli, terminal):  # noqa: F811
    wide("../my run", 1)
    path = cli.folder / "my-run.html"
    for _ in ("made", "replaced"):
        shown = terminal("show", "../my run", "--html", stdout_too=True)
        shown.finish(0)
        assert shown.text.strip() == "Wrote my-run.html." and inlined(path.read_text("utf-8"))["run"] == "../my run"
    path.write_text("<p>Mine</p>")
    terminal("show", "../my run", "--html", stdout_too=True).finish(2)
    assert path.read_text() == "<p>Mine</p>"


def test_a_report_that_is_too_large_keeps_what_failed_and_counts_the_rest(monkeypatch):
    wide("r", 100, failing=[77])
    monkeypatch.setattr(report, "SIZE_LIMITS", report.SIZE_LIMITS | {"rows": 6000, "details": 12_000})
    page, left_out = report.report_of(None, "r")
    data = inlined(page)["data"]
    rows = {row["id"]: row for row in data["run"]["rows"]}
    missing = 103 - len(rows)
    assert missing > 50 and rows["each"]["absent"] == {"succeeded": missing}
    assert rows["each[77]"]["status"] == "failed" and "77 is unlucky" in data["task each[77]"]["failure"]["message"]
    assert inlined(page)["left_out"] == left_out and f"leaves out {missing} tasks" in left_out[0]
