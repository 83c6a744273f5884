"""The config files of Claude, Cursor and VS Code are read as they are, and team files name them."""

import json
import shlex
import subprocess

import pytest

from chargehand import ConfigError, Worker, load_team
from chargehand.testing import call
from chargehand.tools import mcp
from tests import warm

VS_CODE = r"""// Servers for "this" project
{
  "editor.rulers": [80,],
  "mcp": {
    "inputs": [{"id": "shop-login", "password": true}, {"id": "region", "default": "eu"}],
    "servers": {
      /* off, for
         now */
      "old": {"command": "${UNSET}", "disabled": true},
      "shop": {
        "type": "stdio", "command": COMMAND, "dev": {"watch": "src/**/*.ts"},
        "args": [ARGS, "${workspaceFolder}${/}a", "${userHome}", "~/b", "http://c/* d */,]", "${1}", 8, ],
        "cwd": "sub",
        "envFile": "${workspaceFolder}/.env",
        "env": {
          "A": "${SET}-${env:SET}", "B": "${UNSET:-${SET}}|${SET:-no}|${UNSET:-}", // fallbacks
          "C": "${input:shop-login} ${input:region}", "D": true, "E": null, "BOTH": "env",
        },
      },
    },
  },
}
"""
ENV_FILE = """# a comment
export F=plain text # why
G="two\\nlines # kept"
H='${SET}'
I=
BOTH=file
"""


def surroundings(bench):
    [said] = bench.run(call("surroundings"))
    return json.loads((bench.folder / "surroundings").read_text()), said


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_vs_codes_settings_with_every_kind_of_variable(bench, monkeypatch, encoding):
    for name, value in {"SET": "yes", "HOME": "/home/someone", "MCP_INPUT_SHOP_LOGIN": "hidden-login"}.items():
        monkeypatch.setenv(name, value)
    for name in (".vscode", "sub"):
        (bench.folder / name).mkdir()
    entry, bench.file = bench.entry(), bench.folder / ".vscode/settings.json"
    text = VS_CODE.replace("COMMAND", json.dumps(entry["command"])).replace("ARGS", json.dumps(entry["args"])[1:-1])
    bench.file.write_text(text, encoding, newline="\r\n")
    (bench.folder / ".env").write_text(ENV_FILE, encoding, newline="\r\n")
    found, said = surroundings(bench)
    assert found["args"] == [f"{bench.folder}/a", "/home/someone", "/home/someone/b", "http://c/* d */,]", "${1}", "8"]
    assert found["cwd"] == str(bench.folder / "sub") and "hidden-login" not in said
    assert [found["env"].get(name) for name in (*"ABCDEFGHI", "BOTH")] == [
        *("yes-yes", "yes|yes|", "hidden-login eu", "true", None),
        *("plain text", "two\nlines # kept", "${SET}", "", "env"),
    ]


def test_a_users_own_cursor_file_serves_the_working_directory(bench, monkeypatch):
    entry, bench.file = bench.entry(), bench.folder / "home/.cursor/mcp.json"
    bench.file.parent.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(bench.folder / "home"))
    monkeypatch.chdir(bench.folder)
    bench.configure(shop={"command": shlex.join([entry["command"], *entry["args"]])})
    assert surroundings(bench)[0]["cwd"] == str(bench.folder)


def test_claude_codes_own_file_gives_the_servers_of_the_project_that_one_is_in(bench, monkeypatch):
    bench.file, broken = bench.folder / ".claude.json", {"command": "${UNSET}"}
    (bench.folder / "app/src").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(bench.folder))
    monkeypatch.chdir(bench.folder / "app/src")
    own = {"mcpServers": {"shop": bench.entry([{"name": "order"}])}, "disabledMcpServers": ["noisy"]}
    projects = {str(bench.folder): {"mcpServers": {"outer": broken}}, str(bench.folder / "app"): own}
    everywhere = {
        "shop": broken,
        "noisy": broken,
        "old": broken | {"enabled": False},
        "mail": bench.entry([{"name": "send"}]),
    }
    bench.file.write_text(json.dumps({"numStartups": 3, "mcpServers": everywhere, "projects": projects}))
    bench.run()
    assert {"order", "send"} <= bench.offered.keys()


def test_a_server_that_is_not_picked_is_not_looked_at(bench):
    bench.configure(shop=bench.entry(), other={"url": "${UNSET}"})
    assert bench.run(call("echo"), servers="shop")
    with pytest.raises(ConfigError, match=r'no server "shoe"\. Did you mean "shop"'):
        bench.run(servers="shoe")


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ('{"command": "a",\n"env": {"A": "${UNSET}"}}', "3: the environment variable UNSET is not set"),
        ('{"command": "${input:api-key}"}', "2: .* Put it in the environment variable MCP_INPUT_API_KEY"),
        ('{"command": "${command:python.path}"}', "2: only the editor can fill in"),
        ('{"command": "a", "args": "b c"}', '2: "args" must be a list'),
        ('{"command": ["a"]}', '2: "command" must hold text'),
        ('{"command": "a", "envFile": "gone.env"}', "2: envFile .*gone.env can't be read"),
        ('{"command": "a", "disabled": true}', "1: every server is disabled"),
        ('{"command": "a", "sandboxEnabled": true}', "2: .* outside VS Code's sandbox"),
        ('{"comand": "a"}', '2: server "shop" needs a "command" or a "url"'),
        ('{"type": "http", "command": "a"}', '2: server "shop" needs a "url"'),
        ('{"type": "ws", "url": "ws://localhost"}', '2: there is no type "ws"'),
        ('{"url": "localhost:80?key=hidden"}', '2: "url" must be an address'),
        ('{"url": "http://localhost", "headers": {"A": "hidden\\nB: c"}}', '2: The header "A" must be one line'),
        ('/* a\nb */ {"command" "a"}', "3: not valid JSON"),
        ("5", '2: "shop" must be a mapping'),
        ("null", "1: there are no MCP servers"),
    ],
)
def test_a_fault_is_reported_at_its_line(bench, server, message):
    bench.file.write_text(f'{{"mcpServers":\n{{"shop": {server}}}}}')
    with pytest.raises(ConfigError, match=f"mcp.json:{message}") as caught:
        Worker("clerk", tools=[mcp(bench.file)])
    assert "hidden" not in str(caught.value)


def team_file(bench, entry):
    (bench.folder / "team.yaml").write_text(f"model: ollama:none\nworkers:\n  clerk:\n    tools:\n      - {entry}\n")
    return str(bench.folder / "team.yaml")


def check(bench, entry):
    command = [*warm.command(), "check", team_file(bench, entry)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_check_lists_the_tools_with_their_terms(bench):
    entry = """mcp:
          file: mcp.json
          tools: [echo, die, reply]
          effect: read
          start_timeout: 2m
          settings:
            die: {effect: once, approval: yes, name: end, rate: {calls: 1, per: 5s}}"""
    done = check(bench, entry)
    assert done.returncode == 0 and not bench.alive(), done.stderr
    assert "tool echo (read)\n    tool reply (read)\n    tool end (once, needs approval)\n" in done.stdout


def test_check_gives_the_cause(bench):
    bench.configure(shop=bench.entry(MODE="exits"))
    done = check(bench, "mcp: mcp.json")
    assert done.returncode == 2 and "has expired" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("mcp", "5: mcp needs its config file"),
        ("mcp: mpc.json", '5: .* no such file. Did you mean "mcp.json"'),
        ("mcp: {file: mcp.json,\n          server: shop}", '6: .*Did you mean "servers"'),
        ("mcp: {file: mcp.json, settings: {\n          echo: {effect: reed}}}", '6: Tool "echo": .*"read"'),
        ("{mcp: mcp.json, effect: read}", '5: "effect" must go inside the mcp tool\'s own mapping'),
    ],
)
def test_a_fault_in_a_team_file_is_reported_at_its_line(bench, entry, message):
    with pytest.raises(ConfigError, match=f"team.yaml:{message}"):
        load_team(team_file(bench, entry))
