"""The report as Markdown and as SARIF."""

import json
import re

import pytest

from tests.review.kit import FLAWED, found, lines, replying, reviewers


def outside_code(text):
    """What is left once fenced blocks and code spans are taken out, by CommonMark's rules for them."""
    text = re.sub(r"^(`{3,})\n.*?\n {0,3}\1`*$", "", text, flags=re.MULTILINE | re.DOTALL)
    return re.sub(r"(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)", "", text)


@pytest.mark.parametrize(
    "message",
    [
        "<img src=x onerror=evil> <!--evil",
        "![evil](https://example.com/a.png) [evil][1]",
        "Ask @evil, or (@org/evil) or evil@example.com about evil#12",
        "See https://example.com/evil and www.evil.example.",
        "`a` ` <evil> `` <evil>` \\`<evil>`",
        "one\n\n```\n# <evil>\n",
        "&lt;evil&gt; **evil** $evil$",
    ],
)
def test_a_models_words_stay_text(repo, message):
    repo.write("app.py", FLAWED)
    text = repo.report(replying(found(message=message)))["text"]
    assert "evil" in text
    assert not re.search("evil|`", outside_code(text))


def test_code_and_paths_stay_text(repo):
    name, code = "`<evil>` @evil.md", "a\n```\n<evil>\x1b[2J\u202e\n````\nb"
    repo.write(name, code)
    repo.write("``<evil>.png", b"\0")
    text = repo.report(replying(found(code, 1, name)))["text"]
    assert "`````\na\n```\n<evil>\\u001b[2J\\u202e\n````\nb\n`````" in text
    assert not re.search("evil|`", outside_code(text))


def test_ordinary_words_are_left_alone(repo):
    repo.write("app.py", FLAWED)
    message = 'Don\'t build SQL by hand (e.g. with `f"a b"`): pass it to db.query(), as in v1.2!'
    text = repo.report(replying(found(message=message)))["text"]
    assert message.replace("db.query()", "`db.query()`") in text


def run_of(repo, model):
    log = json.loads(repo.report(model, format="sarif")["text"])
    assert log["version"] == "2.1.0"
    return log["runs"][0]


def test_sarif_has_rules_levels_and_encoded_paths(repo):
    name = "my dir/größe#1.py"
    repo.write(name, lines(3))
    grades = [("high", "security"), ("medium", "deployment"), ("low", "tests")]
    findings = [found(f"value_{n}", n, name, *grade, "See [this](1) {0}") for n, grade in enumerate(grades, 1)]
    run = run_of(repo, replying(*findings))
    rules, results = run["tool"]["driver"]["rules"], run["results"]
    assert [each["level"] for each in results] == ["error", "warning", "note"]
    assert [rules[each["ruleIndex"]]["id"] for each in results] == [each["ruleId"] for each in results]
    assert results[0]["message"]["text"] == r"See \[this\](1) {{0}}"
    place = results[1]["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "my%20dir/gr%C3%B6%C3%9Fe%231.py"
    assert place["region"] == {"startLine": 2, "endLine": 2, "snippet": {"text": "value_2 = compute(2)"}}


def test_fingerprints_outlast_a_move_and_other_words_and_tell_equal_lines_apart(repo):
    def fingerprints(*findings):
        return [each["partialFingerprints"] for each in run_of(repo, replying(*findings))["results"]]

    repo.write("new.py", "run(command)\nrun(command)\n")
    before = fingerprints(found("run(command)", 1, "new.py"), found("run(command)", 2, "new.py"))
    repo.write("new.py", "if ready:\n    run(command)\n    run(command)\n")
    after = fingerprints(found("run(", 2, "new.py", "low", message="Unsafe."), found("command", 3, "new.py"))
    assert before == after
    assert before[0] != before[1]
    assert "primaryLocationLineHash" not in before[0], "GitHub computes that one"


def test_sarif_says_that_a_reviewer_failed(repo):
    repo.write("app.py", FLAWED)
    repo.write("logo.png", b"\x89PNG\0")
    [invocation] = run_of(repo, reviewers(general={"cannot": "No."}))["invocations"]
    assert invocation["executionSuccessful"] is True, "GitHub refuses the upload otherwise"
    assert invocation["properties"] == {"complete": False}
    assert [(each["level"], each["message"]["text"]) for each in invocation["toolExecutionNotifications"]] == [
        ("error", "app.py was not reviewed: the general reviewer failed on lines 1-6."),
        ("note", "logo.png was not reviewed: binary."),
    ]
