"""The web page: static files that hold nothing of any caller's, and so need no key."""

from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

_FOLDER = "/furca/page/"
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses every way of turning a string into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    # After an upgrade, old modules must not be mixed with new ones.
    "cache-control": "no-cache",
}


def routes() -> list[Route]:
    return [Route("/", _send), Route(_FOLDER + "{file}", _send)]


def owns(path: str) -> bool:
    return path == "/" or path.startswith(_FOLDER)


async def _send(request: Request) -> Response:
    name = request.path_params.get("file", "index.html")
    if name not in _contents():
        raise HTTPException(404)
    media_type = _MEDIA_TYPES[PurePosixPath(name).suffix]
    return Response(_contents()[name], headers=_HEADERS, media_type=media_type)


@cache
def _contents() -> dict[str, bytes]:
    """A request only picks from these, so no path of its choosing reaches the disk."""
    return {
        file.name: file.read_bytes()
        for file in files(__name__).iterdir()
        if PurePosixPath(file.name).suffix in _MEDIA_TYPES
    }
