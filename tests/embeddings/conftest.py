import pytest

import furca
from tests.embeddings.support import write_encoder


@pytest.fixture(scope="package")
def encoder_folder(tmp_path_factory):
    prompts = {"prompts": {"query": "query: "}}
    return write_encoder(tmp_path_factory.mktemp("models") / "encoder", prompts=prompts)


@pytest.fixture(scope="package")
def encoder(encoder_folder):
    with furca.load(encoder_folder, threads=2) as model:
        yield model
