"""What pooled code leaves open is finished before the run returns."""

import gzip
import lzma
import tarfile
import zipfile

import pytest

JOBS = """
import atexit, gzip, io, logging, logging.handlers, lzma, os, tarfile, time, zipfile

kept = {}

def note(name):
    with open(name, "a") as file:
        file.write("ran")

atexit.register(note, "imported")

def leave(task):
    kept["gz"] = gzip.open("a.gz", "wt")
    kept["gz"].write("text")
    kept["xz"] = lzma.open("a.xz", "wb")
    kept["xz"].write(b"data")
    kept["zip"] = zipfile.ZipFile("a.zip", "w")
    kept["zip"].writestr("member", "zipped")
    kept["tar"] = tarfile.open("a.tgz", "w:gz")
    kept["tar"].addfile(tarfile.TarInfo("member"))
    log = logging.getLogger("own")
    log.addHandler(logging.handlers.MemoryHandler(100, target=logging.FileHandler("own.log")))
    log.warning("logged")
    atexit.register(note, "hook")

def share(task):
    kept["gz"] = gzip.open("shared.gz", "at")
    note(task.id)
    while not (os.path.exists("a") and os.path.exists("b")):
        time.sleep(0.01)
"""


@pytest.mark.parametrize("keywords", ["", "warm=2", "setup=int"])
def test_files_handlers_and_exit_hooks_of_a_call_are_finished(write, launch, tmp_path, keywords):
    write("chores.py", JOBS)
    source = f"""
import chores
from chargehand import Supervisor, worker
print(Supervisor("t", workers=[worker(chores.leave, {keywords})]).run("Go").status)
"""
    assert launch("-c", source).communicate(timeout=60) == ("succeeded\n", "")
    assert gzip.decompress((tmp_path / "a.gz").read_bytes()) == b"text"
    assert lzma.decompress((tmp_path / "a.xz").read_bytes()) == b"data"
    with zipfile.ZipFile(tmp_path / "a.zip") as zipped, tarfile.open(tmp_path / "a.tgz") as tarred:
        assert (zipped.read("member"), tarred.getnames()) == (b"zipped", ["member"])
    assert [(tmp_path / name).read_text() for name in ("own.log", "hook", "imported")] == ["logged\n", "ran", "ran"]


def test_two_processes_that_keep_one_compressed_file_open_do_not_succeed(write, launch):
    write("chores.py", JOBS)
    source = """
import chores
from chargehand import Supervisor, worker
plan = [{"id": id, "worker": "share", "objective": id} for id in "ab"]
result = Supervisor("t", workers=[worker(chores.share, attempts=1)]).run("Go", plan=plan)
print(result.status, result.error.message)
"""
    out, _ = launch("-c", source).communicate(timeout=60)
    assert out.startswith("partial") and "'shared.gz' is kept open by several pool processes" in out
