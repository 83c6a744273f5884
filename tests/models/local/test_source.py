"""Names of models, and the checks that need nothing loaded."""

from pathlib import Path

import pytest

from chargehand.contracts.errors import ConfigError
from chargehand.models.local import LocalModel, is_ready, source


def test_is_ready_once_the_default_is_converted_and_the_extra_is_there(monkeypatch):
    assert not is_ready()
    target = Path(source.locate(None).target)
    target.parent.mkdir(parents=True)
    target.touch()
    assert is_ready()
    monkeypatch.setattr(source, "find_spec", lambda name: None)
    assert not is_ready()
    with pytest.raises(ConfigError, match="uv sync --extra local"):
        LocalModel().check()


def test_the_cache_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.delenv("CHARGEHAND_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert Path(source.locate(None).target).parent == tmp_path / "chargehand" / "models"


@pytest.mark.parametrize("name", ["absent", "./a/b", "models/absent.gguf", "/no/such/folder", "a\0b"])
def test_a_missing_path(name):
    with pytest.raises(ConfigError, match="does not exist"):
        LocalModel(name).check()


def test_a_folder_must_hold_one_real_model(tmp_path):
    with pytest.raises(ConfigError, match="holds no GGUF"):
        source.locate(str(tmp_path))
    (tmp_path / "a.gguf").write_text("<html>")
    with pytest.raises(ConfigError, match="not a GGUF file"):
        source.locate(str(tmp_path))
    (tmp_path / "a.gguf").write_text("GGUF")
    assert source.locate(str(tmp_path)).target == str(tmp_path / "a.gguf")
    (tmp_path / "b.gguf").write_text("GGUF")
    with pytest.raises(ConfigError, match=r"several models: a\.gguf, b\.gguf"):
        source.locate(str(tmp_path))


def test_a_split_model_is_chosen_whole():
    parts = ["m-Q8_0-00001-of-00002.gguf", "m-Q8_0-00002-of-00002.gguf"]
    assert source.choose_gguf([*parts, "m-Q4_0.gguf", "mmproj-Q8_0.gguf"], "q8_0", "a/b") == parts


def test_overrides_replace_fields_of_the_profile():
    assert LocalModel(None, context_tokens=4096).profile.context_tokens == 4096
    with pytest.raises(ConfigError, match='Did you mean "timeout"'):
        LocalModel(None, timeot=3)
