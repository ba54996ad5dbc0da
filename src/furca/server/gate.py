"""What happens around every request: the checks of access, CORS, the log line and the metrics."""

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from furca.server import page
from furca.server.access import Access
from furca.server.faults import fault_headers
from furca.server.metrics import Metrics
from furca.server.record import CLIENT_LEFT, Record, log
from furca.wire.protocol import Fault, Reply
from furca.wire.routes import error_reply

_KEYLESS = ("/health",)
_QUIET = ("/health", "/metrics", "/furca/page/{file}", "/furca/v1/status")
_NO_KEY = Fault(
    401,
    "The API key is missing or wrong. Send it as `Authorization: Bearer KEY` or `x-api-key: KEY`.",
    code="invalid_api_key",
)


def respond(reply: Reply, headers: dict[str, str] | None = None) -> Response:
    return Response(reply.body, reply.status, headers, reply.media_type)


def refusal(scope: Scope, fault: Fault, headers: dict[str, str] | None = None) -> Response:
    scope["record"].failed(fault)
    return respond(error_reply(scope["path"], fault), fault_headers(fault) | (headers or {}))


class Gate:
    """Gives the routes `scope["record"]` to fill in, and the caller's name as `scope["caller"]`."""

    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app = app
        self._access = access
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        record = scope["record"] = Record(scope["method"])
        foreign = self._access.foreign(headers)
        origin = None if foreign else headers.get("origin")

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                if "line" not in scope:  # Otherwise its thread says how the request ended.
                    record.status = message["status"]
                if origin:
                    _allow(origin, MutableHeaders(scope=message))
            await send(message)

        try:
            app = refusal(scope, foreign) if foreign else self._choose(scope, headers)
            await app(scope, receive, send_marked)
        finally:
            record.status = record.status or CLIENT_LEFT
            record.route = getattr(scope.get("route"), "path", record.route)
            self._metrics.count(record)
            if record.route not in _QUIET:
                log.info("%s", record.line())

    def _choose(self, scope: Scope, headers: Headers) -> ASGIApp:
        if scope["method"] == "OPTIONS" and "access-control-request-method" in headers:
            allowed = {
                "access-control-allow-methods": "GET, POST, DELETE",
                "access-control-allow-headers": headers.get("access-control-request-headers", ""),
                "access-control-max-age": "600",
            }
            return Response(status_code=204, headers=allowed)
        scope["caller"] = self._access.scope(headers)
        keyless = scope["path"] in _KEYLESS or page.owns(scope["path"])
        if scope["caller"] is None and not keyless:
            return refusal(scope, _NO_KEY, {"www-authenticate": "Bearer"})
        return self._app


def _allow(origin: str, headers: MutableHeaders) -> None:
    headers["access-control-allow-origin"] = origin
    headers["access-control-expose-headers"] = "*"
    headers["vary"] = "origin"
