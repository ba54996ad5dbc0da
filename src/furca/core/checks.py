"""Checks of the values that callers pass, each returning the value in its plain type."""

import difflib
import math
import numbers
import reprlib
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

from furca.core.errors import InvalidInputError

if TYPE_CHECKING:
    from typing_extensions import TypeIs


def whole_number(name: str, value: object, low: int, high: int | None = None) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if low <= number and (high is None or number <= high):
            return number
    limits = f"of at least {low:,}" if high is None else f"from {low:,} to {high:,}"
    raise InvalidInputError(f"{name} must be a whole number {limits}, not {shown(value)}.")


def real_number(name: str, value: object, low: float, high: float) -> float:
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        try:
            number = float(value)
        except OverflowError:
            number = math.nan
        if low <= number <= high:
            return number
    raise InvalidInputError(
        f"{name} must be a number from {low:g} to {high:g}, not {shown(value)}."
    )


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidInputError(f"{name} must be True or False, not {shown(value)}.")
    return value


def checked_slice(name: str, value: object) -> slice:
    if not isinstance(value, slice):
        raise InvalidInputError(f"{name} must be a slice, not {shown(value)}.")
    start, stop = (
        None if end is None else whole_number(f"{name} bound", end, -(2**31), 2**31)
        for end in (value.start, value.stop)
    )
    step = None if value.step is None else whole_number(f"{name} step", value.step, 1, 2**31)
    return slice(start, stop, step)


def is_iterable(value: object) -> "TypeIs[Iterable[Any]]":
    """An array of no dimensions passes for an `Iterable`, but raises when it is iterated."""
    return isinstance(value, Iterable) and getattr(value, "ndim", None) != 0


def token_ids(name: str, values: Iterable[object], vocabulary_size: int) -> list[int]:
    try:
        values = iter(values)
    except TypeError:
        raise InvalidInputError(f"{name} must be a list of ids, not {shown(values)}.") from None
    return [
        value
        if type(value) is int and 0 <= value < vocabulary_size
        else whole_number(f"The token id at {name}[{index}]", value, 0, vocabulary_size - 1)
        for index, value in enumerate(values)
    ]


def known_names(kind: str, names: Iterable[object], known: Collection[str]) -> None:
    for name in names:
        if not (isinstance(name, str) and name in known):
            close = difflib.get_close_matches(name, known, n=1) if isinstance(name, str) else []
            hint = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."
            raise InvalidInputError(f"There is no {kind} {shown(name)}. {hint}")


def shown(value: object) -> str:
    return _Brief().repr(value)


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print an integer of more than 4,300 digits.
        return "a number that large" if x.bit_length() > 128 else super().repr_int(x, level)
