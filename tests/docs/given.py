"""What pages take for granted, and the few commands that no test can run."""

from pathlib import Path

NOT_RUN = {
    r"^pip install ": "It installs from the network. `.ci/installs` does that, and test_reference checks the extras.",
    r"^micromamba create ": "It installs from the network. `.ci/run` does the same.",
    r"deploy/tryout": "It runs until Ctrl-C. tests/test_deploy.py runs it.",
    r"^chargehand view\b": "It runs until Ctrl-C. tests/viewer/test_command.py runs it.",
    r"(?s)^export \w+=\w+://\S*example\.com.*": "It needs other machines, as does the rest of its block.",
    r"--store \S*example\.com": "It needs another machine.",
}
"""Patterns in `sh` blocks, with the reason. On the lines that they touch, `chargehand` only parses its arguments."""

SET_UP = {path.stem: path.read_text("utf-8") for path in Path(__file__).with_name("set_up").glob("*.sh")}
"""Shell scripts that make the reader's own files, by page name. Every page also has a copy of `examples/`."""

VARIABLES = dict.fromkeys(("WIKI_TOKEN", "LINT_TOKEN", "LEGAL_TOKEN", "SHOP_PASSWORD"), "not-a-real-token")
