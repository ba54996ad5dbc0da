import pytest

from furca.engine import memory


@pytest.fixture(autouse=True)
def _roomy_system(monkeypatch):
    """Or else a machine that is short of memory would empty the caches under test."""
    monkeypatch.setattr(memory, "available_memory", memory.total_memory)
