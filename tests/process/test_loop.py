"""Blocking callers get an ordinary event loop."""

import subprocess
import sys


def test_a_run_needs_no_epoll():
    """gevent removes `select.epoll`, and with it `selectors.EpollSelector`."""
    code = """
import select
vars(select).pop("epoll", None)
import asyncio, selectors
assert not hasattr(selectors, "EpollSelector")
from chargehand import Supervisor
from chargehand.process.loop import block_on
print(block_on(asyncio.sleep(0.001, "done")))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "done\n"
