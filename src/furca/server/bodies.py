"""From the bytes of a request to JSON, within the stated limits. The content type is not read."""

import json
import math
from typing import Any, NoReturn

from starlette.requests import Request

from furca.core.errors import InvalidInputError

MAX_BYTES = 32 * 2**20
# No context bounds a text that is only counted, and tokenising takes some 150 times its size.
MAX_COUNTED_BYTES = 4 * 2**20
MAX_DEPTH = 128
# Each is checked and rendered in Python before the prompt is known not to fit.
MAX_CONTAINERS = 100_000
MAX_VALUES = 2_000_000


class BodyTooLargeError(Exception):
    def __init__(self, most_bytes: int) -> None:
        super().__init__(f"The body is larger than the limit of {most_bytes // 2**20} MiB.")


async def read_body(request: Request, most_bytes: int = MAX_BYTES) -> bytearray:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > most_bytes:
        raise BodyTooLargeError(most_bytes)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most_bytes:
            raise BodyTooLargeError(most_bytes)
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
    _check_shape(value)
    return value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _check_shape(value: object) -> None:
    level: list[Any] = [[value]]
    containers = values = 0
    for _ in range(MAX_DEPTH + 1):
        values += sum(map(len, level))
        _check_count(values, MAX_VALUES, "values")
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return
        containers += len(level)
        _check_count(containers, MAX_CONTAINERS, "objects and lists")
    _refuse_depth()


def _check_count(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise InvalidInputError(f"The body has more than {limit:,} {things}. Send less at once.")


def _refuse_depth() -> NoReturn:
    raise InvalidInputError(f"The body is nested deeper than {MAX_DEPTH} levels.") from None
