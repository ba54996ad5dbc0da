import gzip
import threading

import pytest

from tests.jobs.blocks.support import failure, run, serving

FETCH = "done(fetch(input))"


def moved(location):
    return 302, {"location": location}, b""


def endless(handler):
    handler.send_response(200)
    handler.end_headers()
    while True:
        handler.wfile.write(b"a" * 65536)


@pytest.fixture(scope="module")
def other():
    with serving({"/api/a": (200, {}, b"other")}) as server:
        yield server


@pytest.fixture(scope="module")
def site(other):
    routes = {
        "/api/a": (200, {"content-type": "text/plain; charset=cp1252"}, b"caf\xe9"),
        "/api/binary": (200, {}, b"\xff\x00"),
        "/api/inside": moved("a"),
        "/api/up": moved("../private"),
        "/api/sibling": moved("/api-private"),
        "/api/away": moved(f"{other.url}/api/a"),
        "/api/second": moved("/api/away"),
        "/api/loop": moved("/api/loop"),
        "/api/endless": endless,
        "/api/packed": (200, {"content-encoding": "gzip"}, gzip.compress(b"a" * 10**6)),
        "/api/cut": (200, {"content-length": 99}, b"short"),
    }
    with serving(routes) as server:
        yield server


def test_a_granted_redirect_is_followed(site, tmp_path):
    reply = run(tmp_path, FETCH, input=f"{site.url}/api/inside", fetch=[f"{site.url}/api"])
    assert (reply["url"], reply["text"]) == (f"{site.url}/api/a", "café")


def test_bytes_are_fetched_on_request(site, tmp_path):
    source = "done(list(fetch(input, binary=True)['bytes']))"
    assert run(tmp_path, source, input=f"{site.url}/api/binary", fetch=[site.url]) == [255, 0]


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("/private", "denied"),
        ("/api/../private", "denied"),
        ("/api/up", "denied"),
        ("/api/sibling", "denied"),
        ("/api/away", "denied"),
        ("/api/second", "denied"),
        ("/api/loop", "fetch_failed"),
        ("/api/gone", "fetch_failed"),
        ("/api/packed", "fetch_failed"),
        ("/api/cut", "fetch_failed"),
        ("/api/endless", "memory_limit"),
        ("/api/binary", "invalid_input"),
    ],
)
def test_a_fetch_fails_with_its_code_and_never_leaves_its_grant(path, code, site, other, tmp_path):
    options = {"fetch": [f"{site.url}/api"], "limits": {"memory_bytes": 8_000_000}}
    assert failure(tmp_path, FETCH, input=site.url + path, **options).code == code
    assert all(seen.startswith("/api/") for seen in site.seen)
    assert not other.seen


def test_nothing_is_granted_by_default(other, tmp_path):
    assert failure(tmp_path, FETCH, input=f"{other.url}/api/a").code == "denied"
    assert not other.seen


def test_the_environments_proxy_is_not_used(site, other, tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", other.url)
    monkeypatch.setenv("no_proxy", "")
    assert run(tmp_path, FETCH, input=f"{site.url}/api/a", fetch=[site.url])["text"] == "café"


def test_cancel_hangs_up_on_a_silent_server(tmp_path):
    cancelled, hung_up = threading.Event(), threading.Event()

    def silent(handler):
        cancelled.set()
        handler.rfile.read()
        hung_up.set()

    with serving({"/": silent}) as server:
        error = failure(tmp_path, FETCH, input=server.url, fetch=[server.url], cancelled=cancelled)
        assert error.code == "cancelled"
        assert hung_up.wait(30)
