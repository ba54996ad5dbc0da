import pytest

from tests.llamacpp import files


@pytest.fixture(scope="module", params=files.KINDS)
def each_kind(request, tmp_path_factory):
    """A small file with each kind of state."""
    path = tmp_path_factory.mktemp("gguf") / f"{request.param}.gguf"
    return files.write_tiny(path, files.KINDS[request.param])


@pytest.fixture(scope="session")
def smol_gguf():
    return files.converted()
