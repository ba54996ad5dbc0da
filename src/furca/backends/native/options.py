"""Typed reading of a model's config, which remembers what nobody read."""

from collections.abc import Collection, Mapping
from typing import Any

from furca.core.errors import ModelFileError, UnsupportedError


class Options:
    """A null counts as absent. A getter with no default requires its key."""

    def __init__(self, values: Mapping[str, Any], source: str, prefix: str = "") -> None:
        self._values = values
        self._source = source
        self._prefix = prefix
        self._read: set[str] = set()

    def raw(self, key: str, absent: object = None) -> Any:
        self._read.add(key)
        return self._values.get(key, absent)

    def has(self, key: str) -> bool:
        return self.raw(key) is not None

    def count(self, key: str, default: int | None = None, *, most: int = 1 << 24) -> int:
        value = self._get(key, default)
        if type(value) is not int or not 0 < value <= most:
            raise self._invalid(key, f"a whole number from 1 to {most:,}")
        return value

    def number(self, key: str, default: float | None = None, *, below: float = 1e30) -> float:
        value = self._get(key, default)
        if type(value) not in (int, float) or not 0 < value < below:
            raise self._invalid(key, "a positive number")
        return float(value)

    def flag(self, key: str, default: bool) -> bool:
        value = self._get(key, default)
        if not isinstance(value, bool):
            raise self._invalid(key, "true or false")
        return value

    def section(self, key: str, overrides: Mapping[str, Any]) -> "Options":
        value = self._get(key, {})
        if not isinstance(value, dict):
            raise self._invalid(key, "an object")
        return Options({**value, **overrides}, self._source, f"{self._prefix}{key}.")

    def require(self, key: str, *supported: object) -> None:
        """Refuse any value of the key but these."""
        if self.has(key) and self.raw(key) not in supported:
            allowed = " or ".join(map(repr, supported))
            raise self.unsupported(key, f"it supports only {allowed}" if supported else "")

    def accept(self, key: str, value: object) -> None:
        """Count the key as read if it has this value."""
        if self._values.get(key) == value:
            self._read.add(key)

    def unsupported(self, key: str, remedy: str = "") -> UnsupportedError:
        return UnsupportedError(
            f"{self._source} sets {self._prefix}{key} to {repr(self.raw(key))[:80]}, which Furca "
            f"does not support{f': {remedy}' if remedy else ''}."
        )

    def unread(self, harmless: Collection[str] = ()) -> list[str]:
        return [
            key
            for key, value in self._values.items()
            if value is not None and key not in self._read and key not in harmless
        ]

    def _get(self, key: str, default: object) -> Any:
        return self.raw(key) if self.has(key) else default

    def _invalid(self, key: str, expected: str) -> ModelFileError:
        found = f"not {repr(self.raw(key))[:80]}" if self.has(key) else "but is missing"
        return ModelFileError(
            f"In {self._source}, {self._prefix}{key} must be {expected}, {found}."
        )
