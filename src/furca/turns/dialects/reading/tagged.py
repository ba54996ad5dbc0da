"""Reads arguments that stand one by one between tags, and writes them as a JSON object."""

import re
from typing import Literal

from furca.turns.dialects.reading.cursor import SPACE, Cursor, MismatchError, StarvedError, State
from furca.turns.dialects.reading.parts import escape, to_json
from furca.turns.dialects.reading.values import is_surely_text, lenient_json, typed_json
from furca.turns.dialects.schemas import Schema, parameter_alternatives
from furca.turns.dialects.syntax import Tagged

_GAP = re.compile(f"[{SPACE}]{{0,64}}")


class TaggedReader(State):
    def __init__(
        self, syntax: Tagged, schema: Schema, closers: tuple[str, ...], *, stop_closes: bool
    ) -> None:
        self.done = False
        self._syntax = syntax
        self._schema = schema
        self._closers = closers
        self._stop_closes = stop_closes
        self._expecting: Literal["tag", "key", "key_close", "open", "padding", "value"] = "tag"
        self._key_close = syntax.key_close.strip()
        self._key_pattern = re.compile(f"[^\n{re.escape(self._key_close[:1])}]{{1,256}}")
        self._count = 0
        self._allowed: list[Schema] = []
        self._is_json = False
        self._streaming = False
        self._held: list[str] = []
        self._length = 0

    def step(self, cursor: Cursor) -> str:
        """Consume a little, and return the JSON for it."""
        match self._expecting:
            case "tag":
                return self._next_tag(cursor)
            case "key":
                key = cursor.word(self._key_pattern)
                self._allowed = parameter_alternatives(self._schema, key)
                self._expecting = "key_close"
                return f"{to_json(key)}: "
            case "key_close":
                cursor.expect(self._key_close)
                self._expecting = "open"
            case "open":
                self._open_value(cursor)
                self._expecting = "padding"
            case "padding":
                cursor.take(self._syntax.padding)
                self._expecting = "value"
            case "value":
                return self._value(cursor)
        return ""

    def _next_tag(self, cursor: Cursor) -> str:
        cursor.skip_space()
        if cursor.take(self._syntax.key_open):
            self._count += 1
            self._expecting = "key"
            return "{" if self._count == 1 else ", "
        stopped = self._stop_closes and cursor.stops_within(self._closers[0])
        if not stopped and not cursor.peek(*self._closers):
            raise MismatchError
        self.done = True
        return "}" if self._count else "{}"

    def _open_value(self, cursor: Cursor) -> None:
        syntax = self._syntax
        if syntax.value_open:
            cursor.skip_space()
            opener = cursor.expect(*filter(None, (syntax.value_open, syntax.json_open)))
            self._is_json = opener == syntax.json_open
            if syntax.json_open:
                self._allowed = [{} if self._is_json else {"type": "string"}]

    def _value(self, cursor: Cursor) -> str:
        closers = (self._syntax.padding + self._syntax.value_close, self._syntax.value_close)
        if text := cursor.until(*closers):
            return self._more(text)
        closer = cursor.peek(*closers)
        if closer is None:
            raise MismatchError if cursor.final else StarvedError
        ends_value = self._is_followed_by_tag(cursor, len(closer))
        cursor.advance(len(closer))
        return self._end_value() if ends_value else self._more(closer)

    def _is_followed_by_tag(self, cursor: Cursor, offset: int) -> bool:
        """Nothing is escaped, so only what follows tells a closing tag from a mention of it."""
        gap = _GAP.match(cursor.text, cursor.position + offset)
        offset += len(gap[0]) if gap else 0
        if cursor.peek(self._syntax.key_open, *self._closers, *SPACE, offset=offset):
            return True
        left = cursor.remaining - offset
        return left < len(self._closers[0]) and self._closers[0].startswith(cursor.rest[offset:])

    def _more(self, text: str) -> str:
        if self._streaming:
            return escape(text)
        self._held.append(text)
        self._length += len(text)
        if not is_surely_text(self._allowed, self._length):
            return ""
        self._streaming = True
        return '"' + escape("".join(self._held))

    def _end_value(self) -> str:
        text = "".join(self._held)
        if self._streaming:
            written = '"'
        elif self._is_json:
            written = lenient_json(text)
        else:
            python_constants = self._syntax.python_constants
            written = typed_json(text, self._allowed, python_constants=python_constants)
        self._held, self._length, self._streaming = [], 0, False
        self._expecting = "tag"
        return written
