"""Reads a JSON body field by field, so that every complaint names its place."""

import re
import reprlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from furca.core.checks import whole_number
from furca.core.conversation import parse_tools
from furca.core.errors import InvalidInputError
from furca.core.plain import check_text
from furca.wire.protocol import FieldError, Json

T = TypeVar("T")

_MAX_WHOLE = 2**63 - 1
_MAX_IGNORED = 32
_UNSAFE_IN_HEADER = re.compile(r"[^A-Za-z0-9_.-]")
_AS_IT_IS = {"truncation": ("disabled",), "service_tier": ("auto", "default"), "best_of": (1,)}
"""Values that ask for what happens anyway."""
_JSON_NAMES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    bool: "true or false",
    int: "a number",
    float: "a number",
    type(None): "null",
}


@contextmanager
def blaming(place: str, instead_of: str = "") -> Iterator[None]:
    """Attribute a complaint of `core` to `place`, which `core` may have called something else."""
    try:
        yield
    except InvalidInputError as error:
        message = str(error).replace(instead_of, place, 1) if instead_of else str(error)
        raise FieldError(place, message) from None


def wrong_type(place: str, wanted: str, value: object) -> FieldError:
    found = _JSON_NAMES.get(type(value), type(value).__name__)
    return FieldError(place, f"{place} must be {wanted}, not {found}.")


def read_text(value: object, place: str) -> str:
    if not isinstance(value, str):
        raise wrong_type(place, "a string", value)
    with blaming(place):
        return check_text(value, place)


class Fields:
    """One object of a body. A field that is null counts as absent."""

    def __init__(self, value: object, place: str = "", ignored: list[str] | None = None) -> None:
        if not isinstance(value, dict):
            raise wrong_type(place or "body", "an object", value)
        self.values: Json = value
        self.place = place
        self._ignored = [] if ignored is None else ignored

    def at(self, key: str) -> str:
        return f"{self.place}.{key}" if self.place else key

    def get(self, key: str) -> Any:
        return self.values.get(key)

    def has(self, key: str) -> bool:
        return self.get(key) is not None

    def given(self, *keys: str) -> tuple[str, ...]:
        """The places of those of these fields that are there."""
        return tuple(self.at(key) for key in keys if self.has(key))

    def error(self, key: str, complaint: str) -> FieldError:
        return FieldError(self.at(key), f"{self.at(key)} {complaint}")

    def require(self, *keys: str) -> None:
        for key in keys:
            if not self.has(key):
                raise self.error(key, "is required.")

    def text(self, key: str) -> str:
        return read_text(self.get(key), self.at(key)) if self.has(key) else ""

    def name(self, key: str) -> str:
        """A string that must be there."""
        if not (text := self.text(key)).strip():
            raise self.error(key, "is required.")
        return text

    def flag(self, key: str, default: bool = False) -> bool:
        return self._typed(key, bool, default)

    def whole(self, key: str, low: int, high: int = _MAX_WHOLE) -> int | None:
        value = self.get(key)
        if value is None:
            return None
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        with blaming(self.at(key)):
            if high == _MAX_WHOLE:
                return min(whole_number(self.at(key), value, low), high)
            return whole_number(self.at(key), value, low, high)

    def word(self, key: str, words: Collection[str], default: str | None = None) -> str:
        """One of `words`. It is required unless there is a default."""
        word = self.text(key)
        if not word and default is not None:
            return default
        if word not in words:
            raise self.error(key, f"must be one of {', '.join(words)}, not {reprlib.repr(word)}.")
        return word

    def child(self, key: str) -> "Fields":
        """A nested object, which is empty if it is absent."""
        return Fields(self.get(key) if self.has(key) else {}, self.at(key), self._ignored)

    def unwrapped(self, key: str) -> "Fields":
        """The object under `key`, or this one: Chat Completions nests what Responses has flat."""
        return self.child(key) if self.has(key) else self

    def items(self, key: str, limit: int | None = None) -> list[Any]:
        items: list[Any] = self._typed(key, list, [])
        if limit is not None and len(items) > limit:
            raise self.error(key, f"has {len(items):,} items, but the limit is {limit:,}.")
        return items

    def children(self, key: str, limit: int | None = None) -> list["Fields"]:
        place = self.at(key)
        return [
            Fields(item, f"{place}[{index}]", self._ignored)
            for index, item in enumerate(self.items(key, limit))
        ]

    def texts(self, key: str, limit: int | None = None) -> list[str]:
        """A list of strings, or one string on its own."""
        if isinstance(self.get(key), str):
            return [self.text(key)]
        items = self.items(key, limit)
        return [read_text(item, f"{self.at(key)}[{index}]") for index, item in enumerate(items)]

    def json(self, key: str) -> Json:
        """A copy of a free-form object, held to the rules that `core` has for a tool's schema."""
        values = self.child(key).values
        with blaming(self.at(key), "tools[0].parameters"):
            return parse_tools([{"name": key, "parameters": values}])[0].parameters

    def refuse(self, remedies: Mapping[str, str]) -> None:
        """Reject the fields without which the answer would be to another question."""
        for key, remedy in remedies.items():
            if self.get(key):
                raise self.error(key, f"is not supported. {remedy}")

    def ignore(self, *keys: str) -> None:
        """Name those of these fields that ask for something."""
        for key in keys:
            if self.get(key) not in (None, False, "", [], *_AS_IT_IS.get(key, ())):
                self.note(key)

    def note(self, name: str) -> None:
        """Record that something here is not honoured. Its place is given without indexes."""
        if len(self._ignored) < _MAX_IGNORED:
            place = re.sub(r"\[\d+\]", "", self.at(name[:64]))
            if (safe := _UNSAFE_IN_HEADER.sub("_", place)) not in self._ignored:
                self._ignored.append(safe)

    @property
    def ignored(self) -> tuple[str, ...]:
        """What has been noted anywhere in the body."""
        return tuple(self._ignored)

    def _typed(self, key: str, kind: type[T], default: T) -> T:
        value = self.get(key)
        if value is None:
            return default
        if not isinstance(value, kind):
            raise wrong_type(self.at(key), _JSON_NAMES[kind], value)
        return value
