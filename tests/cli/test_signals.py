import json
import signal
import subprocess

import pytest


def running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
    return state and not state.startswith("Z")


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_a_run_whose_loop_is_blocked_and_leaves_no_process(cli, number, code):
    process = cli.start(*cli.plan(pool="gated", loop="stuck"), "--json")
    cli.until(lambda: len(cli.log) == 2)
    process.send_signal(number)
    process.send_signal(number)
    out, err = process.communicate()
    result = json.loads(out)
    assert (process.returncode, result["status"]) == (code, "waiting")
    assert [each["kind"] for each in result["waiting"]] == ["interrupted"]
    assert err.endswith("Next: chargehand resume a\n")
    cli.until(lambda: not any(running(line.split()[1]) for line in cli.log))


def test_ctrl_c_at_a_prompt_restores_the_terminal_and_resume_goes_on(cli, terminal):
    screen = terminal(*cli.plan(slow="gated", q="ask"), "--json")
    screen.reply("Answer r1", "\x03")
    assert json.loads(screen.finish(130))["status"] == "waiting"
    cli.touch("open")
    screen = terminal("resume", "a")
    screen.reply("Answer r1", "blue\r")
    assert json.loads(screen.finish(0))["slow"] == "through"


def test_a_signal_before_the_run_exists_prints_no_result(cli):
    (cli.folder / "jobs.py").write_text("import time\nprint(file=open('log.txt', 'w'), flush=True)\ntime.sleep(600)")
    process = cli.start(*cli.plan(one="echo"), "--json")
    cli.until(lambda: cli.log)
    process.terminate()
    assert (*process.communicate(), process.returncode) == ("", "Interrupted.\n", 143)


def test_a_thread_that_a_worker_left_does_not_hold_up_the_exit(cli):
    assert cli.json(*cli.plan(one="straggler"))["output"] == {"one": "left a thread"}
