"""Which change is reviewed, and what is listed as left out."""

import pytest

from chargehand import ConfigError, load_team
from chargehand.testing import ScriptedModel
from tests.review.kit import APP, FLAWED, NOTHING, Repo, found, gaps, lines, replying, shown


def test_a_base_means_the_merge_base_against_the_working_tree(repo):
    repo.git("branch", "feature")
    repo.write("later_on_main.py", "a = 1\n")
    repo.commit()
    repo.git("switch", "feature")
    repo.write("committed.py", "b = 1\n")
    repo.commit()
    repo.write("staged.py", "c = 1\n")
    repo.git("add", "staged.py")
    repo.write("app.py", FLAWED)
    repo.write("untracked.py", "d = 1\n")
    repo.write(".git/info/exclude", "ignored.py\n")
    repo.write("ignored.py", "e = 1\n")
    report = repo.report(base="main")
    assert report["files"] == ["app.py", "committed.py", "staged.py", "untracked.py"]
    assert report["not_reviewed"] == []


def test_with_no_base_uncommitted_changes_come_before_the_default_branch(repo):
    repo.git("switch", "-c", "feature")
    repo.write("committed.py", "b = 1\n")
    repo.commit()
    repo.write("report.md", "")
    report = repo.report()
    assert (report["base"], report["files"]) == ("main", ["committed.py"])
    repo.write("app.py", FLAWED)
    report = repo.report()
    assert (report["base"], report["files"]) == ("HEAD", ["app.py"])


def test_the_store_is_no_part_of_the_change(repo, monkeypatch):
    monkeypatch.setenv("CHARGEHAND_STORE", str(repo.root / "runs"))
    repo.write(".chargehand/notes.txt", "old")
    repo.review()
    report = repo.report()
    assert (report["base"], report["files"], report["not_reviewed"]) == ("main", [], [])


def test_a_repository_with_no_commit_is_all_new(repo, tmp_path):
    new = Repo(tmp_path / "new")
    new.write("staged.py", "a = 1\n")
    new.git("init")
    new.git("add", "staged.py")
    new.write("untracked.py", "b = 1\n")
    assert new.report()["files"] == ["staged.py", "untracked.py"]


def test_an_empty_diff_needs_no_model(repo):
    result = load_team("review").run("Review it", files=repo.root)
    assert result.status == "succeeded"
    assert "No changes to review since `main`" in result.output["report"]["text"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"base": "mian"}, '"mian" is not a commit'),
        ({"base": "--output=x"}, "is not a commit"),
        ({"base": ""}, "is not a commit"),
        ({"base": 7}, "inputs are wrong"),
        ({"fail_on": "hihg"}, 'Did you mean "high"'),
        ({"format": "html"}, "markdown, sarif"),
        ({"piece_size": 0}, "at least 200"),
    ],
)
def test_bad_inputs_are_refused(repo, inputs, message):
    with pytest.raises(ConfigError, match=message):
        repo.review(**inputs)


def test_a_folder_that_is_no_checkout_is_refused(repo, tmp_path):
    Repo(tmp_path / "plain").write("a.py", "a = 1\n")
    with pytest.raises(ConfigError, match="not in a git repository"):
        Repo(tmp_path / "plain").review()
    with pytest.raises(ConfigError, match="no working tree"):
        repo.review(folder=".git")


def test_a_shallow_clone_is_told_to_fetch_its_history(repo, tmp_path):
    repo.git("switch", "-c", "feature")
    repo.write("app.py", FLAWED)
    repo.commit()
    repo.git("clone", "--depth=1", "--no-single-branch", repo.root.as_uri(), str(tmp_path / "clone"))
    with pytest.raises(ConfigError, match=r"shallow clone has no merge base.*--unshallow"):
        Repo(tmp_path / "clone").review(base="origin/main")
    with pytest.raises(ConfigError, match='Did you mean "origin/main"'):
        Repo(tmp_path / "clone").review(base="main")


def test_a_clean_tree_with_no_default_branch_is_not_a_clean_review(repo):
    repo.git("branch", "-m", "feature")
    with pytest.raises(ConfigError, match="no default branch"):
        repo.review()


@pytest.mark.parametrize("tracked", [True, False])
def test_every_file_that_is_left_out_is_listed_with_the_reason(repo, tracked):
    repo.write(".gitattributes", "made/** linguist-generated\nkept.lock -linguist-generated\n")
    for name in ("gone", "moved", "emptied", "script"):
        repo.write(f"{name}.py", lines(5, name))
    repo.commit()
    repo.git("rm", "gone.py")
    repo.git("mv", "moved.py", "here.py")
    repo.write("emptied.py", "")
    (repo.root / "script.py").chmod(0o755)
    repo.write("logo.png", b"\x89PNG\0\0")
    repo.write("uv.lock", "a\n")
    repo.write("kept.lock", "a\n")
    repo.write("made/client.py", "a = 1\n")
    repo.write("long.py", lines(10_000))
    repo.write("wide.js", "x" * 3000)
    repo.write("empty.py", "")
    (repo.root / "link").symlink_to("app.py")
    if tracked:
        repo.git("add", "-A")
    report = repo.report()
    assert report["files"] == ["emptied.py", "gone.py", "kept.lock", "made/client.py", "uv.lock", "wide.js"]
    assert gaps(report) == {
        "empty.py": "empty",
        "here.py": "renamed with no line changed",
        "link": "symbolic link",
        "logo.png": "binary",
        "long.py": "its diff is over 200 kB",
        "script.py": "no line changed, but its mode is now 100755",
    }
    assert "5 files were left out" in report["text"]
    assert [gap["file"] for gap in report["not_reviewed"] if gap["failed"]] == ["long.py"]


@pytest.mark.parametrize(
    ("files", "length", "message"), [(2001, 1, "2,001 files"), (15, 6000, "over 2 MB"), (1, 6000, "at most 150")]
)
def test_a_change_past_a_limit_is_refused_before_any_call(repo, files, length, message):
    for number in range(files):
        repo.write(f"{number}.py", lines(length))
    model = replying()
    with pytest.raises(ConfigError, match=message):
        repo.review(model, piece_size=500)
    assert model.requests == []


@pytest.mark.parametrize("tracked", [True, False])
@pytest.mark.parametrize("name", ["my app.py", "größe/数.py", "-[a]*.py"])
def test_odd_names_and_line_ends_keep_their_lines(repo, name, tracked):
    repo.write(name, FLAWED.replace("import db", "import db\f").replace("\n", "\r\n").rstrip())
    if tracked:
        repo.git("add", "-A")
    [finding] = repo.report(replying(found(file=name)))["findings"]
    assert (finding["file"], finding["line"], finding["quote"]) == (name, 6, FLAWED.splitlines()[5])


def test_a_renamed_file_is_reviewed_where_it_changed(repo):
    repo.write("app.py", lines(40) + APP)
    repo.commit()
    repo.git("mv", "app.py", "new name.py")
    repo.write("new name.py", lines(40) + FLAWED)
    model = replying(found(file="new name.py", line=46))
    [finding] = repo.report(model)["findings"]
    assert (finding["file"], finding["line"]) == ("new name.py", 46)
    assert "renamed from app.py" in shown(model)[0]
    assert "value_1 " not in shown(model)[0]


def test_a_subfolder_limits_the_review_and_paths_stay_the_repositorys(repo):
    repo.write("service/app.py", APP)
    repo.commit()
    repo.write("service/app.py", FLAWED)
    repo.write("service/new.py", "a = 1\n")
    repo.write("app.py", FLAWED)
    report = repo.report(replying(found()), folder="service")
    assert report["files"] == ["service/app.py", "service/new.py"]
    assert report["findings"][0]["file"] == "service/app.py"
    assert "under `service/`" in report["text"]


def test_every_changed_line_reaches_a_reviewer_in_a_bounded_piece(repo):
    repo.write("big.py", lines(150, "old") + lines(30, "same") + lines(100, "tail"))
    repo.commit()
    repo.write("big.py", lines(120, "new") + lines(30, "same"))
    model = ScriptedModel({"": NOTHING})
    repo.review(model, piece_size=1000)
    seen = [
        request.messages[1].content for request in model.requests if '"security", one' in request.messages[0].content
    ]
    changed = lines(150, "old") + lines(100, "tail") + lines(120, "new")
    assert [line for line in changed.splitlines() if line not in "".join(seen)] == []
    assert max(map(len, seen)) < 1400
