"""A mock provider on loopback, which gives each request the next answer that it was handed."""

import json
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from furca.drivers import ModelSpec, open_driver

HOSTED = ("openai", "openai-responses", "anthropic")
PATIENCE = 120
"""Seconds after which a wait is taken for a hang."""


def base_url(driver_id, origin):
    return origin if driver_id == "anthropic" else f"{origin}/v1"


def hosted(driver_id, origin, **options):
    spec = ModelSpec(driver_id, "m", base_url(driver_id, origin))
    return open_driver(spec, **{"backoff_seconds": 0} | options)


def frame(event, newline="\n"):
    data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    return f"{name}data: {data}\n\n".replace("\n", newline).encode()


@dataclass
class Whole:
    status: int
    body: object
    headers: dict = field(default_factory=dict)

    def send(self, handler):
        body = (self.body if isinstance(self.body, str) else json.dumps(self.body)).encode()
        handler.begin(self.status, {"content-length": len(body), **self.headers})
        handler.wfile.write(body)


@dataclass
class Streamed:
    """Each piece is a chunk of its own, so that is how the client reads it."""

    events: list
    then: str = "end"
    """Or "drop" the connection, or fall "silent"."""
    bytewise: bool = False
    newline: str = "\n"

    def send(self, handler):
        pieces = [frame(event, self.newline) for event in self.events]
        if self.bytewise:
            pieces = [bytes([byte]) for byte in b"".join(pieces)]
        handler.begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        pieces += [b""] * (self.then == "end")
        handler.wfile.write(b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces))
        handler.close_connection = self.then != "end"
        if self.then == "silent":
            Silence().send(handler)


class Silence:
    def send(self, handler):
        handler.close_connection = True
        handler.server.silent.set()
        with suppress(ConnectionError):
            handler.rfile.read(1)
        handler.server.hung_up.set()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(self.body)
        self.server.heads.append((self.path, self.headers))
        self.server.ports.add(self.client_address[1])
        answers = self.server.answers
        answer = answers.popleft() if len(answers) > 1 else answers[0]
        (answer(self.body) if callable(answer) else answer).send(self)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class Provider(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer(Whole(418, "Nothing was to be sent."))
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def answer(self, *answers):
        """The last one repeats. An answer may be a function of the request's body."""
        self.answers, self.bodies, self.heads, self.ports = deque(answers), [], [], set()
        self.silent, self.hung_up = threading.Event(), threading.Event()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
