"""What pages take for granted, and the few commands that no test can run."""

NOT_RUN = {
    r"^pip install ": "It installs from the network. `.ci/installs` does that, and test_reference checks the extras.",
    r"^micromamba create ": "It installs from the network. `.ci/run` does the same.",
    r"deploy/tryout": "It runs until Ctrl-C. tests/test_deploy.py runs it.",
    r"^chargehand view\b": "It runs until Ctrl-C. tests/viewer/test_command.py runs it.",
    r"(?s)^export \w+=\w+://\S*example\.com.*": "It needs other machines, as does the rest of its block.",
    r"--store \S*example\.com": "It needs another machine.",
}
"""Patterns in `sh` blocks, with the reason. On the lines that they touch, `chargehand` only parses its arguments."""

_INVOICES = """
mkdir invoices
printf 'Vendor: Acme Tools\\nDate: 2026-03-02\\nItems: Hammer, amount 120\\n' > invoices/1.txt
printf 'Total: 120\\nCurrency: EUR\\n' >> invoices/1.txt
"""
_BRANCH = """
git init -q -b main .
git config user.name Test && git config user.email test@example.com
printf '/*\\n!/pay.py\\n' > .git/info/exclude
echo 'fee = 1' > pay.py && git add pay.py && git commit -qm Start
git update-ref refs/remotes/origin/main HEAD
echo 'fee = 2' > pay.py
"""

SET_UP = {
    "README.md": _BRANCH,
    "docs/agents.md": """
        printf 'from pydantic_ai import Agent\\npoet = Agent()\\n' > bots.py
        mkdir -p .claude/agents
        printf -- '---\\ndescription: Finds faults.\\n---\\nBe brief.\\n' > .claude/agents/critic.md
    """,
    "docs/caching.md": _INVOICES,
    "docs/events.md": "mkdir docs && echo 'def page(task): ...' > jobs.py",
    "docs/extract.md": _INVOICES,
    "docs/files.md": "mkdir docs",
    "docs/mcp.md": """
        echo '{"mcpServers": {"git": {"command": "mcp-server-git"}}}' > .mcp.json
        mkdir .vscode && echo '{"servers": {"git": {"command": "mcp-server-git"}}}' > .vscode/mcp.json
    """,
    "docs/review.md": _BRANCH,
    "docs/teams.md": """
        mkdir src legal && echo 'def count(task): ...' > jobs.py
        echo 'workers: {reader: {description: Reads a contract.}}' > legal/team.yaml
    """,
    "docs/tools.md": "mkdir out && echo 'def refund(order: str): ...' > shop.py",
}
"""Shell scripts that make the reader's own files. Every page also has a copy of `examples/`, as in a clone."""

VARIABLES = dict.fromkeys(("WIKI_TOKEN", "LINT_TOKEN", "LEGAL_TOKEN"), "not-a-real-token")
