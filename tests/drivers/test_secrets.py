"""A key goes into one header, and nowhere else."""

import base64
import logging
import pickle
import traceback
from dataclasses import replace

import pytest

import furca
from furca.drivers import ChatRequest, ModelSpec, ProviderError, open_driver
from furca.drivers.providers import OpenAIDriver
from tests.drivers.provider import HOSTED, Streamed, Whole
from tests.drivers.streams import events

KEY = "sk-made/up-Zq7Xw9Yv"
ASK = ChatRequest(messages=(furca.Message("user", "Hi"),))


def everything_in(error):
    causes = []
    while error:
        causes += [repr(error), str(pickle.dumps(error)), *traceback.format_exception(error)]
        error = error.__cause__ or error.__context__
    return "".join(causes)


@pytest.mark.parametrize("driver_id", HOSTED)
def test_a_key_that_the_provider_quotes_is_in_no_log_error_repr_or_file(
    provider, driver_id, monkeypatch, caplog, tmp_path
):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv(f"{driver_id.partition('-')[0].upper()}_API_KEY", f"{KEY}\n")
    quoting = {"error": {"message": f"Wrong key {KEY}, or sk-ma*****w9Yv."}}
    shown = []
    with furca.Agent(f"{driver_id}:m", log=tmp_path / "log", options={"backoff_seconds": 0}) as a:
        for answer in (
            Whole(401, quoting),
            Whole(500, "x" * 390 + KEY),
            Whole(200, KEY.replace("/", "%2F")),
            Streamed([quoting]),
            Streamed([{"type": [KEY], "choices": KEY}]),
        ):
            provider.answer(answer)
            with pytest.raises(ProviderError) as caught:
                a.run("Hi")
            shown.append(everything_in(caught.value))
        provider.answer(Streamed(events(driver_id, "Fine.")))
        a.resume()
    [(path, headers)] = provider.heads
    assert (headers["x-api-key"], headers["authorization"], path) == {
        "openai": (None, f"Bearer {KEY}", "/v1/chat/completions"),
        "openai-responses": (None, f"Bearer {KEY}", "/v1/responses"),
        "anthropic": (KEY, None, "/v1/messages"),
    }[driver_id]
    with open_driver(f"{driver_id}:m") as driver:
        shown += [repr(driver), repr(vars(driver)), repr(vars(driver.prepare(ASK)))]
    assert "Trying again" in caplog.text and "Wrong key [hidden]" in shown[0]
    for text in (*shown, caplog.text, (tmp_path / "log").read_text()):
        assert "sk-ma" not in text and "w9Yv" not in text


def test_a_password_in_the_address_is_a_key_too(provider, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    address = provider.url.replace("//", "//me:open-sesame@")
    monkeypatch.setenv("OPENAI_BASE_URL", address)
    provider.answer(Whole(401, "Not open-sesame."))
    with open_driver("openai:m") as driver, pytest.raises(ProviderError) as caught:
        driver.complete(ASK)
    sent = provider.heads[0][1]["authorization"].removeprefix("Basic ")
    assert base64.b64decode(sent) == b"me:open-sesame"
    assert "sesame" not in everything_in(caught.value) + repr(driver) + caplog.text
    with pytest.raises(furca.InvalidInputError, match="no credentials"):
        ModelSpec("openai", "m", address)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("OPENAI_API_KEY", f"{KEY}\nmore"),
        ("OPENAI_API_KEY", f"“{KEY}”"),
        ("OPENAI_BASE_URL", KEY),
        ("OPENAI_BASE_URL", f"{{url}}?key={KEY}"),
    ],
)
def test_a_mistyped_variable_is_named_but_not_quoted(provider, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value.format(url=provider.url))
    with pytest.raises(furca.InvalidInputError, match=variable) as caught:
        open_driver("openai:m")
    assert "sk-ma" not in everything_in(caught.value)


def test_only_the_providers_own_address_needs_a_key(provider, monkeypatch):
    provider.answer(Streamed(events("openai", "Fine.")))
    with open_driver("openai:m") as driver:
        driver.complete(ASK)
    assert "authorization" not in provider.heads[0][1]
    mocked = replace(OpenAIDriver.provider, default_url=provider.url)
    monkeypatch.setattr(OpenAIDriver, "provider", mocked)
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(ProviderError, match="Set OPENAI_API_KEY") as caught:
        open_driver("openai:m")
    assert caught.value.kind == "authentication"
