"""The pool as a whole program sees it: its streams, its signals and its death."""

import os
import signal
import textwrap

import pytest

PRELUDE = """
import asyncio, ctypes, os, signal, subprocess, sys, time
from chargehand.tools import tool
from chargehand.process.executor import FunctionExecutor
from chargehand.process.ipc import send_to_parent

def show(kind, payload):
    print(*payload, flush=True)

def run(function, *args, serve=show):
    async def main():
        executor = FunctionExecutor()
        try:
            await executor.start([function])
            return await executor.call(function, args, {}, began=lambda: None, serve=serve)
        finally:
            await executor.close()
    return asyncio.run(main())
"""


def program(source):
    return PRELUDE + textwrap.dedent(source)


@pytest.mark.parametrize("how", ["script", "imported", "no file"])
def test_a_program_without_a_guard_runs_once(write, launch, tmp_path, how):
    source = program("""
        import pydantic
        with open("runs", "a") as runs:
            runs.write("ran")

        class Sum(pydantic.BaseModel):
            total: int

        @tool
        def double(given: Sum):
            return Sum(total=given.total * 2)

        print(run(double.function, Sum(total=2)) == Sum(total=4))
    """)
    arguments = {"script": [write("shop.py", source)], "imported": ["-c", "import shop"], "no file": ["-c", source]}
    assert launch(*arguments[how]).communicate(timeout=60) == ("True\n", "")
    assert (tmp_path / "runs").read_text() == "ran"


def test_prints_go_to_stderr_and_stdin_is_empty(launch):
    source = program("""
        def noisy():
            print("python", end=" ")
            subprocess.run(["echo", "child"])
            return sys.stdin.read()

        print(repr(run(noisy)))
    """)
    assert launch("-c", source).communicate("typed", timeout=60) == ("''\n", "python child\n")


def test_ctrl_c_does_not_reach_the_pool(launch):
    source = program("""
        signal.signal(signal.SIGINT, lambda *_: print("interrupted"))

        def job():
            send_to_parent("press", None)
            return "finished"

        print(run(job, serve=lambda *_: os.killpg(os.getpid(), signal.SIGINT)))
    """)
    assert launch("-c", source).communicate(timeout=60) == ("interrupted\nfinished\n", "")


@pytest.mark.parametrize("forked", [False, True], ids=["alone", "with a fork that holds its sockets"])
async def test_the_pool_dies_with_its_supervisor(launch, watch, forked):
    source = program(f"""
        def job():
            children = [subprocess.Popen(["sleep", "100"], start_new_session=new).pid for new in (False, True)]
            send_to_parent("pids", [os.getpid(), os.getppid(), os.getsid(0), *children])
            ctypes.PyDLL(None).sleep(100)

        def serve(kind, pids):
            if {forked} and not os.fork():
                sys.stdin.read()
                os._exit(0)
            asyncio.get_running_loop().call_soon(show, kind, pids)

        run(job, serve=serve)
    """)
    supervisor = launch("-c", source)
    pids = [int(pid) for pid in supervisor.stdout.readline().split()]
    assert sum(map(watch.alive, pids)) == 5
    os.kill(supervisor.pid, signal.SIGKILL)
    await watch.gone(*pids)


async def test_the_pool_dies_with_its_supervisor_during_an_import(write, launch, watch):
    write(
        "slow.py",
        """
        import ctypes, os, sys
        if not hasattr(sys.modules["__main__"], "FunctionExecutor"):
            print(os.getpid(), os.getppid())
            ctypes.PyDLL(None).sleep(100)
        def job(): ...
        """,
    )
    supervisor = launch("-c", program("import slow; run(slow.job)"))
    pids = [int(pid) for pid in supervisor.stderr.readline().split()]
    assert sum(map(watch.alive, pids)) == 2
    os.kill(supervisor.pid, signal.SIGKILL)
    await watch.gone(*pids)
