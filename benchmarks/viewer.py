"""Measures the CPU that the viewer and its page take as a run grows, and what drafts cost a run that nobody watches."""

import argparse
import asyncio
import multiprocessing
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from playwright.sync_api import Page, expect, sync_playwright

from chargehand import Supervisor, Worker, worker
from chargehand.team.runs import StoredRun
from chargehand.testing import ScriptedModel
from chargehand.viewer.report import report_of
from chargehand.viewer.server import serve_viewer

PATIENCE_MS = 300_000
IDLE_SECONDS = 5
WORDS = 2000
UPDATES = 10
LIVE_TABS = ("overview", "tasks", "timeline")


def record(store: str, count: int, released: Any = None) -> None:
    """A run of so many tasks, in which one of each 100 fails, and which then waits for a person.

    With the semaphore `released`, each of its last tasks ends only when it has taken that.
    """

    @worker
    async def numbers(task):
        return {"all": list(range(count))}

    @worker(attempts=1, timeout=3600)
    async def square(task):
        if task.item % 100 == 7:
            raise ValueError(f"{task.item} is unlucky")
        while released and task.item >= count - UPDATES * len(LIVE_TABS) and not released.acquire(block=False):
            await asyncio.sleep(0.05)
        return task.item**2

    plan = [
        {"id": "list", "worker": "numbers", "objective": "List them"},
        {"id": "each", "worker": "square", "objective": "Square it", "for_each": "list.all"},
        {"id": "sign", "worker": "chief", "objective": "Sign it"},
    ]
    team = Supervisor("sums", workers=[numbers, square, Worker("chief", person=True)], supervise=False)
    assert team.run("Square them", id="wide", plan=plan, store=store).status == "waiting"


class Steps:
    """For each step, the CPU seconds of the viewer's threads and of the page's main thread."""

    def __init__(self, page: Page) -> None:
        self.seconds: dict[str, tuple[float, float]] = {}
        self._session = page.context.new_cdp_session(page)
        self._session.send("Performance.enable", {"timeDomain": "threadTicks"})

    @contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        before = self._clocks()
        yield
        after = self._clocks()
        self.seconds[name] = after[0] - before[0], after[1] - before[1]

    def _clocks(self) -> tuple[float, float]:
        metrics = {each["name"]: each["value"] for each in self._session.send("Performance.getMetrics")["metrics"]}
        return time.process_time() - time.thread_time(), metrics["TaskDuration"]


def follow(page: Page, step: Steps, store: str, count: int) -> None:
    """Watches the last tasks of a live run end, one a second. The run has its own process, which is not measured."""
    context, stored = multiprocessing.get_context("spawn"), StoredRun(store)
    released = context.Semaphore(0)
    run = context.Process(target=record, args=(store, count, released), daemon=True)
    run.start()
    with serve_viewer(stored.location, port=0, command=stored.command) as link:
        page.goto(link)
        page.get_by_role("link", name="wide").click()
        done = count - count // 100 - UPDATES * len(LIVE_TABS)
        for tab in LIVE_TABS:
            page.locator(".tabs").get_by_text("Plan").click()
            expect(page.locator(".meter")).to_have_accessible_name(re.compile(f"^{done:,} succeeded"))
            page.locator(".tabs").get_by_text(tab).click()
            page.wait_for_timeout(IDLE_SECONDS * 1000)
            with step(f"follow {UPDATES} live updates: {tab}"):
                for _ in range(UPDATES):
                    released.release()
                    page.wait_for_timeout(1000)
            done += UPDATES
        page.goto("about:blank")
    run.join()


def browse(page: Page, step: Steps, store: str, count: int) -> None:
    stored = StoredRun(store)
    with serve_viewer(stored.location, port=0, command=stored.command) as link:
        page.goto(link.partition("#")[0])  # With no token, it loads the scripts and no data.
        with step("open the inbox"):
            page.goto(link.replace("#/", "#/inbox"))
            expect(page.locator(".request")).to_be_visible()
        with step("open the run"):
            page.get_by_role("link", name="wide").click()
            expect(page.locator(".layers")).to_be_visible()
        with step(f"leave it open for {IDLE_SECONDS} s"):
            page.wait_for_timeout(IDLE_SECONDS * 1000)
        with step("type 20 characters"):
            page.get_by_label("Answer", exact=True).press_sequentially("Signed, as required.")
        with step("open the timeline"):
            page.locator(".tabs").get_by_text("Timeline").click()
            expect(page.locator(".track").first).to_be_visible()
        with step("open the tasks, and go to the end"):
            page.locator(".tabs").get_by_text("Tasks").click()
            page.get_by_label("Tasks", exact=True).locator(".row").first.press("End")
            expect(page.locator(".row", has_text=f"each[{count - 1}]")).to_be_visible()
        with step("filter, and open a task"):
            page.get_by_label("Filter tasks").fill("each[7]")
            page.locator(".row").get_by_title("each[7]", exact=True).click()
            expect(page.locator(".panel")).to_contain_text("7 is unlucky")
        with step("send an answer"):
            page.keyboard.press("i")
            page.get_by_role("button", name="Send the answer").click()
            expect(page.locator(".answered")).to_be_visible()
        page.goto("about:blank")
    began = time.process_time()
    report_of(stored.location, "wide")
    step.seconds["write the report"] = time.process_time() - began, 0.0


def unwatched_cost(store: str, rounds: int) -> tuple[float, float]:
    """The CPU seconds of a run that nobody watches, whose model streams its answer, and of one whose model can't."""

    async def words(request):
        for number in range(WORDS):
            if number % 20 == 0:
                await asyncio.sleep(0.01)
            yield "word "

    class Whole(ScriptedModel):
        complete_streaming = None

    times: dict[type, list[float]] = {ScriptedModel: [], Whole: []}
    for _ in range(rounds):
        for kind, found in times.items():
            planner = ScriptedModel([{"tasks": [{"id": "reply", "worker": "writer", "objective": "Write"}]}])
            team = Supervisor("desk", model=planner, workers=[Worker("writer", model=kind([words]), evidence="off")])
            began = time.process_time()
            assert team.run("Write", store=store).status == "succeeded"
            found.append(time.process_time() - began)
    return statistics.median(times[ScriptedModel]), statistics.median(times[Whole])


def main(counts: list[int]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        streamed, whole = unwatched_cost(f"{folder}/drafts", 5)
        print(
            f"An unwatched answer of {WORDS:,} pieces: {streamed:.3f} s with drafts, {whole:.3f} s without "
            f"({streamed / whole:.2f} times, {(streamed - whole) / WORDS * 1e6:.0f} microseconds a piece)"
        )
        for count in counts:
            record(f"{folder}/{count}", count)
        expect.set_options(timeout=PATIENCE_MS)
        with sync_playwright() as playwright:
            flags = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
            results = []
            for count in counts:
                page = browser.new_page(reduced_motion="reduce")
                page.set_default_timeout(PATIENCE_MS)
                browse(page, step := Steps(page), f"{folder}/{count}", count)
                follow(page, step, f"{folder}/live-{count}", count)
                results.append(step.seconds)
    print(f"{'CPU seconds: viewer, page':36}", *(f"{count:>8,} tasks" for count in counts), "  ratio")
    for name in results[0]:
        cells = (f"{each[name][0]:8.2f} {each[name][1]:5.2f}" for each in results)
        print(f"{name:36}", *cells, f"{sum(results[-1][name]) / sum(results[0][name]):7.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, nargs="+", default=[1000, 10_000])
    main(parser.parse_args().tasks)
