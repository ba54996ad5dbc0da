import pytest


@pytest.fixture
def own_home(tmp_path, monkeypatch):
    """A home with no other test's jobs in it."""
    monkeypatch.setenv("FURCA_HOME", str(tmp_path / "home"))
    return tmp_path / "home"
