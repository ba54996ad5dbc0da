"""From the bytes of a request to JSON, within the stated limits. The content type is not read."""

import json
import math
from typing import Any, NoReturn

from starlette.requests import Request

from furca.core.errors import InvalidInputError

MAX_BYTES = 32 * 2**20
MAX_DEPTH = 128


class BodyTooLargeError(Exception):
    def __str__(self) -> str:
        return f"The body is larger than the limit of {MAX_BYTES // 2**20} MiB."


async def read_body(request: Request) -> bytearray:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > MAX_BYTES:
        raise BodyTooLargeError
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BYTES:
            raise BodyTooLargeError
    return body


def decode(body: bytes | bytearray) -> object:
    if not body:
        raise InvalidInputError("The body is empty. Send a JSON object.")
    try:
        value = json.loads(body, parse_float=_finite, parse_constant=_finite)
    except json.JSONDecodeError as error:
        raise InvalidInputError(
            f"The body is not valid JSON at line {error.lineno}, column {error.colno} "
            f"({error.msg.removesuffix(' at')})."
        ) from None
    except UnicodeDecodeError as error:
        raise InvalidInputError(
            f"The body is not UTF-8 at byte {error.start:,}. Send JSON, not compressed."
        ) from None
    except RecursionError:
        _refuse_depth()
    except ValueError:
        raise InvalidInputError("The body has a number that is too large, or NaN.") from None
    _check_depth(value)
    return value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _check_depth(value: object) -> None:
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return
    _refuse_depth()


def _refuse_depth() -> NoReturn:
    raise InvalidInputError(f"The body is nested deeper than {MAX_DEPTH} levels.") from None
