"""Data that goes to a pipe can be printed in a terminal at the other end."""

import csv
import io
import re

import yaml

from chargehand.spec.yaml import dump_yaml
from chargehand.team.builtin.extract.csv_output import as_csv
from tests.cli.test_output import NASTY

CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202e]|\r(?!\n)")


def test_csv_spells_out_control_codes_in_headings_text_and_nested_values():
    text = as_csv([NASTY, "list", "lines"], [{NASTY: f"\r={NASTY}\0", "list": [NASTY], "lines": "a\tb\nc"}])
    assert not CONTROL.search(text)
    _, [cell, nested, lines] = csv.reader(io.StringIO(text, newline=""))
    assert cell.startswith("'\\u000d=\\u001b]0;owned") and yaml.safe_load(nested) == [NASTY] and lines == "a\tb\nc"


def test_a_plan_has_none_and_reads_back_the_same():
    data = {"tasks": [{"objective": NASTY}, {"objective": "caf\u00e9\u202e"}]}
    assert not CONTROL.search(dump_yaml(data)) and yaml.safe_load(dump_yaml(data)) == data


def test_a_report_and_an_export_have_none(cli):
    cli(*cli.plan({"id": "loud", "worker": "noisy", "objective": NASTY, "inputs": {"text": NASTY}}), "--id", "a")
    for args in (["show", "a", "--html", "-"], ["export", "a"]):
        printed = cli(*args).stdout
        assert "bold red" in printed and not CONTROL.search(printed)
