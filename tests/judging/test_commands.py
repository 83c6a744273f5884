"""The two commands in real processes, on the project of the command's tests."""

import json
import signal

from tests.cli.conftest import cli, shop  # noqa: F401


def test_eval_prints_scores_and_exits_1_on_a_regression_and_2_on_a_bad_call(cli):  # noqa: F811
    _, team, _, *plan, _, _ = cli.plan(one="echo")
    (cli.folder / "mine.py").write_text("def short(output, case):\n    return len(output) < 9, 'too long'\n")

    def write(second):
        cases = [{"id": "a", "value": "Lisbon"}, {"id": "b\x1b[2J", "value": second}]
        rows = ({"id": each["id"], "goal": "Go", "inputs": each, "contains": "Lisbon"} for each in cases)
        (cli.folder / "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))

    write("Leeds, I think")
    command = "eval", team, "cases.jsonl", *plan, "--scorer", "mine:short"
    out = cli(*command, "--min-score", "0.6", "--save", "saved.json", code=1).stdout
    for part in (
        "1 of 2",
        'contains: lacks "Lisbon"',
        "short: too long",
        "Regression: The score is 0.5",
        "no baseline",
    ):
        assert part in out
    assert "\x1b" not in out
    found = cli.json(*command, "--against", "saved.json")
    assert (found["status"], [each["team"]["score"] for each in found["cases"]]) == ("passed", [1, 0])
    assert "To exit 1 on a regression" in cli(*command).stderr
    assert "cases.csv" in cli("eval", team, "cases.csv", *plan, code=2).stderr


def test_an_interrupted_eval_goes_on_with_the_same_command(cli):  # noqa: F811
    _, team, _, *plan, _, _ = cli.plan({"id": "two", "worker": "gated", "after": ["one"]}, one="echo")
    (cli.folder / "cases.csv").write_text("goal,exact\nGo,through\nGo on,through\n")
    command = "eval", team, "cases.csv", *plan, "--parallel", "1"
    process = cli.start(*command)
    cli.until(lambda: any(line.startswith("gated") for line in cli.log))
    process.send_signal(signal.SIGINT)
    assert "The same command goes on" in process.communicate(timeout=60)[1] and process.returncode == 130
    cli.touch("open")
    assert cli.json(*command)["team"]["passed"] == 2
    assert cli.log.count("one") == 2


def test_compare_tries_models_on_a_task_and_puts_two_runs_side_by_side(cli, shop):  # noqa: F811
    cli(*shop, code=3)
    command = "compare", "a", "--task", "pay", "--model", "openai:one", "openai:two"
    out = cli(*command, code=3).stdout
    assert "openai:two" in out and '"cents": 500' in out and "chargehand approve" in out
    one, two = cli.json(*command, code=3)["trials"]
    assert (one["models"], two["models"], one["usage"]["input_tokens"]) == (["openai:one"], ["openai:two"], 100)
    assert cli.log == []

    out = cli("compare", one["run"], two["run"]).stdout
    assert "clerk: models: openai:one -> openai:two" in out and "retry rate" in out
    assert "--task" in cli("compare", "a", code=2).stderr
