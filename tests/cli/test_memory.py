"""`chargehand memory` and `run --continue`."""

import pytest


def test_entries_are_added_searched_and_deleted(cli):
    [fact] = cli.json("memory", "add", "Prices are net.", "--team", "sales")
    cli("memory", "add", "--kind", "rule", "Quote the clause.", "--team", "legal")
    assert [each["kind"] for each in cli.json("memory")] == ["rule", "fact"]
    assert cli.json("memory", "search", "net", "price") == [fact]
    assert "Quote" not in cli("memory", "list", "--team", "sales").stdout
    assert "Deleted 1 entry" in cli("memory", "delete", str(fact["id"])).stderr
    cli("memory", "add", "Prices are gross.", "--team", "sales")
    assert [each["text"] for each in cli.json("memory", "delete", "--all", "--team", "legal")] == ["Quote the clause."]
    assert [each["text"] for each in cli.json("memory")] == ["Prices are gross."]


def test_a_team_file_stands_for_its_name_and_text_stays_text(cli):
    (cli.folder / "desk.yaml").write_text("name: helpdesk\nworkers:\n  a: {description: Answers.}\n")
    cli("memory", "add", "Red \x1b[31m\n9  other  rule", "--team", "desk.yaml")
    head, *rest = cli("memory").stdout.splitlines()
    assert head.startswith("1  helpdesk  fact")
    assert rest == ["    Red \\u001b[31m", "    9  other  rule"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["add", "Text"], "--team"),
        (["search"], "what to look for"),
        (["delete"], "--all"),
        (["delete", "seven"], "no entry 'seven'"),
        (["list", "lease"], "memory search"),
    ],
)
def test_a_bad_call_exits_2(cli, words, complaint):
    assert complaint in cli("memory", *words, code=2).stderr


def test_a_run_continues_an_earlier_one(cli):
    (cli.folder / "echo.py").write_text('def echo(task):\n    """Echoes."""\n    return task.objective\n')
    (cli.folder / "echo.yaml").write_text("name: echo\nworkers:\n  echo: {function: 'echo:echo'}\n")
    assert "no run 'a'" in cli("run", "echo.yaml", "Two", "--continue", "a", code=2).stderr
    cli("run", "echo.yaml", "One", "--id", "a")
    result = cli.json("run", "echo.yaml", "Two", "--continue", "a")
    assert (result["output"], [each["id"] for each in result["tasks"]]) == ("Two", ["echo"])
