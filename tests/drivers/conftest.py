import pytest

from tests.drivers.provider import HOSTED, Provider, Whole, hosted


@pytest.fixture(scope="package")
def shared_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture(autouse=True)
def provider(shared_provider, monkeypatch):
    """The environment names it, so that no test can reach a real provider or use a real key."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{shared_provider.url}/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", shared_provider.url)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    shared_provider.answer(Whole(418, "Nothing was to be sent."))
    return shared_provider


@pytest.fixture(scope="package")
def drivers(shared_provider):
    """One of each protocol, by its id, for the mock."""
    opened = {each: hosted(each, shared_provider.url, api_key="") for each in HOSTED}
    yield opened
    for driver in opened.values():
        driver.close()


@pytest.fixture(params=HOSTED)
def driver(request, drivers):
    return drivers[request.param]
