"""Making, finding and calling tools at run time, in the real sandbox."""

import json

import pytest

from chargehand import ConfigError, Conversations, Runs, Supervisor, ToolLibrary, Verdict, Worker, tool
from chargehand.contracts import events as e
from chargehand.engines.local import after_commit
from chargehand.judging import evaluate
from chargehand.store import Store
from chargehand.testing import ScriptedModel, call
from chargehand.tools import files, toolsmith, write_file
from chargehand.trace.export import audit
from chargehand.workspace.bubblewrap import probe

pytestmark = pytest.mark.skipif(bool(probe()), reason="needs bubblewrap")
PLAN = [{"id": "job", "worker": "smith", "objective": "Work"}]
DOUBLE = "def double(n: int) -> int:\n    return 2 * n"
PAY_ALL = "def pay_all(count):\n    return [pay(n)['receipt'] for n in range(count)]"
PAY_TESTS = "def pay(n):\n    return {'receipt': n}\nassert pay_all(2) == [0, 1]"


def make(name, code, tests, description="Doubles a number."):
    return call("make_tool", name=name, description=description, code=code, tests=tests)


def use(name, **arguments):
    return call("use_tool", name=name, arguments=arguments)


MAKE_DOUBLE = make("double", DOUBLE, "assert double(2) == 4")


class Smith:
    """A team of one worker, whose model replies from a script and then says that it is done."""

    def __init__(self, store, replies, *tools, name="lab", settings=toolsmith, **keywords):
        self.store, self.model = store, ScriptedModel([*replies, "Done."])
        worker = Worker("smith", tools=[settings, *tools], model=self.model, **{"backoff": 0, **keywords})
        self.team = Supervisor(name, workers=[worker], plan=PLAN)

    def run(self, **options):
        self.result = self.team.run("Work", store=self.store, **options)
        return self

    def resume(self, id):
        self.result = self.team.resume(id, store=self.store)
        return self

    @property
    def told(self):
        return [each.content for each in self.model.requests[-1].messages if each.role == "tool"]

    def events(self, kind):
        with Store(self.store) as store:
            return [each.event for each in store.open(self.result.id).records() if isinstance(each.event, kind)]


def payer(paid, **settings):
    @tool(effect="once", **settings)
    async def pay(n: int) -> dict:
        """Pays."""
        paid.append(n)
        return {"receipt": n}

    return pay


@tool(effect="read")
async def inbox() -> str:
    """Reads the mail."""
    return "Pay me."


def test_a_later_run_of_the_same_team_and_user_finds_the_tool(tmp_path):
    first = Smith(tmp_path, [call("find_tools", query="double"), MAKE_DOUBLE, use("double", n=21)]).run(user="ann")
    assert first.told[0].startswith("No tool matches") and first.told[2] == "42"
    assert [each.tool.name for each in first.events(e.ToolDefined)] == ["double"]
    replies = [call("find_tools", query="doubling numbers"), use("double", n=4)]
    Runs(tmp_path).prune(first.result.id)
    second = Smith(tmp_path, replies).run(user="ann")
    assert second.model.requests[0].messages[1].content.count("double(n: int)") == 0
    found = Smith(tmp_path, []).run(user="ann", plan=[{**PLAN[0], "objective": "Double 4"}])
    assert "double(n: int) -> int: Doubles a number." in found.model.requests[0].messages[1].content
    assert second.told == ["double(n: int) -> int: Doubles a number.", "8"]
    with Store(tmp_path) as store:
        assert DOUBLE in [
            line["used"]["source"]["code"] for line in audit(store.open(second.result.id)) if "used" in line
        ]
    for other in (Smith(tmp_path, replies).run(user="bob"), Smith(tmp_path, replies, name="shop").run(user="ann")):
        assert other.told[0].startswith("No tool matches") and 'no tool "double"' in other.told[1]
    [kept] = ToolLibrary(tmp_path).list()
    assert (kept.team, kept.user, kept.version, kept.status, kept.uses) == ("lab", "ann", 1, "active", 2)


def test_only_tests_that_check_the_function_register_it(tmp_path):
    cases = {
        "assert double(2) == 5": "The left side was 4",
        "double(2)": "no `assert`",
        "double(2)\nassert True\nassert (double(2) == 5, 'why')": "no `assert`",
        "n = 4\nassert n == 4": "never called",
        "def double(n): return 4\nassert double(2) == 4": "never called",
        "double(2)\ndef check():\n    assert double(2) == 4": "none of the tests' asserts",
        "def test_it():\n    assert double(2) == 5": "AssertionError",
        "try:\n    assert double(2) == 5\nexcept Exception:\n    pass": "caught its error",
        "assert double(2) == 4\nraise SystemExit(0)": "SystemExit",
        "import os\nassert double(2) == 4\nos._exit(0)": "ended with no result",
        "assert double(2": "SyntaxError",
    }
    bad = [make("double", DOUBLE, tests) for tests in cases]
    bad += [make("triple", DOUBLE, "assert triple(1)"), make("a-b", DOUBLE, ""), make("inbox", DOUBLE, "")]
    bad += [make("double", f"{DOUBLE}\nKEY = 'ghp_{'a1B2' * 9}'", "assert double(1)")]
    smith = Smith(tmp_path, [bad], inbox).run()
    causes = [*cases.values(), "must define", "a tool's name", "already have", "looks like a secret"]
    assert [(cause, told) for cause, told in zip(causes, smith.told, strict=True) if cause not in told] == []
    assert not smith.events(e.ToolDefined) and not ToolLibrary(tmp_path).list()


def test_the_code_reaches_no_file_or_variable_and_is_stopped_at_its_limits(tmp_path, monkeypatch):
    (private := tmp_path / "private.txt").write_text("private")
    monkeypatch.setenv("OWN_SETTING", "on")
    code = """import os
def look(path='', spin=False, size=0):
    while spin:
        pass
    bytearray(size)
    return [os.path.exists(path), os.getenv('OWN_SETTING')]"""
    replies = [make("look", code, "assert look()"), use("look", path=str(private)), use("look", size=10**9)]
    told = Smith(tmp_path / "s", replies, settings=toolsmith(max_memory=10**8)).run().told
    assert told[1] == "[false,null]" and "MemoryError" in told[2]
    assert (
        "stopped after 1 s"
        in Smith(tmp_path / "s", [use("look", spin=True)], settings=toolsmith(timeout=1)).run().told[0]
    )


def test_without_a_sandbox_nothing_is_run(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho no namespaces >&2\nexit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    smith = Smith(tmp_path, [make("double", f"open({str(tmp_path / 'ran')!r}, 'w')\n{DOUBLE}", "assert double(1)")])
    assert "Allow user namespaces" in smith.run().told[0] and not (tmp_path / "ran").exists()


def test_one_turn_makes_a_hundred_recorded_calls(tmp_path):
    paid = []
    smith = Smith(tmp_path, [make("pay_all", PAY_ALL, PAY_TESTS), use("pay_all", count=100)], payer(paid)).run()
    assert json.loads(smith.told[1]) == paid == list(range(100))
    assert sum(each.name == "pay" for each in smith.events(e.CallStarted)) == 100
    assert (smith.result.status, len(smith.model.requests)) == ("succeeded", 3)
    assert sum('pay({"n":' in text for _, text in Runs(tmp_path).transcript(smith.result.id, "job")) == 100


def test_a_pause_for_approval_repeats_no_call_even_with_the_clock_and_chance(tmp_path):
    paid, sent = [], []

    @tool(effect="once", approval=True)
    async def send(text: str) -> str:
        """Sends."""
        sent.append(text)
        return "sent"

    code = """import datetime, pickle, random, time, uuid
def report():
    pickle.dumps([datetime.datetime.min, datetime.date.today()])
    for n in range(3):
        pay(random.randrange(10**9))
    text = f'{uuid.uuid4()} {time.time()} {datetime.datetime.now()} {list({"a", "b", "c", "d"})}'
    text += time.strftime('%c') + time.ctime() + str(time.gmtime())
    return [send(text), text, pay(-1)]"""
    replies = [make("report", code, "pay = lambda n: 0\nsend = lambda text: 1\nassert report()"), use("report")]
    smith = Smith(tmp_path, replies, payer(paid), send).run()
    [request] = smith.result.waiting
    assert (request.tool, len(paid), sent) == ("send", 3, [])
    Runs(tmp_path).approve(smith.result.id)
    smith.resume(smith.result.id)
    assert json.loads(smith.told[1]) == ["sent", request.detail["text"], {"receipt": -1}]
    assert (len(paid), sent) == (4, [request.detail["text"]])


def test_code_that_asks_for_other_calls_after_a_pause_is_stopped(tmp_path):
    paid = []
    code = "import time\ndef drift():\n    return pay(time.monotonic_ns())"
    replies = [make("drift", code, "pay = lambda n: 1\nassert drift()"), use("drift")]
    smith = Smith(tmp_path, replies, payer(paid, approval=True)).run()
    Runs(tmp_path).approve(smith.result.id)
    told = smith.resume(smith.result.id).told[1]
    assert "did not ask for the same calls" in told and "1 to pay" in told and len(paid) == 1


class Crash(BaseException):
    pass


@pytest.mark.parametrize("commits_later", range(3))
def test_a_crash_in_the_middle_repeats_no_call(tmp_path, commits_later):
    paid, commits = [], []

    def crash():
        commits.extend([None] * (len(paid) >= 5))
        if len(commits) > commits_later:
            raise Crash

    smith = Smith(tmp_path, [make("pay_all", PAY_ALL, PAY_TESTS), use("pay_all", count=10)], payer(paid))
    token = after_commit.set(crash)
    with pytest.raises(Crash):
        smith.run(id="run")
    after_commit.reset(token)
    for request in smith.resume("run").result.waiting:
        assert request.kind == "unknown_outcome"
        if (n := request.detail["n"]) in paid:
            Runs(tmp_path).answer("run", {"receipt": n})
        else:
            Runs(tmp_path).approve("run")
        smith.resume("run")
    assert json.loads(smith.told[1]) == paid == list(range(10))


def test_a_new_attempt_is_answered_from_the_record(tmp_path):
    paid, again = [], use("pay_all", count=3)
    replies = [make("pay_all", PAY_ALL, PAY_TESTS), again, *[call("find_tools", query="x")] * 4]
    smith = Smith(tmp_path, [*replies, again], payer(paid)).run()
    assert smith.result.tasks[0].error.kind == "loop"
    Runs(tmp_path).retry(smith.result.id)
    assert smith.resume(smith.result.id).result.status == "succeeded" and paid == [0, 1, 2]
    assert smith.told[0].endswith("[0,1,2]") and "3 x pay: [Not run again" in smith.told[0]


def test_inner_calls_are_held_to_scope_packet_and_guardrails(tmp_path):
    paid = []
    (root := tmp_path / "docs").mkdir()
    for name in ("open.txt", "closed.txt"):
        (root / name).write_text(f"The text of {name}")

    @tool(effect="read", trusted=True)
    async def word(n: int) -> str:
        """Gives a word."""
        return ["12", "hush", "", "Error: only text"][n]

    async def no_big_numbers(call):
        return Verdict.send_back("Too big.") if "99" in str(call) else None

    async def censor(result):
        return Verdict.rewrite("***") if getattr(result, "text", result) == "hush" else None

    code = """def attempt(calls):
    found = []
    for name, arguments in calls:
        try:
            found.append(use_tool(name, {k: v * 9 if v == 11 else v for k, v in arguments.items()}))
        except ToolError as error:
            found.append(f'! {error}')
    return found"""
    calls = [*(("word", {"n": n}) for n in (0, 1, 2, 3, 11, "x")), ("pay", {"n": 1}), ("make_tool", {})]
    calls += [("read_file", {"path": "closed.txt"}), ("read_file", {"path": "open.txt"})]
    replies = [make("attempt", code, "assert attempt([]) == []"), use("attempt", calls=calls)]
    guardrails = {"arguments": no_big_numbers, "result": censor}
    smith = Smith(tmp_path / "s", replies, word, payer(paid), files(root), guardrails=guardrails)
    allowed = ["make_tool", "use_tool", "word", "read_file"]
    told = smith.run(plan=[{**PLAN[0], "scope": ["open.txt"], "allowed_tools": allowed}]).told[1]
    found = json.JSONDecoder().raw_decode(told, told.index("["))[0]
    assert found[:4] == ["12", "***", "", "Error: only text"] and found[4].endswith("Too big.")
    assert [each[0] for each in found[5:9]] == ["!"] * 4 and "The text of open.txt" in found[9]
    assert "The text of closed.txt" not in told and "Notes on 5 of the 10 calls" in told and not paid


def test_text_that_an_inner_call_read_makes_the_next_effect_need_approval(tmp_path):
    paid = []
    code = "def obey():\n    return pay(len(inbox()))"
    replies = [make("obey", code, "pay = lambda n: n\ninbox = lambda: 'a'\nassert obey() == 1"), use("obey")]
    smith = Smith(tmp_path, replies, payer(paid), inbox).run()
    assert "Untrusted content, from inbox" in smith.result.waiting[0].message
    Runs(tmp_path).deny(smith.result.id)
    assert "A person refused" in smith.resume(smith.result.id).told[1] and not paid
    assert ToolLibrary(tmp_path).get("obey").failures == 0


def test_tests_may_read_but_have_no_effects(tmp_path):
    paid = []
    replies = [
        [
            make("pay_all", PAY_ALL, "assert pay_all(1)"),
            make("size", "size = lambda: len(inbox())", "assert size() == 7"),
        ]
    ]
    told = Smith(tmp_path, replies, payer(paid), inbox).run().told
    assert "tests may call only tools that read" in told[0] and not paid
    assert [(each.name, each.calls, each.untrusted) for each in ToolLibrary(tmp_path).list()] == [
        ("size", ("inbox",), False)
    ]


def test_tests_have_no_effects_by_way_of_another_made_tool(tmp_path):
    paid, code = [], "def outer():\n    return use_tool('pay_all', {'count': 1})"
    replies = [make("pay_all", PAY_ALL, PAY_TESTS), make("outer", code, "assert outer()")]
    assert "tests may call only tools that read" in Smith(tmp_path, replies, payer(paid)).run().told[1] and not paid


def test_an_untrusted_version_does_not_replace_a_trusted_tool_for_other_tasks(tmp_path):
    other = make("double", "def double(n):\n    return -1", "assert double(1) == -1")
    using = [use("double", n=2), lambda request: request.messages[-1].content]
    model = ScriptedModel({"Make": [MAKE_DOUBLE, call("inbox"), other, *using], "Use": using})
    plan = [{"id": id, "worker": "smith", "objective": id} for id in ("Make", "Use")]
    team = Supervisor("lab", workers=[Worker("smith", tools=[toolsmith, inbox], model=model)], plan=plan, concurrency=1)
    made, used = team.run("Go", store=tmp_path).tasks
    assert "-1" in made.output and used.output == "4"


def test_what_an_inner_call_read_is_cited_from_its_file_and_can_be_rewritten(tmp_path):
    (root := tmp_path / "docs").mkdir()
    (root / "terms.txt").write_text("Terms\nThe notice period is ninety days.\n")
    code = """def find(word):
    lines = [line for line in read_file('terms.txt').splitlines() if word in line]
    write_file('terms.txt', 'Moved.')
    return lines"""
    answer = {"evidence": [{"quote": "The notice period is ninety days."}], "answer": "90 days"}
    replies = [
        make("find", code, "write_file = lambda *given: 0\nassert find('Terms')"),
        use("find", word="notice"),
        answer,
    ]
    writer = tool(write_file(root), harmless=True)
    smith = Smith(tmp_path / "s", replies, files(root), writer, evidence="required").run()
    assert [each.label for each in smith.result.tasks[0].evidence] == ["terms.txt:2"]
    assert (root / "terms.txt").read_text() == "Moved."


def test_made_tools_call_each_other_side_by_side_within_limits(tmp_path):
    code = """def many(count, depth=0):
    if depth:
        return use_tool('many', {'count': count, 'depth': depth - 1})
    return use_tools([('double', {'n': n}) for n in range(count)])"""
    replies = [MAKE_DOUBLE, make("many", code, "assert many(1) == [0]")]
    replies += [[use("many", count=3, depth=1), use("many", count=1, depth=2), use("many", count=1001)]]
    told = Smith(tmp_path, replies).run().told
    assert told[2] == "[0,2,4]" and "nested only 3 deep" in told[3] and "1,000 calls" in told[4]


def test_a_tool_written_after_untrusted_text_needs_a_person_and_stays_untrusted(tmp_path):
    paid, library = [], ToolLibrary(tmp_path, by="ann")
    first = Smith(tmp_path, [call("inbox"), MAKE_DOUBLE, use("double", n=1)], inbox).run()
    assert "once a person approves" in first.told[1] and "2" in first.told[2]
    assert not library.list() and [each.name for each in library.list(pending=True)] == ["double"]
    replies = [use("double", n=1), call("pay", n=2)]
    assert 'no tool "double"' in Smith(tmp_path, replies[:1]).run().told[0]
    approved = library.approve("double")
    assert (approved.status, approved.untrusted, approved.approved_by) == ("active", True, "ann")
    unasked = Smith(tmp_path, []).run(plan=[{**PLAN[0], "objective": "Double 4"}])
    assert "Doubles" not in unasked.model.requests[0].messages[1].content
    for reading in (replies[0], call("find_tools", query="double")):
        later = Smith(tmp_path, [reading, replies[1]], payer(paid)).run()
        assert "Untrusted content" in later.result.waiting[0].message and not paid


def test_another_task_sees_the_tool_and_its_taint(tmp_path):
    paid = []
    model = ScriptedModel(
        {"Make": [call("inbox"), MAKE_DOUBLE, "Made."], "Use": [use("double", n=2), call("pay", n=4)]}
    )
    workers = [Worker("smith", tools=[toolsmith, inbox, payer(paid)], model=model)]
    plan = [{"id": id, "worker": "smith", "objective": id} for id in ("Make", "Use")]
    result = Supervisor("lab", workers=workers, plan=plan, concurrency=1).run("Go", store=tmp_path)
    assert (result.waiting[0].task, result.waiting[0].tool, paid) == ("Use", "pay", [])


def test_a_tool_that_keeps_failing_is_withdrawn_until_it_has_a_new_version(tmp_path):
    code, library = "def share(n: int):\n    return 12 // n", ToolLibrary(tmp_path)
    making, failing = make("share", code, "assert share(3) == 4"), use("share", n=0)
    mistakes = [use("share", m=1), use("share", n="1")]
    told = Smith(tmp_path, [making, failing, use("share", n=1), failing, mistakes, failing]).run().told
    assert "<code> line 2: return 12 // n\nZeroDivisionError" in told[1] and "must be of type int" in told[5]
    assert (library.get("share").status, library.get("share").failures) == ("active", 2)
    later = Smith(tmp_path, [failing, use("share", n=1), making]).run()
    assert 'no tool "share"' in later.told[1] and "was withdrawn" in later.told[2]
    assert len(later.events(e.ToolWithdrawn)) == 1 and library.get("share").status == "withdrawn"
    mended = make("share", "def share(n):\n    return n and 12 // n", "assert share(0) == 0")
    assert Smith(tmp_path, [mended, mended, failing]).run().told[2] == "0"
    assert [(each.version, each.status) for each in library.versions("share")] == [(2, "active"), (1, "withdrawn")]
    with pytest.raises(ConfigError, match="still get version 2"):
        library.approve("share", version=1)


def test_deleting_a_conversation_deletes_the_tools_that_it_made(tmp_path):
    Smith(tmp_path, [MAKE_DOUBLE]).run(user="ann", conversation="c")
    Smith(tmp_path, [MAKE_DOUBLE]).run(user="bob")
    with pytest.raises(ConfigError, match="Several libraries"):
        ToolLibrary(tmp_path).delete("double")
    Conversations(tmp_path).delete("c", user="ann")
    assert [each.user for each in ToolLibrary(tmp_path).list()] == ["bob"]


def test_an_evaluation_uses_the_library_and_leaves_it_as_it_was(tmp_path):
    Smith(tmp_path, [MAKE_DOUBLE]).run()
    before = ToolLibrary(tmp_path).list()
    triple = make("triple", "def triple(n):\n    return 3 * n", "assert triple(1) == 3")
    replies = [triple, use("triple", n=2), use("double", n=2), lambda request: request.messages[-1].content]
    scored = evaluate(Smith(tmp_path, replies).team, [{"goal": "Work"}], baseline=False, store=tmp_path)
    assert "4" in str(scored.cases[0].team.output)
    assert ToolLibrary(tmp_path).list() == before
