"""Checks of text and JSON from outside, whose errors name the place of what is wrong."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from furca.core.checks import is_iterable
from furca.core.errors import InvalidInputError

MAX_JSON_DEPTH = 100
"""Templates walk schemas and arguments by recursion, and a cycle has to end somewhere."""


def check_text(value: object, place: str) -> str:
    """Return `value` if it is a string that UTF-8 can hold."""
    if not isinstance(value, str):
        raise wrong_type(place, "a string", value)
    if not value.isascii():
        try:
            value.encode()
        except UnicodeEncodeError as error:
            raise InvalidInputError(
                f"{place} has a lone surrogate (U+{ord(value[error.start]):04X}) at character "
                f"{error.start:,}, which is not text. Send valid Unicode."
            ) from None
    return value


def plain_json(value: object, place: str, depth: int = 0) -> Any:
    """A deep copy of `value` in the plain types that survive being written as JSON."""
    if depth > MAX_JSON_DEPTH:
        raise InvalidInputError(
            f"{place[:80]}... is nested more than {MAX_JSON_DEPTH} deep. Flatten it."
        )
    if isinstance(value, str):
        return check_text(value, place)
    if isinstance(value, Mapping):
        keys = [check_text(key, f"A key of {place}") for key in value]
        return {key: plain_json(value[key], f"{place}.{key[:40]}", depth + 1) for key in keys}
    if isinstance(value, list | tuple):
        return [
            plain_json(item, f"{place}[{index}]", depth + 1) for index, item in enumerate(value)
        ]
    if isinstance(value, float) and not math.isfinite(value):
        raise InvalidInputError(f"{place} must be a finite number, not {value}.")
    # Python refuses to print an integer of more than 4,300 digits.
    if isinstance(value, int) and value.bit_length() > 14_000:
        raise InvalidInputError(f"{place} has too many digits. Give it as a string.")
    if not isinstance(value, int | float | None):
        raise wrong_type(place, "a JSON value", value)
    return value


def check_list(value: object, place: str) -> Iterable[object]:
    if isinstance(value, str | bytes | Mapping) or not is_iterable(value):
        raise wrong_type(place, "a list", value)
    return value


def check_object(value: object, place: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise wrong_type(place, "an object", value)
    return value


def optional_text(fields: Mapping[str, Any], key: str, place: str) -> str | None:
    value = fields.get(key)
    return None if value is None else check_text(value, f"{place}.{key}")


def wrong_type(place: str, wanted: str, value: object) -> InvalidInputError:
    found = "null" if value is None else type(value).__name__
    return InvalidInputError(f"{place} must be {wanted}, not {found}.")


def show(value: object) -> str:
    if isinstance(value, str):
        return repr(value[:60])
    return "null" if value is None else type(value).__name__
