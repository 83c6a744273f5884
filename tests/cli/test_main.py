import pytest

from chargehand.cli.main import COMMANDS, load_handler


@pytest.mark.parametrize("handler", [handler for _, handler, _, _ in COMMANDS])
def test_every_subcommand_has_a_handler(handler):
    assert callable(load_handler(handler))


def test_an_argument_that_is_not_utf8_is_refused(cli):
    assert "GOAL: it is not UTF-8 text" in cli("run", "team.yaml", "caf\udce9", code=2).stderr
