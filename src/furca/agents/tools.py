"""A tool as the loop sees it, whether a function or a server is behind it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from furca.core.errors import FurcaError
from furca.core.messages import Tool

NAME_CHARACTERS = "A-Za-z0-9_-"
MAX_NAME_LENGTH = 64
"""With `NAME_CHARACTERS`, what every provider accepts as a tool's name."""


class ToolError(FurcaError):
    """A tool failed, or its server did. The model is told the message as it is."""


@dataclass(frozen=True)
class BoundTool:
    spec: Tool
    run: Callable[[dict[str, Any]], Awaitable[str]]
    """From arguments to the result's text. It may be awaited on any event loop."""


def describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, FurcaError):
        return str(error)
    return f"{type(error).__name__}: {error}".removesuffix(": ")
