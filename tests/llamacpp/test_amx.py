"""Some compilers build a llama.cpp that crashes in its AMX kernels."""

import pytest

from furca.backends.llamacpp import binding, trial
from furca.core.errors import FurcaWarning
from tests import tiny
from tests.llamacpp import files
from tests.llamacpp.near import load

pytestmark = pytest.mark.full


@pytest.fixture
def faulty_build(tmp_path, monkeypatch):
    files.ready()
    child = tmp_path / "child.py"
    child.write_text(
        "import resource, signal\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "signal.raise_signal(signal.SIGILL)\n"
    )
    monkeypatch.setattr(trial, "_AMX_CHILD", child)
    monkeypatch.setattr(binding, "has_amx", lambda: True)
    monkeypatch.setattr(trial, "amx_crashes", trial.amx_crashes.__wrapped__)


def test_a_faulty_build_warns_and_runs_without_amx(faulty_build, tmp_path, monkeypatch):
    api, repacked = binding.llama(), []
    original = api.llama_model_load_from_file

    def noting(path, settings):
        repacked.append(settings.use_extra_bufts)
        return original(path, settings)

    monkeypatch.setattr(api, "llama_model_load_from_file", noting)
    path = files.write_tiny(tmp_path / "tiny-F32.gguf")
    with pytest.warns(FurcaWarning, match="AMX.*CXXFLAGS"), load(path) as model:
        assert model.logits(tiny.tokens(9)).any()
    assert repacked[-1] is False


def test_a_sound_build_keeps_its_kernels():
    files.ready()
    assert not trial.amx_crashes()
    if binding.has_amx():
        assert trial._status_of(trial._AMX_CHILD) == 0
