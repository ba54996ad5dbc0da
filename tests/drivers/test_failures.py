"""Each kind of failure, in the shapes that the providers document, and its attempts."""

import email.utils
import json
import logging
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import furca
from furca import Message, Text
from furca.drivers import ChatRequest, ProviderError
from furca.drivers.retries import Retries
from tests.drivers.provider import PATIENCE, Provider, Silence, Streamed, Whole, hosted
from tests.drivers.streams import events

ASK = ChatRequest(messages=(Message("user", "Hi"),))
TRANSIENT = ("rate_limited", "overloaded", "timeout", "network", "server_error")

# Status, type, code, message and kind.
OPENAI = [
    (400, "invalid_request_error", "invalid_value", "Bad temperature.", "invalid_request"),
    (400, "invalid_request_error", "context_length_exceeded", "Too long.", "context_overflow"),
    (401, "invalid_request_error", "invalid_api_key", "Incorrect API key.", "authentication"),
    (403, "request_forbidden", "unsupported_country_region_territory", "No.", "authentication"),
    (404, "invalid_request_error", "model_not_found", "No such model.", "invalid_request"),
    (408, "server_error", None, "Request timed out.", "timeout"),
    (429, "requests", "rate_limit_exceeded", "Rate limit reached.", "rate_limited"),
    (429, "rate_limit_error", "slow_down", "Slow down.", "rate_limited"),
    (429, "insufficient_quota", "insufficient_quota", "Quota exceeded.", "authentication"),
    (429, None, "credit_balance_exhausted", "No credits.", "authentication"),
    (429, None, "project_spend_limit_exceeded", "Limit reached.", "authentication"),
    (500, "server_error", None, "The server had an error.", "server_error"),
    (503, "server_error", None, "The engine is currently overloaded.", "overloaded"),
]
ANTHROPIC = [
    (400, "invalid_request_error", None, "messages: Field required", "invalid_request"),
    (400, "invalid_request_error", None, "prompt is too long: 9 tokens > 8", "context_overflow"),
    (401, "authentication_error", None, "invalid x-api-key", "authentication"),
    (402, "billing_error", None, "Check your payment details.", "authentication"),
    (403, "permission_error", None, "Not allowed.", "authentication"),
    (404, "not_found_error", None, "model: m", "invalid_request"),
    (413, "request_too_large", None, "Too many bytes.", "invalid_request"),
    (429, "rate_limit_error", None, "Rate limited.", "rate_limited"),
    (429, "rate_limit_error", "enforced_spend_limit_reached", "Spent.", "authentication"),
    (500, "api_error", None, "Internal server error", "server_error"),
    (504, "timeout_error", None, "Request timed out.", "timeout"),
    (529, "overloaded_error", None, "Overloaded", "overloaded"),
]
DOCUMENTED = {"openai": OPENAI, "openai-responses": OPENAI, "anthropic": ANTHROPIC}


def error_body(driver_id, kind, code, message):
    if driver_id != "anthropic":
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
    details = {"details": {"error_code": code}} if code else {}
    return {"type": "error", "error": {"type": kind, "message": message, **details}}


def failure(driver, sink=lambda _: None):
    with pytest.raises(ProviderError) as caught:
        driver.complete_streaming(ASK, sink)
    error = caught.value
    assert error.transient == (error.kind in TRANSIENT)
    assert len(str(error).splitlines()) == 1
    return error


def first_text_at(stream):
    return next(at for at, event in enumerate(stream) if "One" in str(event))


@pytest.mark.parametrize(
    ("driver_id", "row"),
    [pytest.param(d, row, id=f"{d} {row[:3]}") for d, rows in DOCUMENTED.items() for row in rows],
)
def test_a_documented_error_has_its_kind_and_attempts(provider, drivers, driver_id, row):
    status, *fields, kind = row
    provider.answer(Whole(status, error_body(driver_id, *fields)))
    error = failure(drivers[driver_id])
    assert (error.kind, error.status) == (kind, status)
    assert len(provider.bodies) == (4 if kind in TRANSIENT else 1)
    assert fields[-1].rstrip(".") in str(error)


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (Whole(502, "<html>\n<h1>Bad Gateway</h1>" + "x" * 100_000), "server_error"),
        (Whole(500, ""), "server_error"),
        (Whole(422, {"detail": [{"msg": "Field required"}]}), "invalid_request"),
        (Whole(200, "<html>Sign in</html>"), "bad_response"),
        (Whole(200, {"error": {"code": 429, "message": "Busy."}}), "rate_limited"),
        (Whole(307, "", {"location": "/elsewhere"}), "bad_response"),
        (Streamed(["{oops"]), "bad_response"),
        (Streamed(["[1]"]), "bad_response"),
        (Streamed(['{"type": 7, "choices": 7}']), "bad_response"),
        (Streamed([]), "network"),
        (Streamed([], then="drop"), "network"),
    ],
)
def test_what_no_document_promises_has_a_kind_too(provider, driver, answer, kind):
    provider.answer(answer)
    error = failure(driver)
    assert (error.kind, len(provider.bodies)) == (kind, 4 if kind in TRANSIENT else 1)
    assert len(str(error)) < 600


def failed(code):
    error = {"code": code, "message": "Sorry."}
    return {"type": "response.failed", "response": {"status": "failed", "error": error}}


@pytest.mark.parametrize(
    ("driver_id", "event", "kind"),
    [
        ("openai", error_body("openai", "server_error", None, "Sorry."), "server_error"),
        ("openai-responses", failed("server_error"), "server_error"),
        ("openai-responses", failed("rate_limit_exceeded"), "rate_limited"),
        ("openai-responses", failed("invalid_prompt"), "invalid_request"),
        ("openai-responses", failed("context_length_exceeded"), "context_overflow"),
        ("openai-responses", {"type": "error", "code": "server_is_overloaded"}, "overloaded"),
        ("anthropic", error_body("anthropic", "overloaded_error", None, "Full."), "overloaded"),
        ("anthropic", error_body("anthropic", "api_error", None, "Sorry."), "server_error"),
    ],
)
def test_an_error_event_is_retried_only_before_a_delta(provider, drivers, driver_id, event, kind):
    stream = events(driver_id, "One two.")
    at = first_text_at(stream)
    for count, attempts, texts in ((at, 4 if kind in TRANSIENT else 1, []), (at + 1, 1, ["One"])):
        provider.answer(Streamed([*stream[:count], event, *stream[count:]]))
        deltas = []
        assert (failure(drivers[driver_id], deltas.append).kind) == kind
        assert len(provider.bodies) == attempts
        assert [delta.event for delta in deltas[1:]] == list(map(Text, texts))


@pytest.mark.parametrize("then", ["end", "drop"])
def test_a_stream_that_ends_anywhere_short_is_a_failure(provider, driver, then):
    stream = events(driver.id, "One two.")
    # Some servers leave out [DONE], after which nothing could have come.
    for count in range(len(stream) - (then == "end" and stream[-1] == "[DONE]")):
        provider.answer(Streamed(stream[:count], then))
        assert failure(driver).kind == "network"
        assert len(provider.bodies) == (1 if count > first_text_at(stream) else 4)


def test_a_reply_that_a_filter_ends_is_not_taken_for_finished(provider, driver):
    old, new = {
        "openai": ("length", "content_filter"),
        "openai-responses": ("max_output_tokens", "content_filter"),
        "anthropic": ("max_tokens", "refusal"),
    }[driver.id]
    text = json.dumps(events(driver.id, "One", cut=True))
    provider.answer(Streamed(json.loads(text.replace(old, new))))
    assert "content filter" in str(failure(driver))
    assert len(provider.bodies) == 1


def test_a_retry_that_works_is_invisible(provider, driver):
    good = Streamed(events(driver.id, "Fine."))
    provider.answer(Whole(429, ""), Streamed(good.events[:1], "drop"), Whole(503, ""), good)
    deltas = []
    assert driver.complete_streaming(ASK, deltas.append).choices[0].text == "Fine."
    assert len(deltas) == 3
    assert provider.bodies == provider.bodies[:1] * 4


def test_backoff_doubles_up_to_its_cap():
    error, retries = ProviderError("overloaded", ""), Retries(attempts=8)
    for attempt, ceiling in enumerate([0.5, 1, 2, 4, 8, 8, 8], 1):
        assert 0.75 * ceiling <= retries.delay_seconds(error, attempt) <= ceiling
    assert retries.delay_seconds(error, 8) is None


@pytest.mark.parametrize("header", [{"retry-after": "0.05"}, {"retry-after-ms": "50"}])
def test_retry_after_is_waited_for(provider, drivers, header):
    times = []
    limited, good = Whole(429, "", header), Streamed(events("openai", "Fine."))
    provider.answer(lambda _: times.append(time.monotonic()) or (good if times[1:] else limited))
    drivers["openai"].complete(ASK)
    assert times[1] - times[0] >= 0.05


def test_a_long_retry_after_is_the_callers_to_wait_for(provider, driver):
    for value in ("3600", email.utils.formatdate(time.time() + 3600, usegmt=True)):
        provider.answer(Whole(429, "", {"retry-after": value}))
        assert failure(driver).retry_after_seconds == pytest.approx(3600, abs=PATIENCE)
        assert len(provider.bodies) == 1


def test_silence_times_out_and_is_retried_only_before_a_delta(driver):
    stream = events(driver.id, "One two.")
    # A request that was given up may arrive late, so no other test shares this provider.
    with Provider() as provider:
        with hosted(driver.id, provider.url, timeout_seconds=0.05, attempts=2) as hasty:
            provider.answer(Silence())
            error = failure(hasty)
        assert (error.kind, "2 attempts" in str(error)) == ("timeout", True)
        with hosted(driver.id, provider.url, timeout_seconds=0.3, attempts=100) as hasty:
            provider.answer(Streamed(stream[: first_text_at(stream) + 1], "silent"))
            deltas = []
            assert failure(hasty, deltas.append).kind == "timeout"
        assert [delta.event for delta in deltas[1:]] == [Text("One")]


def test_a_port_that_refuses_is_a_network_failure(driver):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        origin = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with hosted(driver.id, origin, attempts=3) as unreachable:
            error = failure(unreachable)
    assert (error.kind, origin in str(error), "3 attempts" in str(error)) == ("network", True, True)


@pytest.mark.parametrize("sent", [None, "opening", "text"])
def test_a_cancel_hangs_up_on_a_silent_provider(provider, driver, sent):
    stream = events(driver.id, "One two.")
    count = first_text_at(stream) + (sent == "text")
    provider.answer(Streamed(stream[:count], "silent") if sent else Silence())
    call = driver.prepare(ASK)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(call.run, lambda _: None)
        assert provider.silent.wait(PATIENCE)
        call.cancel()
        assert running.result(PATIENCE).choices[0].ending.reason == "cancelled"
    assert provider.hung_up.wait(PATIENCE)
    assert len(provider.bodies) == 1


def test_a_cancel_ends_the_wait_between_attempts(provider, driver, caplog, monkeypatch):
    provider.answer(Whole(429, "", {"retry-after": "60"}))
    call = driver.prepare(ASK)
    caplog.set_level(logging.INFO, "furca.drivers")
    monkeypatch.setattr(logging.getLogger("furca.drivers"), "filters", [lambda _: call.cancel()])
    with ThreadPoolExecutor(1) as thread:
        response = thread.submit(call.run, lambda _: None).result(50)
    assert (response.choices[0].ending.reason, len(provider.bodies)) == ("cancelled", 1)


def test_closing_a_driver_ends_its_calls(provider):
    provider.answer(Silence())
    with ThreadPoolExecutor(1) as thread:
        with hosted("openai", provider.url) as driver:
            running = thread.submit(driver.complete, ASK)
            assert provider.silent.wait(PATIENCE)
        with pytest.raises(furca.InvalidInputError, match="closed"):
            running.result(PATIENCE)
    assert provider.hung_up.wait(PATIENCE)
