"""The terminal names the files that a run left out."""

TEAM = """\
name: names
workers:
  echo: {function: "names:echo"}
plan:
  - {id: all, worker: echo, objective: Name it, for_each: files}
"""


def test_hidden_files_are_named_after_the_run(cli):
    (cli.folder / "names.py").write_text("def echo(task):\n    return task.item\n")
    (cli.folder / "names.yaml").write_text(TEAM)
    (cli.folder / "in").mkdir()
    for name in ("a.txt", "id_rsa"):
        (cli.folder / "in" / name).write_text("text")
    done = cli("run", "names.yaml", "Go", "--files", "in")
    assert "a.txt" in done.stdout and "id_rsa" not in done.stdout
    assert "Left out: id_rsa" in done.stderr
