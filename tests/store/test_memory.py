"""Listing, searching, adding to and deleting from memory."""

import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from chargehand import ConfigError, Memory, StoreError
from chargehand.store import Store
from chargehand.store.journal import CommitBatch
from chargehand.store.memory import NewMemory
from tests.store.kit import sql, stored, tables


@pytest.fixture
def memory(location):
    return Memory(location)


def texts(entries):
    return [each.text for each in entries]


def test_entries_are_listed_newest_first_by_team_and_kind(memory):
    memory.add("legal", "Leases run for five years.")
    memory.add("legal", "Quote the clause.", kind="rule")
    memory.add("sales", "Prices are net.")
    assert texts(memory.list()) == ["Prices are net.", "Quote the clause.", "Leases run for five years."]
    assert texts(memory.list("legal", kind="fact")) == ["Leases run for five years."]
    assert texts(memory.list("sales", query="leases prices")) == ["Prices are net."]


def test_looking_makes_no_store(memory, location):
    assert memory.list() == memory.list(query="anything") == []
    with pytest.raises(ConfigError, match="no entry 1"):
        memory.delete(1)
    assert not (tables(location) or os.path.exists(location))


def test_the_same_text_is_kept_once_even_when_added_side_by_side(memory):
    with ThreadPoolExecutor(4) as pool:
        ids = {
            each.id
            for each in pool.map(lambda text: memory.add("t", text), ["Prices are net.", " prices ARE  net."] * 4)
        }
    assert ids == {each.id for each in memory.list()}
    assert len(ids) == 1


def test_search_ranks_by_relevance_and_knows_word_endings(memory):
    for text in ("The lease needs a notice of 90 days.", "The lease is signed.", "Lunch is at noon.", "Cats purr."):
        memory.add("t", text)
    found = memory.list(query="What notices do the leases need?")
    assert texts(found) == ["The lease needs a notice of 90 days.", "The lease is signed."]


@pytest.mark.parametrize("query", ['"lease', "lease AND NOT", "terms:lease*", "NEAR(lease, -x) ^", "lease\0\ud800"])
def test_a_query_is_only_text(memory, query):
    memory.add("t", "The lease is signed.")
    assert texts(memory.list(query=query)) == ["The lease is signed."]
    assert memory.list(query='"*()') == []


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("Die Kündigungsfrist beträgt drei Monate.", "KUNDIGUNGSFRIST"),
        ("Договор подписан в мае.", "договор"),
        ("租赁合同的期限是五年。", "合同期限"),
        ("我们办公室有猫", "猫"),
        ("契約の期間は五年です。", "期間はどれくらい"),
        ("계약은 오년입니다", "계약"),
        ("สัญญาเช่ามีอายุห้าปี", "สัญญา"),
        ("किराया हर महीने देना है", "किराया"),
    ],
)
def test_search_works_in_other_scripts(memory, text, query):
    for each in (text, "Lunch is at noon.", "天气很好", "कार लाल"):
        memory.add("t", each)
    assert texts(memory.list(query=query)) == [text]


def test_secrets_are_redacted(memory, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "tok-4f9a8b7c6d")
    assert memory.add("t", "Sign in with tok-4f9a8b7c6d.").text == "Sign in with [redacted]."
    assert memory.list(query="4f9a8b7c6d") == []


def test_deleted_text_leaves_the_file_and_its_index(tmp_path):
    memory = Memory(tmp_path / "store")
    entries = [memory.add("t", f"Patient zq{n:03}xv has {'a note ' * (n % 90)}") for n in range(150)]
    with closing(sqlite3.connect(tmp_path / "store" / "journal.db")) as other:
        other.execute("SELECT count(*) FROM runs").fetchall()  # so that closing the store doesn't clear the log
        memory.delete(*(each.id for each in entries[1:]))
        raw = b"".join(path.read_bytes() for path in (tmp_path / "store").glob("journal.db*"))
    assert [n for n in range(150) if f"{n:03}xv".encode() in raw] == [0]
    assert raw.count(b"xv") == 3  # the text, its words and the index
    assert list(memory.list(query="patient")) == entries[:1]
    assert memory.add("t", "New").id > entries[-1].id


def test_a_deleted_entry_is_no_longer_stored_or_found(memory, location):
    gone, kept = memory.add("t", "Patient zq1xv is ill."), memory.add("t", "Patient zq2xv is well.")
    memory.delete(gone.id)
    assert list(memory.list(query="patient")) == [kept]
    assert [name in stored(location) for name in (b"zq1xv", b"zq2xv")] == [False, True]


def test_runs_leave_entries_of_which_the_oldest_make_way(memory, monkeypatch):
    monkeypatch.setattr("chargehand.store.memory.MOST_REMEMBERED", 2)
    added = memory.add("t", "The lease is signed.")
    goals = ["Find the lease of the mill", "Find the lease of the barn", "Count the sheep"]
    with Store() as store:
        for goal in goals:
            journal = store.create(goal, "t", goal)
            memories = [NewMemory(goal, "outcome", "Done.", goal, untrusted=True, reads=())]
            journal.commit(CommitBatch(1, 1.0, ["{}"], {}, "succeeded", 0, None, (), memories, None))
        found = store.memories.relevant("Whose are the barn leases?", "t", None, "", 5)
        assert [each.run for each in found] == goals[1:2]
    assert [(each.run, each.untrusted) for each in memory.list()[:2]] == [(goals[2], True), (goals[1], True)]
    assert memory.list()[2:] == [added]


def test_an_unknown_id_deletes_nothing(memory):
    entry = memory.add("t", "Prices are net.")
    with pytest.raises(ConfigError, match="no entry 99, so nothing was deleted"):
        memory.delete(entry.id, 99)
    assert list(memory.list()) == [entry]


def test_a_team_takes_only_so_many_rules(memory):
    for number in range(30):
        memory.add("t", f"Rule {number}", kind="rule")
    with pytest.raises(ConfigError, match="30 rules, the limit"):
        memory.add("t", "One more", kind="rule")
    assert memory.add("other", "One more", kind="rule").team == "other"


@pytest.mark.parametrize(
    ("act", "complaint"),
    [
        (lambda memory: memory.add("t", " "), "1 to 1,000 characters"),
        (lambda memory: memory.add("t", "x" * 501, kind="rule"), "1 to 500 characters"),
        (lambda memory: memory.add("t", "Won", kind="outcome"), "fact"),
        (lambda memory: memory.add(None, "Text"), "team's name"),
        (lambda memory: memory.list(kind="facts"), "kind"),
        (lambda memory: memory.list(query=3), "query is text"),
        (lambda memory: memory.delete("1"), "whole number"),
    ],
)
def test_a_bad_call_says_what_is_wrong(memory, act, complaint):
    with pytest.raises(ConfigError, match=complaint):
        act(memory)


def test_a_damaged_entry_is_named_and_can_be_deleted(memory, location):
    entry = memory.add("t", "Prices are net.")
    sql(location, "UPDATE memory SET evidence = '[{'")
    with pytest.raises(StoreError, match="entry 1 of its memory"):
        memory.list()
    memory.delete(entry.id)
    assert memory.list() == []
