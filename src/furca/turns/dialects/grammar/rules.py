"""Collects Lark rules, and spells fixed text, raw text and JSON for llguidance.

Its lexer is greedy and never goes back, which decides where text is cut into lexemes here.
"""

import json
import re
from collections.abc import Iterable, Mapping

from furca.turns.dialects.schemas import Schema

_ANY_TEXT = "/(?s:.*)/"
# Newlines in markup vary between versions of a family, so they are optional, but bounded.
_NEWLINES = r"/\n{1,2}/?"


class InexpressibleError(Exception):
    """No grammar can be written for a schema."""


class Rules:
    def __init__(self, token_ids: Mapping[str, int]) -> None:
        self.exact = True
        """Cleared by whoever writes a rule that allows more than its schema does."""
        self._token_ids = token_ids
        longest_first = sorted(token_ids, key=len, reverse=True)
        self._tokens = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self._bodies: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def lark(self, start: str) -> str:
        lines = [f"{name}: {body}" for name, body in self._bodies.items()]
        return "\n".join(["%llguidance {}", f"start: {start}", *lines, ""])

    def rule(self, body: str) -> str:
        return self._named("r", body.strip() or '""')

    def terminal(self, body: str) -> str:
        return self._named("T", body)

    def reserve(self) -> str:
        """A name for a rule that refers to itself."""
        name = f"r{len(self._bodies)}"
        self._bodies[name] = '""'
        return name

    def define(self, name: str, body: str) -> None:
        self._bodies[name] = body

    def either(self, options: Iterable[str]) -> str:
        body = " | ".join(dict.fromkeys(options))
        if not body:
            raise InexpressibleError
        return self.rule(body)

    def text(self, text: str) -> str:
        """Exactly this text, with each marker that is a token as that token."""
        parts = filter(None, self._tokens.split(text))
        ids = self._token_ids
        return " ".join(f"<[{ids[part]}]>" if part in ids else quoted(part) for part in parts)

    def markup(self, text: str) -> str:
        """This text, in which newlines are optional, and so is a space after a tag."""
        written = []
        for word, space in re.findall(r"(\S*)(\s*)", text):
            written.append(self.text(word))
            if "\n" in space:
                written.append(_NEWLINES)
            elif space:
                written.append('" "?' if word.endswith((">", "]")) else '" "')
        return " ".join(filter(None, written))

    def closed_text(self, values: str, closer: str) -> str:
        """One of `values`, a terminal's body, and then the text that closes it.

        The closer's first characters share the lexeme, or the value would swallow them.
        """
        lead = self._tokens.split(closer)[0]
        others = f"({values}) & ~({_ANY_TEXT} {quoted(closer.strip())} {_ANY_TEXT})"
        value = self.terminal(f"({others}) {quoted(lead)}" if lead else others)
        return f"{value} {self.text(closer[len(lead) :])}"

    def json(self, schema: Schema, *, compact: bool = False, space: str = " ") -> str:
        gap = " ?" if compact else space
        options = {
            "whitespace_flexible": False,
            "json_allow_general_unicode_escapes": True,
            "item_separator": f",{gap}",
            "key_separator": f":{gap}",
        }
        try:
            return self.rule(f"%json {json.dumps(schema | {'x-guidance': options})}")
        except (TypeError, ValueError) as error:
            raise InexpressibleError from error

    def _named(self, prefix: str, body: str) -> str:
        if prefix + body not in self._names:
            name = self._names[prefix + body] = f"{prefix}{len(self._bodies)}"
            self._bodies[name] = body
        return self._names[prefix + body]


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")
