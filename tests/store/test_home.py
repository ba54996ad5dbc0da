from pathlib import Path

import platformdirs

from furca.store.home import home


def test_the_variable_is_read_at_each_call(tmp_path, monkeypatch):
    assert home() == tmp_path / "home"
    monkeypatch.setenv("FURCA_HOME", "~/elsewhere")
    assert home() == (Path.home() / "elsewhere").resolve()


def test_the_default_is_the_users_cache_folder(monkeypatch):
    monkeypatch.setenv("FURCA_HOME", "")
    assert home() == platformdirs.user_cache_path("furca")
