"""Where an MCP server is. Naming one needs no SDK."""

import os
import shlex
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from furca.core.checks import real_number
from furca.core.errors import InvalidInputError


class MCP:
    """An MCP server whose tools an agent may call: a command to start, or an HTTP URL.

    `env` and `cwd` are for a command, and `headers` for a URL. No shell reads the command.
    """

    def __init__(
        self,
        server: str | Sequence[str | os.PathLike[str]],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Mapping[str, str] | None = None,
        connect_seconds: float = 60,
    ) -> None:
        is_url = isinstance(server, str) and server.lower().startswith(("http://", "https://"))
        self._url = str(server) if is_url else None
        self._command = [] if is_url else _words(server)
        # Arguments, queries and user names often hold keys, so messages leave them out.
        self._label = _origin(self._url) if self._url else self._command[0]
        self._env = dict(env or {})
        self._cwd = None if cwd is None else os.fspath(cwd)
        self._headers = dict(headers or {})
        self._connect_seconds = real_number("connect_seconds", connect_seconds, 0.001, 86_400)
        if (env or cwd) if is_url else headers:
            raise InvalidInputError(
                "env and cwd are for an MCP command, and headers for a URL. Drop the others."
            )
        for name, value in self._headers.items():
            if not (isinstance(value, str) and value.isascii() and value.strip().isprintable()):
                raise InvalidInputError(f"The header {name} must be one line of ASCII text.")
            self._headers[name] = value.strip()

    def __repr__(self) -> str:
        return f"MCP({self._label!r})"


def _words(command: str | Sequence[str | os.PathLike[str]]) -> list[str]:
    try:
        words = shlex.split(command) if isinstance(command, str) else [*map(os.fsdecode, command)]
    except (ValueError, TypeError) as error:
        raise InvalidInputError(
            f"The MCP command cannot be read ({error}). Give a command line or a list of words."
        ) from None
    if not words:
        raise InvalidInputError("The MCP server is empty. Give a command or an HTTP URL.")
    return words


def _origin(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise InvalidInputError("The MCP server's URL is not valid. Check its host.") from None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
